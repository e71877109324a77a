//! Counts which of a rule's keys are read most, in bounded memory.

use std::{cmp::Reverse, time::Duration};

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::Mutex;

use crate::{cache::KeyHash, clock::Time};

const HALF_LIFE: Duration = Duration::from_secs(60);
const MIN_CAPACITY: usize = 1024;
const MAX_KEY: usize = 1024;
/// A key read once is not popular, whatever its rank.
const MIN_READS: u64 = 2;

pub struct Popularity {
    top: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    keys: HashMap<(u32, KeyHash), Counted>,
    halved_at: Time,
}

struct Counted {
    key: Bytes,
    reads: u64,
    next_look: Time,
}

impl Popularity {
    pub fn new(top: usize) -> Self {
        Self { top, state: Mutex::default() }
    }

    pub fn note(&self, db: u32, key: &[u8], reads: u64) {
        if self.top == 0 || key.len() > MAX_KEY {
            return;
        }
        let keys = &mut self.state.lock().keys;
        if keys.len() >= (self.top * 8).max(MIN_CAPACITY) {
            let mut ranked: Vec<_> = keys.drain().collect();
            let half = ranked.len() / 2;
            ranked.select_nth_unstable_by_key(half, |(_, counted)| Reverse(counted.reads));
            keys.extend(ranked.into_iter().take(half));
        }
        let new =
            || Counted { key: Bytes::copy_from_slice(key), reads: 0, next_look: Time::default() };
        keys.entry((db, KeyHash::of(key))).or_insert_with(new).reads += reads;
    }

    /// The most read keys that have not been handed out within their `pause`, the hottest first.
    pub fn take_due(&self, now: Time, pause: impl Fn(&[u8]) -> Duration) -> Vec<(u32, Bytes)> {
        let mut state = self.state.lock();
        if now.since(state.halved_at) >= HALF_LIFE {
            state.halved_at = now;
            state.keys.values_mut().for_each(|counted| counted.reads /= 2);
            state.keys.retain(|_, counted| counted.reads > 0);
        }
        let mut ranked: Vec<_> =
            state.keys.iter_mut().filter(|(_, counted)| counted.reads >= MIN_READS).collect();
        ranked.sort_unstable_by_key(|(_, counted)| Reverse(counted.reads));
        let due = ranked.into_iter().take(self.top).filter(|(_, counted)| now >= counted.next_look);
        let take = |((db, _), counted): (&(u32, KeyHash), &mut Counted)| {
            counted.next_look = now + pause(&counted.key);
            (*db, counted.key.clone())
        };
        due.map(take).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn due(popularity: &Popularity, now: u64) -> Vec<Bytes> {
        popularity
            .take_due(Time(now), |_| Duration::from_secs(1))
            .into_iter()
            .map(|(_, key)| key)
            .collect()
    }

    #[test]
    fn the_most_read_keys_outlast_a_scan_and_are_handed_out_once_in_a_pause() {
        let popularity = Popularity::new(2);
        [("third", 5), ("first", 90), ("second", 40)]
            .iter()
            .for_each(|(key, reads)| popularity.note(0, key.as_bytes(), *reads));
        (0..50_000).for_each(|cold: u32| popularity.note(0, &cold.to_be_bytes(), 1));
        assert!(popularity.state.lock().keys.len() <= MIN_CAPACITY);
        assert_eq!(due(&popularity, 0), ["first", "second"]);
        assert!(due(&popularity, 999).is_empty());
    }

    #[test]
    fn a_key_that_is_no_longer_read_is_forgotten() {
        let popularity = Popularity::new(1);
        popularity.note(0, b"k", 4);
        assert_eq!([60_000, 120_000].map(|now| due(&popularity, now).len()), [1, 0]);
    }
}
