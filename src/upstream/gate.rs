//! Asks Redis whether it would let a new connection in, without opening one.
//!
//! A live link keeps its rights after a password is set or changed, so it proves nothing about a
//! new client. RESET makes this link new again before each question. Where RESET is renamed away,
//! each question gets a connection of its own.
//!
//! From 7.2 on, Redis sends nothing at all for a wrong password if the connection has other replies
//! waiting. Counting replies would then take the next one for a yes, so a second RESET marks the end.

use std::{
    collections::{HashMap, HashSet},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::{LinkError, Wire, endpoint::hello, link::OwnedLink, wire::shows_no_reset};
use crate::{
    config::Credentials,
    resp::{Frame, Protocol, Request, write},
    telemetry::Throttle,
};

/// Beyond these, Redis closes a connection that has not authenticated.
const MAX_ARGUMENTS: usize = 10;
const MAX_BYTES: usize = 16 * 1024;
const WRONG_PASSWORD: &[u8] = b"-WRONGPASS invalid username-password pair or user is disabled.\r\n";

/// Bounds what is remembered where passwords are short-lived tokens.
const MAX_REAL_PASSWORDS: usize = 4096;

type Answer = Arc<OnceCell<Result<Bytes, LinkError>>>;

#[derive(Clone, Copy)]
enum Asker {
    Anonymous,
    HasCredentials,
}

pub struct Gate {
    link: OwnedLink,
    /// Redis closes a connection that has not authenticated once about 1 KiB of replies are waiting
    /// for it, so questions go one at a time.
    turn: tokio::sync::Mutex<()>,
    /// Clients whose identical questions have yet to be sent share the answer.
    unsent: Mutex<HashMap<Vec<u8>, Answer>>,
    answered: AtomicBool,
    lacks_reset: AtomicBool,
    needs_password: AtomicBool,
    /// Credentials that Redis accepted, for a user that it refused with another password.
    real_passwords: Mutex<HashSet<Credentials>>,
    /// For the warning that protected mode has kept a client out.
    pub exposure_log: Throttle,
}

impl Gate {
    pub(super) fn new(link: OwnedLink) -> Self {
        let (turn, unsent, answered, lacks_reset, needs_password, exposure_log) =
            Default::default();
        let real_passwords = Mutex::default();
        Self {
            link,
            turn,
            unsent,
            answered,
            lacks_reset,
            needs_password,
            real_passwords,
            exposure_log,
        }
    }

    /// Readies the gate's connection, and gives a command that its heartbeat may send.
    pub(super) async fn greet(wire: &mut Wire) -> Result<&'static [u8], LinkError> {
        // The gate is not let in, and would only collect errors with HELLO.
        Ok(if wire.reset().await? { b"RESET" } else { b"HELLO" })
    }

    /// Whether Redis has RESET, as far as is known.
    pub fn has_reset(&self) -> bool {
        !self.lacks_reset.load(Relaxed)
    }

    /// Whether Redis turned a client with no password away, when it was last asked.
    pub fn needs_password(&self) -> bool {
        self.needs_password.load(Relaxed)
    }

    /// Whether Redis has ever answered a question.
    pub(super) fn has_answered(&self) -> bool {
        self.answered.load(Relaxed)
    }

    /// Whether it can put this AUTH or HELLO to Redis without risk to other clients' questions.
    pub fn can_ask(request: &Request<'_>) -> bool {
        request.count() <= MAX_ARGUMENTS && request.args_from(0).all(|arg| arg.len() <= MAX_BYTES)
    }

    /// Redis's reply to a request that carries credentials, on a new connection.
    pub async fn ask_new(&self, request: &[u8]) -> Result<Bytes, LinkError> {
        self.ask(None, request, Asker::HasCredentials).await
    }

    /// Redis's reply to a request that carries none, on a connection with these settings.
    pub async fn ask_as(
        &self,
        credentials: Option<&Credentials>,
        protocol: Protocol,
        request: &[u8],
    ) -> Result<Bytes, LinkError> {
        let asker = credentials.map_or(Asker::Anonymous, |_| Asker::HasCredentials);
        self.ask(Some(&hello(protocol, credentials)), request, asker).await
    }

    /// Whether a client that gives no password gets in now.
    pub async fn admits_anonymous(&self) -> Result<bool, LinkError> {
        let reply = self.ask(None, &write::encoded(&[b"HELLO"]), Asker::Anonymous).await?;
        let admits = match Frame(&reply) {
            frame if frame.is_error_starting("NOAUTH") => false,
            frame if frame.is_error() => return Err(LinkError::Refused(reply)),
            _ => true,
        };
        self.needs_password.store(!admits, Relaxed);
        Ok(admits)
    }

    /// Whether these credentials, which Redis accepts, are known not to be a named user's with `nopass`.
    pub fn is_real_password(&self, credentials: &Credentials) -> bool {
        credentials.user == Credentials::DEFAULT_USER
            || self.real_passwords.lock().contains(credentials)
    }

    /// Finds that out by trying a wrong password. The answer is kept, since each try is in the ACL log.
    pub async fn proves_real_password(&self, accepted: &Credentials) -> Result<bool, LinkError> {
        if self.is_real_password(accepted) {
            return Ok(true);
        }
        let wrong =
            Credentials { user: accepted.user.clone(), password: "nearside: any password?".into() };
        let reply = self.ask_new(&write::encoded(&hello(Protocol::Resp2, Some(&wrong)))).await?;
        match Frame(&reply) {
            frame if frame.is_error_starting("WRONGPASS") => {}
            frame if frame.is_error() => return Err(LinkError::Refused(reply)),
            _ => return Ok(false),
        }
        let mut known = self.real_passwords.lock();
        if known.len() >= MAX_REAL_PASSWORDS {
            known.clear();
        }
        known.insert(accepted.clone());
        Ok(true)
    }

    async fn ask(
        &self,
        greeting: Option<&[&[u8]]>,
        request: &[u8],
        asker: Asker,
    ) -> Result<Bytes, LinkError> {
        let mut commands = Vec::new();
        write::command(&mut commands, &[b"RESET"]);
        if let Some(greeting) = greeting {
            write::command(&mut commands, greeting);
        }
        commands.extend_from_slice(request);
        write::command(&mut commands, &[b"RESET"]);
        let answer = Arc::clone(self.unsent.lock().entry(commands.clone()).or_default());
        let asking = async || {
            let _turn = self.turn.lock().await;
            self.unsent.lock().remove(&commands);
            if !self.has_answered() {
                self.ask_between_resets(&write::encoded(&[b"RESET"]), 1).await?;
            }
            match self.ask_between_resets(&commands, 3 + usize::from(greeting.is_some())).await? {
                Some(reply) => Ok(reply),
                None => self.ask_apart(greeting, request, asker).await,
            }
        };
        let reply = answer.get_or_init(asking).await.clone()?;
        self.answered.store(true, Relaxed);
        Ok(reply)
    }

    /// The reply ahead of the last, or `None` if Redis has no RESET.
    async fn ask_between_resets(
        &self,
        commands: &[u8],
        count: usize,
    ) -> Result<Option<Bytes>, LinkError> {
        if !self.has_reset() {
            return Ok(None);
        }
        let link = &self.link.link;
        Ok(match &link.ask(commands, count).await?[..] {
            [first, ..] if shows_no_reset(first) => {
                self.lacks_reset.store(true, Relaxed);
                if link.is_first_to_lack("RESET") {
                    tracing::warn!("each login takes a new connection, since Redis has no RESET");
                }
                None
            }
            [_, .., reply, _] => Some(reply.clone()),
            _ => Some(Bytes::from_static(WRONG_PASSWORD)),
        })
    }

    async fn ask_apart(
        &self,
        greeting: Option<&[&[u8]]>,
        request: &[u8],
        asker: Asker,
    ) -> Result<Bytes, LinkError> {
        let endpoint = &self.link.link.endpoint;
        let asking = async {
            let mut wire = match asker {
                Asker::Anonymous => Wire::connect(&endpoint.dialer).await?,
                Asker::HasCredentials => Wire::connect_as_sidecar(&endpoint.dialer).await?,
            };
            if let Some(greeting) = greeting {
                wire.queue(greeting);
                wire.reply().await?;
            }
            wire.output.push(request);
            wire.reply().await
        };
        endpoint.in_time(asking).await.or_else(LinkError::denial_as_reply)
    }
}
