//! Tasks that have Redis judge a client: its credentials, its lack of them, and its choice of db.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use bytes::Bytes;

use super::{
    client::{Change, Client},
    session::{Outcome, Task},
};
use crate::{
    resp::{Frame, Protocol, Request, Shape, downgrade, write},
    upstream::{LinkError, Node, User},
};

/// What a client that Redis does not let in gets.
pub enum Stranger {
    /// Whatever Redis answers to this request: servers differ in which error comes first.
    Asks(Bytes),
    IsClosedWith(Bytes),
}

pub fn admit(node: &Arc<Node>, stranger: Stranger) -> Task {
    let node = Arc::clone(node);
    Box::pin(async move {
        let admitted = node.gate.admits_anonymous().await;
        if matches!(admitted, Ok(false)) {
            node.note_refusal(&None);
        }
        match (admitted, stranger) {
            (Ok(true), _) => {
                let user = node.user(None);
                user.connected().await;
                Outcome::Admitted(user)
            }
            (Ok(false), Stranger::Asks(request)) => {
                node.ask_as_stranger(&request).await.map_or_else(Outcome::Failed, Outcome::Reply)
            }
            (Ok(false), Stranger::IsClosedWith(reply)) => Outcome::Close(reply),
            (Err(error), Stranger::Asks(_)) => Outcome::Failed(error),
            (Err(error), Stranger::IsClosedWith(_)) => Outcome::Close(error.reply()),
        }
    })
}

/// AUTH or HELLO. With `repeats`, an accepted request is then sent on the client's pinned link.
pub fn log_in(
    node: &Arc<Node>,
    client: &Client,
    request: &Request<'_>,
    change: Box<Change>,
    repeats: bool,
) -> Task {
    let (node, request) = (Arc::clone(node), Bytes::copy_from_slice(request.raw()));
    let (user, protocol) = (client.user.clone(), client.profile.protocol);
    Box::pin(async move {
        let held = user.as_ref().and_then(|user| user.credentials());
        let verdict = match change.credentials {
            Some(_) => node.gate.ask_new(&request).await,
            None => node.gate.ask_as(held, protocol, &request).await,
        };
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
