//! Estimates how often each key was read lately, in fixed memory.

use std::hash::BuildHasher;

use foldhash::quality::RandomState;

const COUNTERS: usize = 1 << 19;
const COUNTERS_PER_KEY: u64 = 4;
/// Counts are halved after so many reads, while most counters are still zero. So a flood of keys
/// that are read once does not look warm, and a key that has cooled is forgotten.
const HALVE_EVERY: usize = COUNTERS / 8;

/// A count-min sketch.
pub(super) struct Sketch {
    counters: Vec<u8>,
    reads: usize,
    hasher: RandomState,
}

/// Reads are counted apart for each purpose.
#[derive(Clone, Copy, Hash)]
pub(super) enum Subject<'a> {
    Fill(&'a [u8]),
    Tracking(&'a [u8]),
}

impl Default for Sketch {
    fn default() -> Self {
        Self { counters: vec![0; COUNTERS], reads: 0, hasher: RandomState::default() }
    }
}

impl Sketch {
    /// Never less than one: whatever is asked about has been read.
    pub fn heat(&self, subject: Subject<'_>) -> u8 {
        self.least(self.places(subject)).max(1)
    }

    pub fn count(&mut self, subject: Subject<'_>, reads: u8) {
        let places = self.places(subject);
        let heat = self.least(places.clone()).saturating_add(reads);
        places.for_each(|place| self.counters[place] = self.counters[place].max(heat));
        self.reads += 1;
        if self.reads.is_multiple_of(HALVE_EVERY) {
            self.counters.iter_mut().for_each(|counter| *counter /= 2);
        }
    }

    fn least(&self, places: impl Iterator<Item = usize>) -> u8 {
        places.map(|place| self.counters[place]).min().unwrap_or(0)
    }

    fn places(&self, subject: Subject<'_>) -> impl Iterator<Item = usize> + Clone + use<> {
        let hash = self.hasher.hash_one(subject);
        let stride = (hash >> 32) | 1;
        (0..COUNTERS_PER_KEY).map(move |row| hash.wrapping_add(row * stride) as usize % COUNTERS)
    }
}

#[cfg(test)]
mod tests {
    use super::{Subject::Fill, *};

    #[test]
    fn a_flood_of_keys_read_once_stays_cold_and_only_a_key_still_read_stays_hot() {
        let (mut sketch, mut warm) = (Sketch::default(), 0);
        sketch.count(Fill(b"was hot"), 20);
        for key in 0..400_000_u32 {
            sketch.count(Fill(&key.to_le_bytes()), 1);
            warm += usize::from(sketch.heat(Fill(&key.to_le_bytes())) > 1);
            if key % 2000 == 0 {
                sketch.count(Fill(b"hot"), 1);
            }
        }
        assert!(warm < 8000, "{warm}");
        assert!(sketch.heat(Fill(b"hot")) > 16);
        assert!(sketch.heat(Fill(b"was hot")) <= 2);
    }
}
