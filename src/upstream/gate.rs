//! Asks Redis whether it would let a new connection in, without opening one.
//!
//! A live link keeps its rights after a password is set or changed, so it proves nothing about a
//! new client. RESET makes this link new again before each question.

use bytes::Bytes;

use super::{LinkError, endpoint::hello, link::OwnedLink};
use crate::{
    config::Credentials,
    resp::{Frame, Protocol, Request, write},
};

/// Beyond these, Redis closes a connection that has not authenticated.
const MAX_ARGUMENTS: usize = 10;
const MAX_BYTES: usize = 16 * 1024;

pub struct Gate(pub(super) OwnedLink);

impl Gate {
    /// Whether it can put this AUTH or HELLO to Redis without risk to other clients' questions.
    pub fn can_ask(credentials: Option<&Credentials>, request: &Request<'_>) -> bool {
        let held = credentials
            .map_or(0, |credentials| credentials.user.len() + credentials.password.len());
        request.count() <= MAX_ARGUMENTS && request.raw().len().max(held) <= MAX_BYTES
    }

    /// Redis's reply to `request`, on a connection that has said HELLO with these settings.
    pub async fn ask(
        &self,
        credentials: Option<&Credentials>,
        protocol: Protocol,
        request: &[u8],
    ) -> Result<Bytes, LinkError> {
        let mut commands = Vec::new();
        write::command(&mut commands, &[b"RESET"]);
        let greets = credentials.is_some() || protocol != Protocol::default();
        if greets {
            write::command(&mut commands, &hello(protocol, credentials));
        }
        commands.extend_from_slice(request);
        let mut replies = self.0.link.ask(&commands, 2 + usize::from(greets)).await?;
        if Frame(&replies[0]).is_error() {
            return Err(LinkError::Refused(replies.swap_remove(0)));
        }
        replies.pop().ok_or(LinkError::Closed)
    }

    /// Whether a client that gives no password gets in now.
    pub async fn admits_anonymous(&self) -> Result<bool, LinkError> {
        let reply = self.ask(None, Protocol::default(), &write::encoded(&[b"HELLO"])).await?;
        match Frame(&reply) {
            frame if frame.is_error_starting("NOAUTH") => Ok(false),
            frame if frame.is_error() => Err(LinkError::Refused(reply)),
            _ => Ok(true),
        }
    }
}
