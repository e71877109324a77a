//! Finds a resident member's score by its name.

use std::hash::BuildHasher;

use hashbrown::HashTable;

/// Names are stored in tiles only, so a look-up yields scores that the caller must confirm there.
#[derive(Debug, Default)]
pub(super) struct NameIndex {
    entries: HashTable<Entry>,
    hasher: foldhash::fast::RandomState,
}

#[derive(Debug, PartialEq)]
struct Entry {
    hash: u64,
    score: f64,
}

impl NameIndex {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn bytes(&self) -> usize {
        self.entries.allocation_size()
    }

    pub fn candidates(&self, name: &[u8]) -> impl Iterator<Item = f64> {
        let hash = self.hasher.hash_one(name);
        self.entries
            .iter_hash(hash)
            .filter(move |entry| entry.hash == hash)
            .map(|entry| entry.score)
    }

    pub fn insert(&mut self, name: &[u8], score: f64) {
        let hash = self.hasher.hash_one(name);
        self.entries.insert_unique(hash, Entry { hash, score }, |entry| entry.hash);
    }

    pub fn remove(&mut self, name: &[u8], score: f64) {
        let hash = self.hasher.hash_one(name);
        if let Ok(entry) = self.entries.find_entry(hash, |entry| *entry == Entry { hash, score }) {
            entry.remove();
        }
    }

    /// Gives memory back, but keeps enough room that the next loads do not undo it.
    pub fn shrink(&mut self) {
        self.entries.shrink_to(self.len() + self.len() / 4, |entry| entry.hash);
    }
}
