//! A connection to Redis that many clients share, as they see it.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::{sync::oneshot, task::AbortHandle};

use super::{
    LinkError, NodeId, Refusal, Replies, Sender,
    endpoint::Endpoint,
    follower::Followers,
    heartbeat::TRUST,
    queue::{Pending, Queue},
    reconnect,
    rights::{Selectors, Writable},
};
use crate::{
    admission::Admission,
    cache::{Garbage, Partition, Position, Reserve},
    clock::{AtomicTime, Time},
    config::Credentials,
    resp::{Frame, write},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    /// One user's commands, and the invalidations for that user's part of L1.
    Clients,
    /// Asks Redis whom it lets in.
    Gate,
    /// The sidecar's own work, under the credentials in the upstream URL.
    Housekeeping,
    /// One user's subscriptions to the change feed, and the loads that those keep true.
    Feed,
}

pub struct Link {
    pub l1: Partition,
    pub reserve: Reserve,
    /// Cleared once Redis turns out not to know hash field TTLs.
    pub has_field_ttls: AtomicBool,
    pub(super) selectors: Selectors,
    pub(super) writable: Writable,
    /// By the position of a rule with an origin.
    readable_rules: Mutex<HashMap<usize, Option<bool>>>,
    pub(super) may_mark: Mutex<Option<bool>>,
    pub(super) purpose: Purpose,
    pub(super) endpoint: Arc<Endpoint>,
    pub(super) credentials: Option<Credentials>,
    /// The db that it selects as it connects, and that all its clients are in.
    pub(super) db: u32,
    pub(super) queue: Mutex<Queue>,
    pub(super) trusted_until: AtomicTime,
    pub(super) lost_at: Mutex<Option<Time>>,
    pub(super) revoked: AtomicBool,
    pub(super) followers: Followers,
    closed: AtomicBool,
}

/// Owns a link's task: dropping it closes the link.
pub(super) struct OwnedLink {
    pub link: Arc<Link>,
    driver: AbortHandle,
}

impl OwnedLink {
    pub fn open(
        endpoint: &Arc<Endpoint>,
        purpose: Purpose,
        credentials: Option<Credentials>,
        db: u32,
        l1: Partition,
    ) -> Self {
        let link = Arc::new(Link {
            reserve: Reserve::beside(&l1, Time::now()),
            l1,
            has_field_ttls: true.into(),
            selectors: Selectors::default(),
            writable: Writable::default(),
            readable_rules: Mutex::default(),
            may_mark: Mutex::default(),
            purpose,
            endpoint: Arc::clone(endpoint),
            credentials,
            db,
            queue: Mutex::new(Queue { db, ..Queue::default() }),
            trusted_until: AtomicTime::default(),
            lost_at: Mutex::default(),
            revoked: false.into(),
            followers: Followers::default(),
            closed: false.into(),
        });
        let driver = tokio::spawn(reconnect::run(Arc::clone(&link))).abort_handle();
        Self { link, driver }
    }
}

pub(super) fn discard(mut garbage: Garbage) {
    if garbage.free_some() {
        tokio::spawn(async move {
            while garbage.free_some() {
                tokio::task::yield_now().await;
            }
        });
    }
}

impl Drop for OwnedLink {
    fn drop(&mut self) {
        self.driver.abort();
        self.link.closed.store(true, Relaxed);
        if self.link.purpose == Purpose::Clients {
            self.link.endpoint.commons.peers.remove(&self.link);
        }
    }
}

impl Link {
    /// Whether L1 may be read or filled: Redis tracks for this link, and was heard from lately.
    #[inline]
    pub fn is_trusted(&self, now: Time) -> bool {
        now < self.trusted_until.get()
    }

    /// Whether some link to this server watches for the changes that Redis does not announce.
    pub fn is_audited(&self, now: Time) -> bool {
        now < self.endpoint.audit.passed_at() + TRUST
    }

    /// Whether Redis has stopped accepting its credentials. It never reconnects after that.
    #[inline]
    pub fn is_revoked(&self) -> bool {
        self.revoked.load(Relaxed)
    }

    /// When it last lost a connection, unless that was before `moment`.
    pub fn lost_since(&self, moment: Time) -> Option<Time> {
        self.lost_at.lock().filter(|lost_at| *lost_at >= moment)
    }

    /// Whether its owner has let go of it.
    pub fn is_closed(&self) -> bool {
        self.closed.load(Relaxed)
    }

    pub fn node_id(&self) -> NodeId {
        self.endpoint.id
    }

    /// What its node can bear.
    pub fn admission(&self) -> &Arc<Admission> {
        &self.endpoint.admission
    }

    /// The link to the same node under the upstream URL's credentials, if it has any.
    pub fn housekeeping(&self) -> Option<Arc<Link>> {
        self.endpoint.housekeeping.get()?.upgrade()
    }

    /// The name for a key of the sidecar's own that must live on this link's node.
    pub fn own_key(&self, name: &str) -> Bytes {
        self.endpoint.commons.slots.key_on(self.endpoint.id, name)
    }

    pub fn is_in_cluster(&self) -> bool {
        self.endpoint.commons.slots.is_cluster()
    }

    /// The name of its Redis user.
    pub fn user(&self) -> &[u8] {
        self.credentials.as_ref().map_or(b"default", |credentials| &credentials.user)
    }

    /// Likewise, for logs.
    pub fn user_name(&self) -> String {
        self.user().escape_ascii().to_string()
    }

    /// Queues commands that will run in `db`.
    #[inline]
    pub fn sender(&self, db: u32) -> Result<Sender<'_>, Refusal> {
        let mut sender = self.sender_in_any_db().map_err(Refusal::Failed)?;
        let queue = &mut *sender.0;
        if queue.db != db {
            if !queue.proven_dbs.contains(&db) {
                return Err(Refusal::UnprovenDb);
            }
            queue.db = db;
            queue.push(&[b"SELECT", itoa::Buffer::new().format(db).as_bytes()], Pending::Select);
        }
        Ok(sender)
    }

    #[inline]
    pub fn sender_in_any_db(&self) -> Result<Sender<'_>, LinkError> {
        let queue = self.queue.lock();
        let limit = self.endpoint.commons.queued_requests();
        match &queue.outage {
            Some(error) => Err(error.clone()),
            None if queue.end - self.l1.position() >= limit as u64 => {
                Err(LinkError::Congested(limit))
            }
            None => Ok(Sender(queue)),
        }
    }

    /// Whether half of the requests that may wait on it are taken.
    pub fn is_backed_up(&self) -> bool {
        self.queue.lock().end - self.l1.position()
            >= self.endpoint.commons.queued_requests() as u64 / 2
    }

    /// Sends `count` encoded commands that do not depend on the db, and gives their replies.
    pub async fn ask(&self, commands: &[u8], count: usize) -> Result<Replies, LinkError> {
        let (answer, answered) = oneshot::channel();
        self.sender_in_any_db()?.send_group(
            count,
            |out| out.extend_from_slice(commands),
            move |replies| drop(answer.send(replies)),
        );
        answered.await.unwrap_or(Err(LinkError::Closed))
    }

    /// Resolves once Redis has answered all that is queued now, or the link has failed.
    pub async fn caught_up(&self) {
        if let Ok(caught_up) = self.sender_in_any_db().map(|mut sender| sender.catch_up()) {
            let _ = caught_up.await;
        }
    }

    /// For a linearizable read of `key`: resolves once L1 has applied every write to it so far, and gives
    /// the position where that is true. In a cluster it proves nothing about other keys.
    pub fn confirm(
        self: &Arc<Self>,
        key: &[u8],
    ) -> Result<(oneshot::Receiver<()>, Position), LinkError> {
        let mut sender = self.sender_in_any_db()?;
        if !self.is_in_cluster() {
            return Ok((sender.catch_up(), sender.position() + 1));
        }
        // A node that has lost the key's slot may say nothing until it is asked for the key.
        let (link, (release, released)) = (Arc::clone(self), oneshot::channel::<()>());
        let encode = |out: &mut Vec<u8>| write::command(out, &[b"PTTL", key]);
        sender.send_aside(1, encode, move |replies| {
            if replies.is_ok_and(|replies| Frame(&replies[0]).is_error_starting("MOVED")) {
                link.flush();
            }
            drop(release);
        });
        Ok((released, sender.position() + 1))
    }

    /// Whether its user may run the scripts that check leases' markers, if that is known.
    pub fn may_mark(&self) -> Option<bool> {
        *self.may_mark.lock()
    }

    pub fn set_may_mark(&self, may_mark: bool) {
        *self.may_mark.lock() = Some(may_mark);
    }

    /// Whether its user may read every key of the rule, if that is known.
    pub fn may_read_rule(&self, position: usize) -> Option<bool> {
        self.readable_rules.lock().get(&position).copied()?
    }

    pub fn set_may_read_rule(&self, position: usize, may_read: Option<bool>) {
        self.readable_rules.lock().insert(position, may_read);
    }

    pub fn is_db_proven(&self, db: u32) -> bool {
        self.queue.lock().proven_dbs.contains(&db)
    }

    /// Redis has just let this user select `db`.
    pub(super) fn prove_db(&self, db: u32) {
        let proven = &mut self.queue.lock().proven_dbs;
        if !proven.contains(&db) {
            proven.push(db);
        }
    }

    pub(super) fn flush(&self) {
        self.selectors.forget();
        self.followers.follower.get().inspect(|follower| follower.on_flush());
        self.subscriber().inspect(|subscriber| subscriber.on_flush());
        discard(self.l1.flush());
    }

    /// Forgets all that Redis has said, because data or rights may have changed unannounced.
    pub(super) fn forget(&self) {
        self.queue.lock().proven_dbs.clear();
        *self.may_mark.lock() = None;
        self.readable_rules.lock().clear();
        self.flush();
    }
}
