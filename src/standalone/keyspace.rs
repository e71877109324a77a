//! The keys, their expiry and the memory that they take. Every change passes through here.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use super::{
    observers::Observers,
    reply::{Done, Error, OOM, error},
    value::{Type, Value},
};

/// What a key costs beyond its name and value: its slot, spare slots and its place in `expiries`.
const KEY: usize = 192;
const WRONG_TYPE: Error =
    error("WRONGTYPE Operation against a key holding the wrong kind of value");

#[derive(Clone)]
pub(super) struct Entry {
    pub value: Value,
    /// The last Unix millisecond of its life.
    pub expires: Option<i64>,
}

impl Entry {
    pub fn bytes(&self, key: &[u8]) -> usize {
        KEY + key.len() + self.value.bytes()
    }
}

#[derive(Default)]
pub(super) struct Keyspace {
    dbs: [HashMap<Arc<[u8]>, Entry>; 16],
    expiries: BTreeSet<(i64, usize, Arc<[u8]>)>,
    used: usize,
    pub budget: usize,
    pub observers: Observers,
    /// The db and the Unix millisecond of the running command.
    pub db: usize,
    pub now: i64,
}

impl Keyspace {
    pub fn used(&self) -> usize {
        self.used
    }

    /// Fails unless so many more bytes fit.
    pub fn has_room(&self, bytes: usize) -> Done {
        if self.used.saturating_add(bytes) > self.budget { Err(OOM) } else { Ok(()) }
    }

    /// How many keys each db has, and how many of them expire.
    pub fn sizes(&self) -> [(usize, usize); 16] {
        let mut sizes = self.dbs.each_ref().map(|keys| (keys.len(), 0));
        self.expiries.iter().for_each(|(_, db, _)| sizes[*db].1 += 1);
        sizes
    }

    pub fn len(&self) -> usize {
        self.dbs[self.db].len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &Entry)> {
        let entries = self.dbs[self.db].iter().map(|(key, entry)| (&**key, entry));
        entries.filter(|(_, entry)| self.is_live(entry))
    }

    pub fn entry(&self, key: &[u8]) -> Option<&Entry> {
        self.dbs[self.db].get(key).filter(|entry| self.is_live(entry))
    }

    pub fn get<T: Type>(&self, key: &[u8]) -> Result<Option<&T>, Error> {
        self.entry(key).map(|entry| T::of(&entry.value).ok_or(WRONG_TYPE)).transpose()
    }

    /// Changes a value, which starts empty if there is none and is removed if it ends so.
    pub fn edit<T: Type, R>(
        &mut self,
        key: &[u8],
        change: impl FnOnce(&mut T) -> R,
    ) -> Result<R, Error> {
        if self.entry(key).is_none() {
            self.put(key, Entry { value: T::default().into_value(), expires: None });
        }
        let value = &mut self.dbs[self.db].get_mut(key).ok_or(WRONG_TYPE)?.value;
        let before = value.bytes();
        let result = change(T::of_mut(value).ok_or(WRONG_TYPE)?);
        self.used = self.used + value.bytes() - before;
        if value.is_gone() {
            self.remove(key);
        }
        self.observers.changed(self.db, key);
        Ok(result)
    }

    /// Replaces whatever is there. An entry that has already expired only deletes it.
    pub fn put(&mut self, key: &[u8], entry: Entry) {
        self.remove(key);
        if !self.is_live(&entry) {
            return;
        }
        self.observers.changed(self.db, key);
        self.used += entry.bytes(key);
        let key = Arc::<[u8]>::from(key);
        self.expiries.extend(entry.expires.map(|at| (at, self.db, Arc::clone(&key))));
        self.dbs[self.db].insert(key, entry);
    }

    pub fn remove(&mut self, key: &[u8]) -> Option<Entry> {
        self.remove_from(self.db, key).filter(|entry| self.is_live(entry))
    }

    /// A time that is not in the future deletes the key.
    pub fn set_expiry(&mut self, key: &[u8], expires: Option<i64>) {
        if let Some(entry) = self.remove(key).filter(|_| expires.is_none_or(|at| at > self.now)) {
            self.put(key, Entry { expires, ..entry });
        }
    }

    /// Removes the key if its time has passed, so that its observers hear of it.
    pub fn reap(&mut self, db: usize, key: &[u8]) {
        if self.dbs[db].get(key).is_some_and(|entry| !self.is_live(entry)) {
            self.remove_from(db, key);
        }
    }

    /// Removes the key that expired first, if there is one.
    pub fn reap_oldest(&mut self) -> bool {
        let oldest = self.expiries.first().filter(|(at, ..)| *at < self.now).cloned();
        oldest.is_some_and(|(_, db, key)| self.remove_from(db, &key).is_some())
    }

    pub fn flush(&mut self, is_flushed: impl Fn(usize) -> bool) {
        self.observers.flush(|db, key| is_flushed(db) && self.dbs[db].contains_key(key));
        self.expiries.retain(|(_, db, _)| !is_flushed(*db));
        for (_, keys) in self.dbs.iter_mut().enumerate().filter(|(db, _)| is_flushed(*db)) {
            let entries = std::mem::take(keys).into_iter();
            self.used -= entries.map(|(key, entry)| entry.bytes(&key)).sum::<usize>();
        }
    }

    fn is_live(&self, entry: &Entry) -> bool {
        entry.expires.is_none_or(|at| at >= self.now)
    }

    fn remove_from(&mut self, db: usize, key: &[u8]) -> Option<Entry> {
        let (key, entry) = self.dbs[db].remove_entry(key)?;
        self.observers.changed(db, &key);
        self.used -= entry.bytes(&key);
        if let Some(at) = entry.expires {
            self.expiries.remove(&(at, db, key));
        }
        Some(entry)
    }
}
