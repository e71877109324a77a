//! Finds a resident member's score by its name.

use std::hash::BuildHasher;

use hashbrown::HashTable;

/// A table grows by moving all its entries, while searches wait. So a large index has many.
const MANY_TABLES: usize = 256;
const SPREAD_AT: usize = 8192;
const GATHER_BELOW: usize = SPREAD_AT / 4;

/// Names are stored in tiles only, so a look-up yields scores that the caller must confirm there.
#[derive(Debug, Default)]
pub(super) struct NameIndex {
    /// None, one or `MANY_TABLES`.
    tables: Vec<HashTable<Entry>>,
    len: usize,
    /// What the tables have allocated.
    table_bytes: usize,
    hasher: foldhash::fast::RandomState,
}

#[derive(Debug, PartialEq)]
struct Entry {
    hash: u64,
    score: f64,
}

impl NameIndex {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn bytes(&self) -> usize {
        self.table_bytes + self.tables.capacity() * size_of::<HashTable<Entry>>()
    }

    pub fn candidates(&self, name: &[u8]) -> impl Iterator<Item = f64> {
        let hash = self.hasher.hash_one(name);
        let table = self.tables.get(self.place_of(hash));
        (table.into_iter().flat_map(move |table| table.iter_hash(hash)))
            .filter(move |entry| entry.hash == hash)
            .map(|entry| entry.score)
    }

    pub fn insert(&mut self, name: &[u8], score: f64) {
        match self.tables.len() {
            0 => self.rearrange(1),
            1 if self.len >= SPREAD_AT => self.rearrange(MANY_TABLES),
            _ => {}
        }
        self.put(Entry { hash: self.hasher.hash_one(name), score });
        self.len += 1;
    }

    pub fn remove(&mut self, name: &[u8], score: f64) {
        let hash = self.hasher.hash_one(name);
        let place = self.place_of(hash);
        if let Some(table) = self.tables.get_mut(place)
            && let Ok(entry) = table.find_entry(hash, |entry| *entry == Entry { hash, score })
        {
            entry.remove();
            self.len -= 1;
        }
    }

    /// Gives memory back, but keeps enough room that the next loads do not undo it.
    pub fn shrink(&mut self) {
        if self.len == 0 || (self.len < GATHER_BELOW && self.tables.len() > 1) {
            self.rearrange(self.len.min(1));
        }
        for table in &mut self.tables {
            self.table_bytes -= table.allocation_size();
            table.shrink_to(table.len() + table.len() / 4, |entry| entry.hash);
            self.table_bytes += table.allocation_size();
        }
    }

    /// A table uses the lowest and the highest bits of a hash, so this uses neither.
    fn place_of(&self, hash: u64) -> usize {
        (hash >> 40) as usize & self.tables.len().saturating_sub(1)
    }

    fn put(&mut self, entry: Entry) {
        let place = self.place_of(entry.hash);
        let table = &mut self.tables[place];
        self.table_bytes -= table.allocation_size();
        table.insert_unique(entry.hash, entry, |entry| entry.hash);
        self.table_bytes += table.allocation_size();
    }

    fn rearrange(&mut self, tables: usize) {
        let empty = (0..tables).map(|_| HashTable::new()).collect();
        let old = std::mem::replace(&mut self.tables, empty);
        self.table_bytes = 0;
        old.into_iter().flatten().for_each(|entry| self.put(entry));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_index_grows_in_small_steps_and_shrinks_to_nothing() {
        let (mut index, ids) = (NameIndex::default(), 0..150_000_u32);
        for id in ids.clone() {
            let before = index.bytes();
            index.insert(&id.to_le_bytes(), id.into());
            assert!(index.bytes() < before + 256 * 1024, "at {id}");
        }
        for id in ids {
            assert!(index.candidates(&id.to_le_bytes()).eq([f64::from(id)]));
            index.remove(&id.to_le_bytes(), id.into());
            if index.len() % 1000 == 0 {
                index.shrink();
            }
        }
        assert_eq!((index.len(), index.bytes()), (0, 0));
    }
}
