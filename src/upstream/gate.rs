//! Asks Redis whether it would let a new connection in, without opening one.
//!
//! A live link keeps its rights after a password is set or changed, so it proves nothing about a
//! new client. RESET makes this link new again before each question.
//!
//! From 7.2 on, Redis sends nothing at all for a wrong password if the connection has other replies
//! waiting. Counting replies would then take the next one for a yes, so a second RESET marks the end.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::{LinkError, Replies, endpoint::hello, link::OwnedLink};
use crate::{
    config::Credentials,
    resp::{Frame, Protocol, Request, write},
};

/// Beyond these, Redis closes a connection that has not authenticated.
const MAX_ARGUMENTS: usize = 10;
const MAX_BYTES: usize = 16 * 1024;
const WRONG_PASSWORD: &[u8] = b"-WRONGPASS invalid username-password pair or user is disabled.\r\n";

type Answer = Arc<OnceCell<Result<Replies, LinkError>>>;

pub struct Gate {
    link: OwnedLink,
    /// Redis closes a connection that has not authenticated once about 1 KiB of replies are waiting
    /// for it, so questions go one at a time.
    turn: tokio::sync::Mutex<()>,
    /// Clients whose identical questions have yet to be sent share the answer.
    unsent: Mutex<HashMap<Vec<u8>, Answer>>,
    answered: AtomicBool,
}

impl Gate {
    pub(super) fn new(link: OwnedLink) -> Self {
        Self { link, turn: Default::default(), unsent: Mutex::default(), answered: false.into() }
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
        self.ask(None, request).await
    }

    /// Redis's reply to a request that carries none, on a connection with these settings.
    pub async fn ask_as(
        &self,
        credentials: Option<&Credentials>,
        protocol: Protocol,
        request: &[u8],
    ) -> Result<Bytes, LinkError> {
        self.ask(Some(&hello(protocol, credentials)), request).await
    }

    /// Whether a client that gives no password gets in now.
    pub async fn admits_anonymous(&self) -> Result<bool, LinkError> {
        let reply = self.ask(None, &write::encoded(&[b"HELLO"])).await?;
        match Frame(&reply) {
            frame if frame.is_error_starting("NOAUTH") => Ok(false),
            frame if frame.is_error() => Err(LinkError::Refused(reply)),
            _ => Ok(true),
        }
    }

    async fn ask(&self, greeting: Option<&[&[u8]]>, request: &[u8]) -> Result<Bytes, LinkError> {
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
            self.link.link.ask(&commands, 3 + usize::from(greeting.is_some())).await
        };
        let replies = answer.get_or_init(asking).await.clone()?;
        self.answered.store(true, Relaxed);
        Ok(match &replies[..] {
            [_, .., reply, _] => reply.clone(),
            _ => Bytes::from_static(WRONG_PASSWORD),
        })
    }
}
