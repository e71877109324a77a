//! Reads and writes of cache keys whose cluster slot has moved, or is moving.
//!
//! A fill is judged once, and that uses up its miss. Were it started again on the slot's new node,
//! it would pass for a plain write and go unchecked. So its commands are taken there as they are.
//! A read is taken there too, since behind ASKING it would get its miss with no lease.
//!
//! Either waits for its turn among its client's replies, which keeps the order of their requests.

use std::{ops::Range, sync::Arc};

use bytes::Bytes;
use tokio::sync::oneshot;

use super::{Leases, Plan, Rewrite, names::Companion};
use crate::{
    config::Credentials,
    control::Call,
    resp::Frame,
    topology::Redirect,
    upstream::{LinkError, Node, Profile, Replies, Sender},
};

/// Nodes that disagree about a slot would go on for ever.
pub(super) const MAX_REDIRECTS: usize = 4;

/// Whether a cluster's node has turned a command away, which may then be sent again.
pub(super) fn is_turned_away(reply: &[u8]) -> bool {
    Redirect::in_reply(reply).is_some() || Frame(reply).is_error_starting("TRYAGAIN")
}

/// Where a fill was sent, and as whom.
pub struct Journey {
    pub node: Arc<Node>,
    pub credentials: Option<Credentials>,
    pub profile: Profile,
}

impl Rewrite {
    pub fn is_redirected(replies: &[Bytes]) -> bool {
        replies.iter().any(|reply| Redirect::in_reply(reply).is_some())
    }

    /// The client's replies, once each of the commands that `replies` redirect has been followed.
    pub async fn follow(self, journey: Journey, mut replies: Replies) -> Bytes {
        if !Self::is_redirected(&replies) {
            return self.answer(Ok(&replies));
        }
        self.plan.leases.void(journey.profile.db, &self.plan.overwritten).await;
        let count = self.commands.len();
        // A redirect aborts a whole transaction. Outside one, it stops only its own command.
        let unit = if self.is_transaction() && !Frame(&replies[0]).is_error() { count } else { 1 };
        for start in (0..count).step_by(unit) {
            if let Err(error) = self.chase(&journey, start..start + unit, &mut replies).await {
                replies[start..start + unit].fill(error.reply());
            }
        }
        journey.node.peers().barrier(None).await;
        self.answer(Ok(&replies))
    }

    /// A script's own error shows only inside EXEC's reply, so a redirect found here is Redis's.
    async fn chase(
        &self,
        journey: &Journey,
        unit: Range<usize>,
        replies: &mut [Bytes],
    ) -> Result<(), LinkError> {
        let (commands, replies) = (&self.commands[unit.clone()], &mut replies[unit]);
        let mut node = Arc::clone(&journey.node);
        for _ in 0..MAX_REDIRECTS {
            let Some(redirect) = replies.iter().find_map(|reply| Redirect::in_reply(reply)) else {
                break;
            };
            node = Arc::clone(&self.plan.leases.topology.follow(&redirect, node.dialer()).node);
            let user = node.user(journey.credentials.clone());
            let mut link = user.pin(&journey.profile).await?;
            if redirect.is_ask {
                link.wire.queue(&[b"ASKING"]);
            }
            commands.iter().for_each(|command| link.wire.output.push_shared(command));
            let ahead = usize::from(redirect.is_ask);
            replies.clone_from_slice(&user.exchange(link, ahead + commands.len()).await?[ahead..]);
        }
        Ok(())
    }
}

impl Plan {
    /// Queues what voids the overwritten keys' leases in other sidecars. It must run first, or a late
    /// fill could pass its check between the write and it. In a cluster it may be turned away, so
    /// the write's reply must wait for the receiver.
    pub fn send_voiding(&self, db: u32, sender: &mut Sender<'_>) -> Option<oneshot::Receiver<()>> {
        let command = self.voiding_command()?;
        if !self.leases.topology.is_cluster() {
            sender.send_encoded(&command);
            return None;
        }
        let (leases, keys) = (Arc::clone(&self.leases), self.overwritten.clone());
        let (done, is_done) = oneshot::channel();
        let then = move |replies: Result<Replies, LinkError>| {
            let Some(reply) = replies.ok().and_then(|mut replies| replies.pop()) else { return };
            if is_turned_away(&reply) {
                let may_have_run = Redirect::in_reply(&reply).is_none_or(|to| to.is_ask);
                // Ends by itself: each call on a pool has a timeout.
                tokio::spawn(async move {
                    leases.void_late(db, &keys, may_have_run).await;
                    let _ = done.send(());
                });
            }
        };
        sender.send_group(1, |out| out.extend_from_slice(&command), then);
        Some(is_done)
    }
}

impl Leases {
    /// If the write `may_have_run` while a marker stood, a late fill may be on top of it by now.
    async fn void_late(&self, db: u32, keys: &[Bytes], may_have_run: bool) {
        for key in keys {
            let names = [Companion::Marker, Companion::Stale];
            let calls = names.map(|name| Call::new("UNLINK", name.of(key)));
            let had_marker = self.upstream.ask_all::<bool>(db, &calls).await.swap_remove(0);
            if may_have_run && had_marker.unwrap_or(false) {
                let _ = self.upstream.ask_in::<()>(db, Call::new("UNLINK", key)).await;
            }
        }
    }
}
