//! What a partition held when its link was lost, for rules that prefer a stale reply to none.
//!
//! Nothing keeps it true, so it is no part of L1 proper: it is read only while the breaker is open,
//! and dropped when the link is back. A reply leaves L1 long before its key leaves Redis, so each
//! that may end up here has a note beside it of when its key expires.

use std::sync::Arc;

use bytes::Bytes;

use super::{Budget, Garbage, KeyHash, Partition, Saving, Slot, entry::Entry, store::Store};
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

    pub fn get(&self, slot: &Slot<'_>, now: Time) -> Option<Bytes> {
        let get = |slot: &Slot<'_>| {
            self.store.get(slot, self.as_of(), Saving::RoundTrip, |body, _| body.to_bytes())
        };
        let deadline = with_note_slot(slot, get)?;
        (now.0 < u64::from_ne_bytes(*deadline.first_chunk()?)).then(|| get(slot))?
    }

    /// Keeps a fill that Redis could not be given, until `deadline`.
    pub fn keep(&self, slot: &Slot<'_>, body: &[u8], deadline: Time) {
        let share = self.budget.key_share();
        if body.len() <= share {
            self.store.update(slot.hash, |entry| {
                entry.put(slot, body, Time::NEVER, self.as_of(), share);
                entry.note_deadline(slot, deadline, Time::NEVER, self.as_of(), share);
            });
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

impl Entry {
    /// Takes the same `expires`, `now` and `share` as the reply in `slot`.
    pub(super) fn note_deadline(
        &mut self,
        slot: &Slot<'_>,
        deadline: Time,
        expires: Time,
        now: Time,
        share: usize,
    ) {
        with_note_slot(slot, |note| self.put(note, &deadline.0.to_ne_bytes(), expires, now, share));
    }
}

/// No read's arguments end like this, since they are RESP.
fn with_note_slot<T>(slot: &Slot<'_>, use_it: impl FnOnce(&Slot<'_>) -> T) -> T {
    use_it(&Slot { arguments: &[slot.arguments, b"deadline"].concat(), ..*slot })
}
