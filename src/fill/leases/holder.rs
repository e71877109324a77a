//! One client connection, as leases know it.

use std::{
    future::poll_fn,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    task::Poll,
};

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::Mutex;

use super::{Leases, ledger::ConnectionId, table::Refill};
use crate::clock::Time;

pub struct Holder {
    pub(super) id: ConnectionId,
    pub(super) leases: Arc<Leases>,
    followed: AtomicBool,
    missed: Mutex<Missed>,
}

/// The keys for which it was given a miss.
#[derive(Default)]
struct Missed {
    /// Until when each is remembered.
    keys: HashMap<(u32, Bytes), Time>,
    /// Those that came with the lease, which may since have ended.
    leased: Vec<(u32, Bytes)>,
}

impl Holder {
    pub fn new(leases: Arc<Leases>) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Arc::new(Self {
            id: NEXT_ID.fetch_add(1, Relaxed),
            leases,
            followed: false.into(),
            missed: Mutex::default(),
        })
    }

    pub fn leases(&self) -> &Arc<Leases> {
        &self.leases
    }

    /// Whether a write to the key could be a fill.
    pub fn is_refilling(&self, db: u32, key: &[u8]) -> bool {
        self.leases.rule_for(key).is_some()
            && self.leases.table.find(db, &Bytes::copy_from_slice(key)).is_some()
    }

    /// Says, before the read whose turn it is gets polled, whether another command is behind it.
    pub fn set_followed(&self, followed: bool) {
        self.followed.store(followed, Relaxed);
    }

    pub(super) fn is_followed(&self) -> bool {
        self.followed.load(Relaxed)
    }

    /// Needs no waker: new bytes wake the connection, which then polls its read.
    pub(super) async fn followed(&self) {
        poll_fn(|_| if self.is_followed() { Poll::Ready(()) } else { Poll::Pending }).await;
    }

    /// `live_value` is the digest of the value that an early miss hides.
    pub(super) fn give_miss(
        &self,
        refill: &Refill,
        with_lease: bool,
        live_value: Option<String>,
        now: Time,
    ) {
        refill.ledger(now).give_miss(self.id, now + refill.rule.memory(), live_value);
        let mut missed = self.missed.lock();
        if missed.keys.len() == missed.keys.capacity() {
            missed.keys.retain(|_, until| now < *until);
            let room = missed.keys.len();
            missed.keys.reserve(room);
            let Missed { keys, leased } = &mut *missed;
            leased.retain(|key| keys.contains_key(key));
        }
        missed.keys.insert((refill.db, refill.key.clone()), now + refill.rule.memory());
        if with_lease {
            self.forget_ended_leases(&mut missed, now);
            missed.leased.push((refill.db, refill.key.clone()));
        }
    }

    /// Waiting while holding a lease could deadlock with a client that does the opposite.
    pub fn holds_a_lease(&self, now: Time) -> bool {
        let mut missed = self.missed.lock();
        self.forget_ended_leases(&mut missed, now);
        !missed.leased.is_empty()
    }

    fn forget_ended_leases(&self, missed: &mut Missed, now: Time) {
        let is_held = |(db, key): &(u32, Bytes)| {
            let refill = self.leases.table.find(*db, key);
            refill.is_some_and(|refill| {
                refill.ledger(now).holder().is_some_and(|(holder, _)| holder == self.id)
            })
        };
        while missed.leased.pop_if(|key| !is_held(key)).is_some() {}
    }
}

/// A holder that disconnects hands over at once.
impl Drop for Holder {
    fn drop(&mut self) {
        let now = Time::now();
        for (db, key) in self.missed.get_mut().keys.keys() {
            if let Some(refill) = self.leases.table.find(*db, key) {
                refill.ledger(now).disconnect(self.id);
                refill.release(self.id, &self.leases.upstream);
            }
        }
    }
}
