//! What a link learns of its user's rights, beyond the replies in L1.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use bytes::Bytes;
use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;

use super::{Link, LinkError, error::is_passing_state};
use crate::{
    clock::{AtomicTime, Time},
    resp::{Frame, write},
};

/// Each refusal is an entry in the ACL log.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(30);

/// Each user, with each thing that the log has said it lacks.
#[derive(Default)]
pub(super) struct Lacks(Mutex<HashSet<(Vec<u8>, &'static str)>>);

/// Whether the user is known to have no ACL selectors. The proof lasts until L1 is flushed.
#[derive(Default)]
pub(super) struct Selectors {
    flushes: AtomicU64,
    /// One more than `flushes` was when the proof was asked for.
    proven_for: AtomicU64,
    next_question: AtomicTime,
}

impl Selectors {
    pub fn forget(&self) {
        self.flushes.fetch_add(1, SeqCst);
    }
}

/// By a prefix: whether the user may write all keys that have it, and after how many flushes Redis
/// said so. That stands until Redis is asked again, since an outage also starts with a flush.
#[derive(Default)]
pub(super) struct Writable(Mutex<HashMap<Bytes, (bool, u64)>>);

impl Link {
    /// Whether its user may write every key that starts so, if that is known.
    pub fn may_write(&self, prefix: &[u8]) -> Option<bool> {
        self.writable.0.lock().get(prefix).map(|(may_write, _)| *may_write)
    }

    /// If Redis is to be asked that, the era to give [`Self::set_may_write`] with the answer.
    pub fn doubts_writing(&self, prefix: &[u8]) -> Option<u64> {
        let era = self.selectors.flushes.load(SeqCst);
        self.writable.0.lock().get(prefix).is_none_or(|(_, asked)| *asked != era).then_some(era)
    }

    pub fn set_may_write(&self, prefix: &Bytes, may_write: bool, era: u64) {
        self.writable.0.lock().insert(prefix.clone(), (may_write, era));
    }

    pub fn forget_writing(&self) {
        self.writable.0.lock().clear();
    }

    /// Whether its user is the one in the upstream URL.
    pub fn is_sidecars_user(&self) -> bool {
        self.user() == self.housekeeping().as_deref().map_or(&b"default"[..], Self::user)
    }

    /// True once for each user and right, however many nodes and links there are.
    pub fn is_first_to_lack(&self, right: &'static str) -> bool {
        self.endpoint.commons.lacks.0.lock().insert((self.user().to_vec(), right))
    }

    /// Whether keys that Redis has allowed in different requests are allowed in one. With selectors
    /// they may not be, since a single selector must allow all the keys of a command.
    #[inline]
    pub fn may_combine_keys(self: &Arc<Self>, now: Time) -> bool {
        let era = self.selectors.flushes.load(SeqCst) + 1;
        let is_proven = self.selectors.proven_for.load(SeqCst) == era;
        if !is_proven && now >= self.selectors.next_question.get() {
            self.selectors.next_question.set(now + ASK_AGAIN_AFTER);
            // Ends by itself: a link answers each question or fails it.
            tokio::spawn(Arc::clone(self).look_for_selectors(era));
        }
        is_proven
    }

    async fn look_for_selectors(self: Arc<Self>, era: u64) {
        match self.obstacle_to_combining().await {
            Ok(None) => self.selectors.proven_for.store(era, SeqCst),
            Ok(Some(cause)) => {
                if self.is_first_to_lack("ACL GETUSER") {
                    let user = self.user_name();
                    tracing::warn!(%user, "an MGET of several keys is forwarded, since {cause}");
                }
                return;
            }
            Err(_) => {}
        }
        self.selectors.next_question.set(Time::default());
    }

    async fn obstacle_to_combining(&self) -> Result<Option<&'static str>, LinkError> {
        let question = write::encoded(&[b"ACL", b"GETUSER", self.user()]);
        let housekeeping = self.housekeeping();
        for link in housekeeping.as_deref().into_iter().chain([self]) {
            let replies = match link.ask(&question, 1).await {
                Err(error) if error.is_denial() => continue,
                replies => replies?,
            };
            let reply = Frame(&replies[0]);
            if is_passing_state(reply) {
                return Err(LinkError::Refused(replies[0].clone()));
            }
            // A service with no ACL command has one user, who may do everything.
            if reply.is_error_starting("ERR unknown") && self.user() == b"default" {
                return Ok(None);
            }
            let mut from_name = reply.items().skip_while(|item| item.text() != Some(b"selectors"));
            if let Some(selectors) = from_name.nth(1) {
                return Ok(selectors.items().next().map(|_| "this user has ACL selectors"));
            }
        }
        Ok(Some(
            "neither this user nor the upstream URL's may run ACL GETUSER to rule out selectors",
        ))
    }
}
