//! The busiest of an unbounded number of things, in a table of fixed size.

use std::{borrow::Borrow, hash::Hash};

use foldhash::HashMap;

use crate::clock::Time;

/// A row that has faded to less than this is dropped.
const FAINTEST: f64 = 0.05;

/// Weights halve every `HALF_LIFE` seconds. When there are `ROWS` rows, the lighter half goes.
pub(super) struct Fading<K, V, const ROWS: usize, const HALF_LIFE: u32> {
    rows: HashMap<K, (f64, V)>,
    /// The time that the weights were gathered in, faded as they are.
    seconds: f64,
    faded_at: Time,
}

impl<K, V, const ROWS: usize, const HALF_LIFE: u32> Default for Fading<K, V, ROWS, HALF_LIFE> {
    fn default() -> Self {
        Self { rows: HashMap::default(), seconds: 0.0, faded_at: Time::now() }
    }
}

impl<K: Hash + Eq, V, const ROWS: usize, const HALF_LIFE: u32> Fading<K, V, ROWS, HALF_LIFE> {
    /// Adds `weight` to the key's row, which `make` starts if there is none, and updates that.
    pub fn add<Q>(
        &mut self,
        key: &Q,
        weight: f64,
        make: impl FnOnce() -> V,
        update: impl FnOnce(&mut V),
    ) where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        if let Some((total, value)) = self.rows.get_mut(key) {
            *total += weight;
            return update(value);
        }
        if self.rows.len() >= ROWS {
            let mut rows: Vec<_> = self.rows.drain().collect();
            rows.select_nth_unstable_by(ROWS / 2, |(_, a), (_, b)| b.0.total_cmp(&a.0));
            self.rows.extend(rows.into_iter().take(ROWS / 2));
        }
        let mut value = make();
        update(&mut value);
        self.rows.insert(key.to_owned(), (weight, value));
    }

    /// `fade` gets each row with the factor to apply to its own counts.
    pub fn fade(&mut self, now: Time, mut fade: impl FnMut(&mut V, f64)) {
        let passed = now.since(std::mem::replace(&mut self.faded_at, now)).as_secs_f64();
        let factor = 0.5f64.powf(passed / f64::from(HALF_LIFE));
        self.seconds = (self.seconds + passed) * factor;
        self.rows.retain(|_, (weight, value)| {
            *weight *= factor;
            fade(value, factor);
            *weight >= FAINTEST
        });
    }

    pub fn retain(&mut self, keep: impl Fn(&K) -> bool) {
        self.rows.retain(|key, _| keep(key));
    }

    /// The rows with their weights per second, busiest first.
    pub fn ranked(&self, now: Time) -> Vec<(&K, f64, &V)> {
        let seconds = (self.seconds + now.since(self.faded_at).as_secs_f64()).max(1.0);
        let mut rows: Vec<_> =
            self.rows.iter().map(|(key, (weight, value))| (key, weight / seconds, value)).collect();
        rows.sort_unstable_by(|a, b| b.1.total_cmp(&a.1));
        rows
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_hot_row_keeps_its_rate_among_endless_cold_ones_and_fades_when_it_stops() {
        let mut table = Fading::<u32, (), 64, 5>::default();
        let (mut now, mut cold) = (table.faded_at, 1..);
        for second in 0..120 {
            for key in cold.by_ref().take(if second < 20 { 1000 } else { 0 }) {
                table.add(&if key % 10 == 0 { 0 } else { key }, 2.0, || (), |()| {});
                assert!(table.rows.len() <= 64);
            }
            now = now + Duration::from_secs(1);
            table.fade(now, |(), _| {});
            if second == 19 {
                let (key, rate, ()) = table.ranked(now)[0];
                assert_eq!((*key, rate.round()), (0, 200.0));
            }
        }
        assert!(table.rows.is_empty());
    }
}
