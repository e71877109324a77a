//! Remembers which reads were seen lately, so that one-off reads cost neither L1 nor Redis memory.

use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

/// About the size of a small entry, so it remembers as many reads as L1 can hold.
const BUDGET_PER_PLACE: usize = 256;
const MIN_PLACES: usize = 1 << 14;
const MAX_PLACES: usize = 1 << 22;
/// With one place for each read, two that alternate could keep each other out for ever.
const WAYS: usize = 4;

pub(super) struct Doorkeeper {
    fingerprints: Box<[[AtomicU16; WAYS]]>,
}

impl Doorkeeper {
    pub fn for_budget(bytes: usize) -> Self {
        let places = (bytes / BUDGET_PER_PLACE).clamp(MIN_PLACES, MAX_PLACES);
        Self { fingerprints: (0..places / WAYS).map(|_| Default::default()).collect() }
    }

    /// Notes the read, and tells whether it was noted before. A race only delays a load.
    pub fn has_seen(&self, hash: u64) -> bool {
        let set = &self.fingerprints[hash as u32 as usize % self.fingerprints.len()];
        let fingerprint = ((hash >> 48) as u16).max(1);
        if set.iter().any(|place| place.load(Relaxed) == fingerprint) {
            return true;
        }
        set.iter().fold(fingerprint, |newer, place| {
            let older = place.load(Relaxed);
            place.store(newer, Relaxed);
            older
        });
        false
    }
}
