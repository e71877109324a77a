//! Where leases meet admission: which fills are shed, and which misses get no marker or lock.

use std::{sync::Arc, time::Duration};

use super::{
    Leases, Plan, Writes,
    claim::Purpose,
    ledger::{Verdict, Writing},
    table::Handle,
    writing::{Fill, Written},
};
use crate::{
    admission::{Admission, Charge, footprint},
    cache::KeyHash,
    clock::{AtomicTime, Time},
    command::Store,
};

const OVERFLOW_PLACES: usize = 1 << 14;
/// What a marker or a lock holds beside its key's name: a prefix and a token.
const COMPANION_BYTES: usize = 64;

/// Misses that the table had no room for. Keys share places, so a write that followed no miss may
/// be taken for a fill and shed. That is an eviction, which a cache key may suffer at any time.
pub(super) struct Overflow(Box<[Place]>);

#[derive(Default)]
struct Place {
    missed_until: AtomicTime,
    /// A part of a hash or a list was shed, so any more of it must be.
    shed_until: AtomicTime,
}

impl Default for Overflow {
    fn default() -> Self {
        Self((0..OVERFLOW_PLACES).map(|_| Place::default()).collect())
    }
}

impl Overflow {
    fn place(&self, key: &[u8]) -> &Place {
        &self.0[KeyHash::of(key).index_below(OVERFLOW_PLACES)]
    }

    pub fn note_miss(&self, key: &[u8], until: Time) {
        self.place(key).missed_until.set(until);
    }

    /// Whether the write may answer such a miss.
    pub fn may_be_fill(&self, written: &Written, now: Time) -> bool {
        matches!(written.writing(), Some(Writing::Whole | Writing::Collection))
            && now < self.place(&written.key).missed_until.get()
    }
}

impl Leases {
    /// Room in Redis for a claim's marker and lock. With `None` the claim must do without them,
    /// and so the fill that follows will be shed: nothing could void it.
    pub(super) async fn room_to_claim(&self, refill: &Handle, purpose: Purpose) -> Option<Charge> {
        let admission = self.admission(&refill.key);
        if purpose == Purpose::Refresh {
            admission.note_hot(&refill.key);
        }
        let bytes = 2 * footprint(refill.key.len() + COMPANION_BYTES, 2);
        let mut charge = admission.charge();
        if admission.wants(&refill.key, 0, Time::now()) {
            admission.await_sample_for(bytes).await;
            if charge.add(bytes, Time::now()) {
                return Some(charge);
            }
        }
        refill.ledger(Time::now()).forgo_marker(true);
        None
    }
}

impl Writes {
    /// The bytes that are worth storing, if any are, and how long to hold them back to spare CPU.
    pub fn demand(&self, admission: &Admission, now: Time) -> Option<(u64, Option<Duration>)> {
        let is_wanted = |written: &&Written| {
            written.store.is_some() && admission.wants(&written.key, written.bytes, now)
        };
        let demand = |written: &Written| (written.bytes, admission.delay_for(&written.key));
        self.keys.iter().filter(is_wanted).map(demand).reduce(|a, b| (a.0 + b.0, a.1.min(b.1)))
    }
}

impl Plan {
    /// Adds a fill, and sheds it unless Redis has room for it and it is worth that room.
    pub(super) fn admit(&mut self, mut fill: Fill, now: Time) {
        let Fill { written, refill, verdict } = &mut fill;
        // A stale window keeps a second copy.
        let bytes = written.bytes * (1 + u64::from(written.rule.settings.stale.is_some()));
        let is_wanted =
            verdict.continues || self.charge.admission().wants(&written.key, bytes, now);
        let is_weighed = !verdict.dropped && written.store.is_some();
        if is_weighed && !(is_wanted && self.charge.add(bytes, now)) {
            (verdict.dropped, verdict.shed) = (true, true);
        }
        // A fill that only lacked a marker leaves the lease to a waiter, whose own will be kept.
        if verdict.shed && (is_weighed || !is_wanted) {
            refill.ledger(now).shed();
        }
        self.fills.push(fill);
    }

    /// Adds a write that [may be a fill](Overflow::may_be_fill). It has no marker, so unless it is
    /// shed it goes out as it came. The caller treats it as an overwrite too, since it may be one.
    pub(super) fn admit_unrecorded(&mut self, written: Written, db: u32, now: Time) {
        let leases = Arc::clone(&self.leases);
        let shed_until = &leases.overflow.place(&written.key).shed_until;
        let is_part = written.store.is_some_and(Store::is_partial);
        let shed = (is_part && now < shed_until.get())
            || !self.charge.admission().wants(&written.key, written.bytes, now)
            || !self.charge.add(written.bytes, now);
        if shed && is_part {
            shed_until.set(now + written.rule.settings.lease);
        }
        let verdict = Verdict { dropped: shed, shed, continues: !shed, ..Verdict::default() };
        let refill = leases.table.detached(db, &written.key, &written.rule);
        self.fills.push(Fill { written, refill, verdict });
    }
}
