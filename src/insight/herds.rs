//! Finds stampedes: many reads find one key missing, and about as many writes then store it.
//!
//! Reading and rewriting a session has no misses. A key that is polled until it exists is stored
//! once, or else goes on being stored for longer than it was missed.

use std::time::Duration;

use foldhash::HashMap;

use crate::{cache::KeyHash, clock::Time};

const MOST_KEYS: usize = 2048;
/// Sampled misses and stores that make a herd. Fewer could be chance.
const SMALLEST_HERD: u32 = 3;
/// The longest that an app is expected to take to recompute a value.
const LONGEST_RECOMPUTE: Duration = Duration::from_secs(30);
/// How much recomputes may differ in length.
const SLACK: Duration = Duration::from_secs(1);
/// A miss this soon after the first store was on its way already. A later one starts a new herd.
const LATE_MISS: Duration = Duration::from_millis(250);

/// `T` says whose keys they are.
pub(super) struct Herds<T> {
    forming: HashMap<KeyHash, Herd<T>>,
    ended: Vec<Stampede<T>>,
}

pub(super) struct Stampede<T> {
    pub of: T,
    /// Recomputes that were seen, beyond the one that was needed.
    pub wasted: u32,
    /// An estimate of all its recomputes.
    pub size: f64,
}

struct Herd<T> {
    misses: Run,
    stores: Option<(Run, T)>,
}

#[derive(Clone, Copy)]
struct Run {
    count: u32,
    weight: f64,
    first: Time,
    last: Time,
}

impl Run {
    fn starting(now: Time) -> Self {
        Self { count: 0, weight: 0.0, first: now, last: now }
    }

    fn add(&mut self, weight: f64, now: Time) {
        (self.count, self.weight, self.last) = (self.count + 1, self.weight + weight, now);
    }

    fn span(&self) -> Duration {
        self.last.since(self.first)
    }
}

impl<T> Herd<T> {
    fn is_over(&self, now: Time) -> bool {
        match &self.stores {
            Some((stores, _)) => now >= stores.first + self.misses.span() + 2 * SLACK,
            None => now.since(self.misses.last) >= LONGEST_RECOMPUTE,
        }
    }

    fn verdict(self) -> Option<Stampede<T>> {
        let (misses, (stores, of)) = (self.misses, self.stores?);
        let count = misses.count.min(stores.count);
        let stores_answer_misses =
            stores.count <= 2 * misses.count && stores.span() <= misses.span() + SLACK;
        (count >= SMALLEST_HERD && stores_answer_misses).then(|| Stampede {
            of,
            wasted: count - 1,
            size: misses.weight.min(stores.weight),
        })
    }
}

impl<T> Default for Herds<T> {
    fn default() -> Self {
        Self { forming: HashMap::default(), ended: Vec::new() }
    }
}

impl<T> Herds<T> {
    pub fn miss(&mut self, key: KeyHash, weight: f64, now: Time) {
        let is_new = |herd: &Herd<T>| {
            herd.stores.as_ref().is_some_and(|(run, _)| now > run.first + LATE_MISS)
        };
        if self.forming.get(&key).is_some_and(is_new) {
            self.ended.extend(self.forming.remove(&key).and_then(Herd::verdict));
        }
        if self.forming.len() >= MOST_KEYS {
            self.forming.retain(|_, herd| herd.misses.count > 1 && fastrand::u8(..8) > 0);
        }
        let empty = || Herd { misses: Run::starting(now), stores: None };
        self.forming.entry(key).or_insert_with(empty).misses.add(weight, now);
    }

    pub fn store(&mut self, key: KeyHash, weight: f64, now: Time, of: impl FnOnce() -> T) {
        if let Some(herd) = self.forming.get_mut(&key) {
            herd.stores.get_or_insert_with(|| (Run::starting(now), of())).0.add(weight, now);
        }
    }

    pub fn take_stampedes(&mut self, now: Time) -> Vec<Stampede<T>> {
        let over = self.forming.extract_if(|_, herd| herd.is_over(now));
        self.ended.extend(over.filter_map(|(_, herd)| herd.verdict()));
        std::mem::take(&mut self.ended)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One step every 100 ms: a miss, a store, or nothing.
    fn wasted(steps: &str) -> Vec<u32> {
        let (mut herds, key) = (Herds::default(), KeyHash::of(b"key"));
        for (step, now) in steps.chars().zip((0..).step_by(100).map(Time)) {
            match step {
                'm' => herds.miss(key, 1.0, now),
                's' => herds.store(key, 1.0, now, || ()),
                _ => {}
            }
        }
        herds.take_stampedes(Time(100_000)).iter().map(|one| one.wasted).collect()
    }

    #[test]
    fn misses_that_each_lead_to_a_store_are_a_stampede() {
        assert_eq!(wasted("mmmmm..sssss"), [4]);
        assert_eq!(wasted("mmmsmsss...mmm.sss"), [3, 2]);
    }

    #[test]
    fn sessions_polls_and_progress_reports_are_not() {
        for steps in
            ["msssssss", "mmmmmmmms", "ms..ms..ms..ms", "mmm.s.......s.......s", "mmmsssssssss"]
        {
            assert!(wasted(steps).is_empty(), "{steps}");
        }
    }
}
