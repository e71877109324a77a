//! The server under examination, and the ways to ask it something.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;

use super::grants::Duties;
use crate::{
    config::{Credentials, Settings, UserRole},
    resp::{Frame, Protocol},
    topology::View,
    upstream::{Dialer, LinkError, Wire, hello, in_time},
};

pub(super) struct Patient {
    dialer: Arc<Dialer>,
    credentials: Option<Credentials>,
    timeout: Duration,
    /// In RESP2, where every command has a reply.
    wire: Wire,
    greeting: Bytes,
    pub duties: Duties,
}

impl Patient {
    pub async fn admit(
        dialer: Arc<Dialer>,
        credentials: Option<&Credentials>,
        settings: &Settings,
        role: Option<UserRole>,
    ) -> Result<Self, LinkError> {
        let timeout = settings.limits.timeout;
        let greeting = async {
            let mut wire = Wire::connect_for(&dialer, credentials).await?;
            wire.queue(&hello(Protocol::Resp2, credentials));
            Ok((wire.success().await?, wire))
        };
        let (greeting, wire) = in_time(timeout, greeting).await?;
        let duties = Duties::of(&user_in(credentials), role);
        Ok(Self { dialer, credentials: credentials.cloned(), timeout, wire, greeting, duties })
    }

    /// The name of the user that the doctor has logged in as.
    pub fn user(&self) -> String {
        user_in(self.credentials.as_ref())
    }

    /// A field of the reply to HELLO.
    pub fn says(&self, field: &str) -> String {
        let items = || Frame(&self.greeting).items();
        let mut pairs = items().step_by(2).zip(items().skip(1).step_by(2));
        let found = pairs.find(|(name, _)| name.text() == Some(field.as_bytes()));
        found.map(|(_, value)| value.lossy_text()).unwrap_or_default()
    }

    pub fn is_in_cluster(&self) -> bool {
        self.says("mode") == "cluster"
    }

    /// Sends a command whose words are apart by spaces.
    pub async fn ask(&mut self, command: &str) -> Result<Bytes, LinkError> {
        in_time(self.timeout, exchange(&mut self.wire, command)).await
    }

    /// Likewise, with `key`, which may hold spaces, for each word `KEY`.
    pub async fn ask_about(&mut self, command: &str, key: &[u8]) -> Result<Bytes, LinkError> {
        let words =
            command.split(' ').map(|word| if word == "KEY" { key } else { word.as_bytes() });
        self.wire.queue(&words.collect::<Vec<_>>());
        in_time(self.timeout, self.wire.reply()).await
    }

    /// Sends commands on a connection that is closed afterwards, whatever state they leave it in.
    /// It stops at the first error, and gives the last reply.
    pub async fn ask_apart(&self, commands: &[&str]) -> Result<Bytes, LinkError> {
        let asking = async {
            let mut wire = Wire::log_in(&self.dialer, self.credentials.as_ref()).await?;
            let mut reply = Bytes::new();
            for command in commands {
                reply = exchange(&mut wire, command).await?;
                if Frame(&reply).is_error() {
                    break;
                }
            }
            Ok(reply)
        };
        in_time(self.timeout, asking).await
    }

    pub async fn view(&mut self) -> Result<View, LinkError> {
        in_time(self.timeout, View::ask(&mut self.wire, &self.dialer.address())).await
    }
}

fn user_in(credentials: Option<&Credentials>) -> String {
    String::from_utf8_lossy(credentials.map_or(&b"default"[..], |given| &given.user)).into_owned()
}

async fn exchange(wire: &mut Wire, command: &str) -> Result<Bytes, LinkError> {
    wire.queue(&command.split(' ').map(str::as_bytes).collect::<Vec<_>>());
    wire.reply().await
}
