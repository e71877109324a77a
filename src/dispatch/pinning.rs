//! Tasks that get a client a pinned link, ready for its next command.

use std::sync::Arc;

use super::{
    conversation::Conversation,
    session::{Outcome, Task},
};
use crate::{
    resp::{Frame, write},
    upstream::{LinkError, Profile, User, Wire},
};

const FENCE_KEY: &str = "nearside:wait";

pub fn pin(user: &Arc<User>, profile: &Profile) -> Task {
    let (user, profile) = (Arc::clone(user), profile.clone());
    Box::pin(async move {
        match user.pin(&profile).await {
            Ok(link) => Outcome::Pinned(Box::new(Conversation::new(link, user))),
            Err(error) => Outcome::Failed(error),
        }
    })
}

/// WAIT counts only its own connection's writes, and would falsely succeed on a link that made
/// none. A write on that link now stands behind all of the client's earlier ones. From here on the
/// client writes on that link, so this is needed once.
/// Before a takeover it is only a precaution, and is not `required`.
pub fn fence(mut conversation: Box<Conversation>, required: bool) -> Task {
    Box::pin(async move {
        let outage = conversation.owner().outage();
        let key = conversation.owner().link().own_key(FENCE_KEY);
        let written = tokio::select! {
        written = write_fence(conversation.idle_wire(), &key) => written,
                   () = outage => Err(LinkError::BreakerOpen),
               };
        match written {
            Err(LinkError::Refused(cause)) if required => {
                let cause = Frame(&cause).lossy_text();
                let text = format!(
                    "cannot wait for earlier writes without writing the key {FENCE_KEY}: {cause}"
                );
                Outcome::Fenced(conversation, Some(write::refusal(text)))
            }
            Ok(()) | Err(LinkError::Refused(_)) => {
                conversation.take_writes();
                Outcome::Fenced(conversation, None)
            }
            Err(error) => Outcome::Close(error.reply()),
        }
    })
}

async fn write_fence(wire: &mut Wire, key: &[u8]) -> Result<(), LinkError> {
    wire.queue(&[b"SET", key, b"", b"PX", b"1000"]);
    wire.queue(&[b"DEL", key]);
    let written = wire.reply().await?;
    wire.reply().await?;
    match Frame(&written) {
        // A replica has an error of its own for WAIT.
        reply if reply.is_error() && !reply.is_error_starting("READONLY") => {
            Err(LinkError::Refused(written))
        }
        _ => Ok(()),
    }
}
