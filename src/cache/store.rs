//! One partition's entries: a table for hits, and a clock for eviction.

use std::{collections::VecDeque, hint::black_box, sync::Arc};

use dashmap::DashMap;
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::{
    Body, Budget, KeyHash, METRICS, Occupant, Partition, Saving, Slot,
    entry::Entry,
    payoff::UsualPayoff,
    place::{Place, SHARDS},
    slot::Prehashed,
};
use crate::clock::Time;

/// When everything is hot the hand gives up after this many entries and takes the next.
const MAX_PASSED_OVER: usize = 128;
/// The tables are measured again after this many new entries.
const MEASURE_EVERY: usize = 64;

/// The most slots that [`Store::get_run`] takes.
pub const BATCH: usize = 32;

/// What a flush took out. Freeing a full L1 at once would hold up every client.
pub struct Garbage(Box<dyn Iterator<Item = ()> + Send>);

impl Garbage {
    /// Frees a few entries, and tells whether more may be left.
    pub fn free_some(&mut self) -> bool {
        const STEP: usize = 128;
        self.0.by_ref().take(STEP).count() == STEP
    }
}

/// The keys that a sweep found in use, and whether it reached the end.
#[derive(Debug, Default)]
pub struct Sweep {
    pub hot_keys: Vec<(u32, Box<[u8]>)>,
    pub finished: bool,
}

/// Hits take only a shard's read lock. Every change also holds `clock`, which is taken first.
/// No guard of the map leaves this file.
pub(super) struct Store {
    entries: DashMap<Entry, (), Prehashed>,
    clock: Mutex<Clock>,
    budget: Arc<Budget>,
}

#[derive(Default)]
struct Clock {
    /// Each entry once; the hand is at the front.
    ring: VecDeque<Place>,
    swept: usize,
    added: usize,
    table_bytes: usize,
    held: Held,
    usual_payoff: UsualPayoff,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Held {
    bytes: usize,
    keys: usize,
}

impl Held {
    fn by(entry: &Entry) -> Self {
        Self { bytes: entry.bytes(), keys: usize::from(!entry.is_empty()) }
    }
}

impl Store {
    pub fn new(budget: Arc<Budget>) -> Arc<Self> {
        let entries = DashMap::with_hasher_and_shard_amount(Prehashed::default(), SHARDS);
        let store = Arc::new(Self { entries, clock: Mutex::default(), budget });
        store.budget.admit(Arc::<Self>::downgrade(&store));
        store
    }

    #[inline]
    pub fn get<T>(
        &self,
        slot: &Slot<'_>,
        now: Time,
        saving: Saving,
        read: impl FnOnce(Body<'_>, Time) -> T,
    ) -> Option<T> {
        let entry = self.entries.get(&Place::from(slot.hash))?;
        entry.key().get(slot, now, saving).map(|(body, expires)| read(body, expires))
    }

    pub fn peek<T>(
        &self,
        slot: &Slot<'_>,
        now: Time,
        read: impl FnOnce(Body<'_>) -> T,
    ) -> Option<T> {
        let entry = self.entries.get(&Place::from(slot.hash))?;
        entry.key().peek(slot, now).map(|(body, _)| read(body))
    }

    /// Lends `read` the `wanted` replies in order, until one is missing or it says to stop.
    /// Gives how many it was lent.
    ///
    /// A look-up waits for memory three times over. Each stage is done for all slots before the
    /// next, and all locking first, so that the processor overlaps those waits.
    #[inline]
    pub fn get_run(
        wanted: &[(&Partition, Slot<'_>)],
        now: Time,
        saving: Saving,
        mut read: impl FnMut(Body<'_>) -> bool,
    ) -> usize {
        // Holding several cannot deadlock: a writer holds only one, and never bars readers by waiting.
        let mut shards = SmallVec::<[_; BATCH]>::new();
        shards.extend(wanted.iter().map(|(l1, slot)| {
            let place = Place::from(slot.hash);
            (place, l1.store.entries.shards()[place.shard()].read())
        }));
        let mut entries = [None; BATCH];
        for (entry, (place, shard)) in entries.iter_mut().zip(&shards) {
            *entry = shard
                .get(place.table_hash(), |(entry, _)| entry.place == *place)
                .map(|(entry, _)| entry);
        }
        black_box(
            entries[..wanted.len()].iter().flatten().fold(0, |sum, entry| sum ^ entry.touch()),
        );
        for (lent, (entry, (_, slot))) in entries.iter().zip(wanted).enumerate() {
            match entry.and_then(|entry| entry.get(slot, now, saving)) {
                Some((body, _)) if read(body) => {}
                found => return lent + usize::from(found.is_some()),
            }
        }
        wanted.len()
    }

    pub fn is_resting(&self, hash: KeyHash) -> bool {
        self.edit(hash.into(), Entry::is_resting).unwrap_or(false)
    }

    pub fn take_due(&self, hash: KeyHash, now: Time) -> bool {
        self.edit(hash.into(), |entry| entry.take_due(now)).unwrap_or(false)
    }

    pub fn is_empty(&self) -> bool {
        self.clock.lock().held.keys == 0
    }

    pub fn invalidate(&self, hash: KeyHash) {
        let mut clock = self.clock.lock();
        if clock.held.keys > 0
            && let Some(Some(payoff)) = self.change(&mut clock, hash.into(), Entry::invalidate)
        {
            clock.usual_payoff.note(payoff);
        }
    }

    /// Changes the key's entry, making one if there is none.
    pub fn update(&self, hash: KeyHash, change: impl FnOnce(&mut Entry)) {
        let (mut clock, place) = (self.clock.lock(), Place::from(hash));
        if !self.entries.contains_key(&place) {
            self.entries.insert(Entry::new(place, clock.usual_payoff.get()), ());
            clock.ring.push_back(place);
            clock.added += 1;
            if clock.added % MEASURE_EVERY == 1 {
                self.measure_tables(&mut clock);
            }
        }
        self.change(&mut clock, place, change);
    }

    pub fn clear(&self) -> Garbage {
        let mut clock = self.clock.lock();
        let shards = self.entries.shards().iter();
        let tables: Vec<_> = shards.map(|shard| std::mem::take(&mut *shard.write())).collect();
        let held = clock.held;
        self.book(&mut clock, held, Held::default());
        *clock = Clock::default();
        Garbage(Box::new(tables.into_iter().flatten().map(drop)))
    }

    pub fn swap(&self, other: &Self) {
        let (mut clock, mut other_clock) = (self.clock.lock(), other.clock.lock());
        for (shard, other_shard) in self.entries.shards().iter().zip(other.entries.shards()) {
            // One lock at a time, since a reader may hold several.
            let table = std::mem::take(&mut *shard.write());
            let other_table = std::mem::replace(&mut *other_shard.write(), table);
            *shard.write() = other_table;
        }
        std::mem::swap(&mut *clock, &mut *other_clock);
    }

    /// Looks at the next `count` entries, and drops what has expired.
    pub fn sweep(&self, count: usize, now: Time) -> Sweep {
        let mut clock = self.clock.lock();
        let mut sweep = Sweep::default();
        for _ in 0..count {
            let Some(&place) = clock.ring.get(clock.swept) else {
                clock.swept = 0;
                sweep.finished = true;
                break;
            };
            let stays = self.change(&mut clock, place, |entry| {
                let used = entry.sweep(now);
                let hot = entry.name().filter(|_| used);
                sweep.hot_keys.extend(hot.map(|(db, key)| (db, key.into())));
                used || !entry.is_empty()
            });
            if stays == Some(true) {
                clock.swept += 1;
            } else {
                self.entries.remove(&place);
                let swept = clock.swept;
                clock.ring.swap_remove_back(swept);
            }
        }
        sweep
    }

    /// For what leaves the entry's replies as they are.
    fn edit<T>(&self, place: Place, edit: impl FnOnce(&mut Entry) -> T) -> Option<T> {
        let mut shard = self.entries.shards()[place.shard()].write();
        let (entry, _) = shard.get_mut(place.table_hash(), |(entry, _)| entry.place == place)?;
        Some(edit(entry))
    }

    fn change<T>(
        &self,
        clock: &mut Clock,
        place: Place,
        change: impl FnOnce(&mut Entry) -> T,
    ) -> Option<T> {
        let (before, result, after) =
            self.edit(place, |entry| (Held::by(entry), change(entry), Held::by(entry)))?;
        self.book(clock, before, after);
        Some(result)
    }

    fn book(&self, clock: &mut Clock, before: Held, after: Held) {
        if before == after {
            return;
        }
        clock.held.bytes = clock.held.bytes - before.bytes + after.bytes;
        clock.held.keys = clock.held.keys - before.keys + after.keys;
        self.budget.resize(before.bytes, after.bytes);
        METRICS.l1_keys.increment(after.keys as f64 - before.keys as f64);
    }

    /// Charges the budget for the tables as they are allocated, empty places included.
    fn measure_tables(&self, clock: &mut Clock) {
        let places: usize = self.entries.shards().iter().map(|shard| shard.read().buckets()).sum();
        let bytes = places * (size_of::<Entry>() + 1) + clock.ring.capacity() * size_of::<Place>();
        let before = std::mem::replace(&mut clock.table_bytes, bytes);
        self.book(clock, Held { bytes: before, keys: 0 }, Held { bytes, keys: 0 });
    }
}

impl Occupant for Store {
    fn bytes(&self) -> usize {
        self.clock.lock().held.bytes
    }

    fn evict(&self, bytes: usize) {
        let mut clock = self.clock.lock();
        let target = clock.held.bytes.saturating_sub(bytes);
        let mut passed_over = 0;
        while clock.held.bytes > target {
            let Some(place) = clock.ring.pop_front() else {
                self.entries.shrink_to_fit();
                clock.ring.shrink_to_fit();
                return self.measure_tables(&mut clock);
            };
            clock.swept = clock.swept.saturating_sub(1);
            if passed_over < MAX_PASSED_OVER && self.edit(place, Entry::spend_life) == Some(true) {
                passed_over += 1;
                clock.ring.push_back(place);
            } else if let Some((entry, ())) = self.entries.remove(&place) {
                passed_over = 0;
                let evicted = Held::by(&entry);
                METRICS.evictions.increment(evicted.keys as u64);
                self.book(&mut clock, evicted, Held::default());
            }
        }
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.clear();
    }
}
