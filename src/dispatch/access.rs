//! Tasks that have Redis judge a client: its credentials, its lack of them, and its choice of db.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use bytes::Bytes;

use super::{
    Services,
    client::{Change, Client},
    session::{Outcome, Task},
};
use crate::{
    resp::{Frame, Request, write},
    upstream::{LinkError, User},
};

/// What a client that Redis does not let in gets.
pub enum Stranger {
    /// Whatever Redis answers to this request: servers differ in which error comes first.
    Asks(Bytes),
    IsClosedWith(Bytes),
}

pub fn admit(services: &Arc<Services>, stranger: Stranger) -> Task {
    let services = Arc::clone(services);
    Box::pin(async move {
        let node = &services.node;
        match (node.gate.admits_anonymous().await, stranger) {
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
    services: &Arc<Services>,
    client: &Client,
    request: &Request<'_>,
    change: Box<Change>,
    repeats: bool,
) -> Task {
    let (services, request) = (Arc::clone(services), Bytes::copy_from_slice(request.raw()));
    let (user, protocol) = (client.user.clone(), client.profile.protocol);
    Box::pin(async move {
        let (node, held) = (&services.node, user.as_ref().and_then(|user| user.credentials()));
        let verdict = match change.credentials {
            Some(_) => node.gate.ask_new(&request).await,
            None => node.gate.ask_as(held, protocol, &request).await,
        };
        let reply = match verdict {
            Ok(reply) if !Frame(&reply).is_error() => reply,
            refusal => return refusal.map_or_else(Outcome::Failed, Outcome::Reply),
        };
        if change.credentials.is_some() {
            node.user(change.credentials.clone()).connected().await;
        }
        if repeats { Outcome::Vetted } else { Outcome::Changed(change, with_own_id(reply)) }
    })
}

/// The id in the gate's reply to HELLO is the gate's. The client gets one that no connection has,
/// so that a KILL or a REDIRECT aimed at it fails plainly.
fn with_own_id(reply: Bytes) -> Bytes {
    static NEXT_ID: AtomicUsize = AtomicUsize::new(1 << 30);
    let mut fields = Frame(&reply).items().skip_while(|field| field.text() != Some(b"id"));
    let Some(id) = fields.nth(1) else { return reply };
    let start = id.0.as_ptr().addr() - reply.as_ptr().addr();
    let mut own = reply[..start].to_vec();
    write::header(&mut own, b':', NEXT_ID.fetch_add(1, Relaxed));
    own.extend_from_slice(&reply[start + id.0.len()..]);
    own.into()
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
