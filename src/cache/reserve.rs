//! What a partition held when its link was lost, for rules that prefer a stale reply to none.
//!
//! Nothing keeps it true, so it is no part of L1 proper: it is read only while the breaker is open,
//! and dropped when the link is back.

use std::sync::Arc;

use bytes::Bytes;

use super::{Budget, Garbage, KeyHash, Partition, Slot, store::Store};
use crate::clock::{AtomicTime, Time};

pub struct Reserve {
    store: Arc<Store>,
    budget: Arc<Budget>,
    /// When the replies were last known to be true.
    as_of: AtomicTime,
}

impl Reserve {
    pub fn beside(partition: &Partition, now: Time) -> Self {
        let budget = Arc::clone(&partition.budget);
        let as_of = AtomicTime::default();
        as_of.set(now);
        Self { store: Store::new(Arc::clone(&budget)), budget, as_of }
    }

    /// Takes over the partition's replies. Call on an empty reserve, before flushing the partition.
    pub fn take_from(&self, partition: &Partition, as_of: Time) {
        self.store.swap(&partition.store);
        self.as_of.set(as_of);
    }

    pub fn as_of(&self) -> Time {
        self.as_of.get()
    }

    pub fn get(&self, slot: &Slot<'_>) -> Option<Bytes> {
        self.store.get(slot, self.as_of(), |body, _| body.to_bytes())
    }

    /// Keeps a fill that Redis could not be given.
    pub fn keep(&self, slot: &Slot<'_>, body: &[u8]) {
        let share = self.budget.key_share();
        if body.len() <= share {
            self.store
                .update(slot.hash, |entry| entry.put(slot, body, Time::NEVER, self.as_of(), share));
            self.budget.enforce();
        }
    }

    pub fn void(&self, hash: KeyHash) {
        self.store.invalidate(hash);
    }

    pub fn clear(&self) -> Garbage {
        self.store.clear()
    }
}
