//! Tasks that have Redis judge a client: its credentials, its lack of them, and its choice of db.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use bytes::Bytes;

use super::{
    client::{Change, Client},
    session::{Outcome, Session, Task},
};
use crate::{
    clock::Time,
    resp::{Frame, Protocol, Request, Shape, downgrade, write},
    upstream::{LinkError, Node, User},
};

/// What a client that Redis does not let in gets.
pub enum Stranger {
    /// Whatever Redis answers to this request: servers differ in which error comes first.
    Asks(Bytes),
    IsClosedWith(Bytes),
}

impl Session {
    /// Whether it must be kept out while Redis needs no password.
    pub(super) fn is_guarded(&self) -> bool {
        self.client.arrival.is_remote && self.services.settings.protected_mode
    }

    /// Lets the client in with no password, if Redis does.
    pub(super) fn admit(&self, stranger: Stranger) -> Task {
        let (node, is_guarded, db) =
            (Arc::clone(&self.node), self.is_guarded(), self.client.profile.db);
        Box::pin(async move {
            let admitted = node.gate.admits_anonymous().await;
            if matches!(admitted, Ok(false)) {
                node.note_refusal(&None);
            }
            match (admitted, stranger) {
                (Ok(true), _) if is_guarded => keep_out(&node),
                (Ok(true), _) => {
                    let user = node.in_db(node.user(None), db);
                    user.connected().await;
                    Outcome::Admitted(user)
                }
                (Ok(false), Stranger::Asks(request)) => node
                    .ask_as_stranger(&request)
                    .await
                    .map_or_else(Outcome::Failed, Outcome::Reply),
                (Ok(false), Stranger::IsClosedWith(reply)) => Outcome::Close(reply),
                (Err(error), Stranger::Asks(_)) => Outcome::Failed(error),
                (Err(error), Stranger::IsClosedWith(_)) => Outcome::Close(error.reply()),
            }
        })
    }

    /// AUTH or HELLO. If the client has a pinned link, an accepted request is then repeated there.
    pub(super) fn log_in(&self, request: &Request<'_>, change: Box<Change>) -> Task {
        let (node, request) = (Arc::clone(&self.node), Bytes::copy_from_slice(request.raw()));
        let (user, protocol) = (self.client.user.clone(), self.client.profile.protocol);
        let (repeats, is_guarded) = (self.conversation.is_some(), self.is_guarded());
        Box::pin(async move {
            let held = user.as_ref().and_then(|user| user.credentials());
            let verdict = match change.credentials {
                Some(_) => node.gate.ask_new(&request).await,
                None => node.gate.ask_as(held, protocol, &request).await,
            };
            // A user with no password accepts any, so a login proves nothing by itself.
            if is_guarded && user.is_none() && verdict.is_ok() {
                match node.gate.admits_anonymous().await {
                    Ok(false) => {}
                    Ok(true) => return keep_out(&node),
                    Err(error) => return Outcome::Failed(error),
                }
            }
            let reply = match verdict {
                Ok(reply) if !Frame(&reply).is_error() => reply,
                Ok(refusal) => {
                    if Frame(&refusal).is_error_starting("WRONGPASS") {
                        node.note_refusal(&change.credentials);
                    }
                    return Outcome::Reply(refusal);
                }
                Err(error) => return Outcome::Failed(error),
            };
            if let Some(credentials) = change.credentials.as_ref().filter(|_| is_guarded) {
                match node.gate.proves_real_password(credentials).await {
                    Ok(true) => {}
                    Ok(false) => return keep_out(&node),
                    Err(error) => return Outcome::Failed(error),
                }
            }
            if change.credentials.is_some() {
                node.user(change.credentials.clone()).connected().await;
            }
            let protocol = change.protocol.unwrap_or(protocol);
            match repeats {
                true => Outcome::Vetted,
                false if reply == write::OK => Outcome::Changed(change, reply),
                false => Outcome::Changed(change, own_greeting(&reply, protocol)),
            }
        })
    }
}

/// DENIED is the code that Redis's own protected mode gives.
fn keep_out(node: &Node) -> Outcome {
    const CAUSE: &str = "Redis needs no password for this user, so protected mode keeps other hosts out. \
        Set a password in Redis or, if the network is trusted, pass --protected-mode off";
    if node.gate.exposure_log.allows(Time::now()) {
        tracing::warn!("a client was refused: {CAUSE}");
    }
    Outcome::Close(write::error(&format!("DENIED nearside: {CAUSE}")))
}

/// A reply to HELLO from another connection, made the client's. It gets an id that no connection
/// has, so that a KILL or a REDIRECT aimed at it fails plainly.
pub fn own_greeting(reply: &[u8], protocol: Protocol) -> Bytes {
    static NEXT_ID: AtomicUsize = AtomicUsize::new(1 << 30);
    let (mut fields, mut own) = (Frame(reply).items(), Vec::new());
    write::header(&mut own, b'%', fields.len() / 2);
    while let Some((name, value)) = fields.next().zip(fields.next()) {
        own.extend_from_slice(name.0);
        match name.text() {
            Some(b"id") => write::header(&mut own, b':', NEXT_ID.fetch_add(1, Relaxed)),
            Some(b"proto") => own.extend([b":", protocol.version(), b"\r\n"].concat()),
            _ => own.extend_from_slice(value.0),
        }
    }
    downgrade(own.into(), Shape::Plain, protocol)
}

/// `change` is the client's own SELECT. Without one, its request is tried again afterwards.
pub fn prove_db(user: &Arc<User>, client: &Client, change: Option<Box<Change>>) -> Task {
    let (user, profile) = (Arc::clone(user), client.profile.clone());
    Box::pin(async move {
        let db = change.as_ref().and_then(|change| change.db).unwrap_or(profile.db);
        match (user.prove_db(db, &profile).await, change) {
            (Err(error), _) => Outcome::Failed(error),
            (Ok(Some(refusal)), Some(_)) => Outcome::Reply(refusal),
            (Ok(Some(refusal)), None) => Outcome::Failed(LinkError::Refused(refusal)),
            (Ok(None), Some(change)) => Outcome::Changed(change, Bytes::from_static(write::OK)),
            (Ok(None), None) => Outcome::TryAgain,
        }
    })
}
