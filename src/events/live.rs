//! The keys of one rule that may exist, by where they search. It opens no sockets.
//!
//! A key is noted whenever it is written, and taken out when an event is about to delete it. So an
//! event costs as much as there are keys near it, and not as much as there are cells.

use bytes::Bytes;
use foldhash::{HashMap, HashSet};

use super::Coverage;
use crate::{config::Searches, geo::Position};

/// In words, of which each takes up to 40 bytes with its share of a table.
const MAX_SIZE: usize = 1 << 20;
/// What a name costs beside its bytes, in words.
const NAME_SIZE: usize = 4;
const WORD: u32 = u64::BITS;

/// A bit for each cell, by row and by the word's place in it.
type Cells = HashMap<(u32, u32), u64>;

pub struct LiveKeys {
    coverage: Coverage,
    max_combinations: usize,
    by_combination: HashMap<Bytes, Cells>,
    /// Keys that no position leads to. They must not be cached, so any event deletes them.
    strays: HashSet<Bytes>,
    size: usize,
    has_overflowed: bool,
}

fn size_of_name(name: &[u8]) -> usize {
    NAME_SIZE + name.len() / 40
}

impl LiveKeys {
    pub fn new(searches: &Searches) -> Self {
        Self {
            coverage: Coverage::new(searches),
            max_combinations: searches.max_combinations,
            by_combination: HashMap::default(),
            strays: HashSet::default(),
            size: 0,
            has_overflowed: false,
        }
    }

    /// Whether some key has been left out for want of room.
    pub fn has_overflowed(&self) -> bool {
        self.has_overflowed
    }

    /// `may_evict` tells whether the key is the rule's to delete wherever it searches.
    pub fn note(&mut self, key: &[u8], may_evict: impl FnOnce() -> bool) {
        if self.size >= MAX_SIZE {
            self.has_overflowed = true;
            // Events can still find the key, by naming every cell of its combination.
            if !self.has_too_many_combinations()
                && let Some(combination) = self.coverage.combination_of(key)
            {
                self.cells_of(combination);
            }
            return;
        }
        let Some((combination, row, column)) = self.coverage.cell_of(key) else {
            if may_evict() && self.strays.insert(Bytes::copy_from_slice(key)) {
                self.size += size_of_name(key);
            }
            return;
        };
        let word = self.cells_of(combination).entry((row, column / WORD)).or_default();
        let is_new = *word == 0;
        *word |= 1 << (column % WORD);
        self.size += usize::from(is_new);
    }

    fn cells_of(&mut self, combination: Bytes) -> &mut Cells {
        self.by_combination.entry(combination).or_insert_with_key(|combination| {
            self.size += size_of_name(combination);
            Cells::default()
        })
    }

    pub fn combinations(&self) -> impl Iterator<Item = &Bytes> {
        self.by_combination.keys()
    }

    /// Callers choose the combinations, and each one slows every event down.
    pub fn has_too_many_combinations(&self) -> bool {
        self.by_combination.len() > 2 * self.max_combinations
    }

    /// Takes out every key of the combinations beyond the cap, where those `in_use` come first.
    pub fn take_surplus(&mut self, in_use: &[Bytes]) -> Vec<Bytes> {
        let others = self.combinations().filter(|combination| !in_use.contains(combination));
        let surplus: Vec<_> = others.skip(self.max_combinations).cloned().collect();
        let mut keys = Vec::new();
        for combination in surplus {
            let cells = self.by_combination.remove(&combination).unwrap_or_default();
            self.size -= size_of_name(&combination) + cells.len();
            let cells = cells.into_iter().flat_map(|(place, word)| cells_in(place, word));
            keys.extend(self.coverage.names(&combination, cells));
        }
        keys
    }

    /// Takes out the keys whose search could include one of `positions`, and the strays.
    pub fn take(&mut self, positions: &[Position]) -> Vec<Bytes> {
        let mut keys: Vec<_> = std::mem::take(&mut self.strays).into_iter().collect();
        self.size -= keys.iter().map(|key| size_of_name(key)).sum::<usize>();
        self.by_combination.retain(|combination, cells| {
            let (mut found, before) = (Vec::new(), cells.len());
            for (row, start, end) in self.coverage.runs(combination, positions) {
                for place in start / WORD..end.div_ceil(WORD) {
                    let Some(word) = cells.get_mut(&(row, place)) else { continue };
                    let taken = *word & from_column(start, place) & !from_column(end, place);
                    *word &= !taken;
                    if *word == 0 {
                        cells.remove(&(row, place));
                    }
                    found.extend(cells_in((row, place), taken));
                }
            }
            keys.extend(self.coverage.names(combination, found.into_iter()));
            self.size -= before - cells.len();
            // Keys that were left out may have this combination.
            let is_unused = cells.is_empty() && !self.has_overflowed;
            if is_unused {
                self.size -= size_of_name(combination);
            } else if cells.len() < cells.capacity() / 4 {
                cells.shrink_to_fit();
            }
            !is_unused
        });
        keys
    }
}

/// The bits of the word at `place` that stand for `column` and those after it.
fn from_column(column: u32, place: u32) -> u64 {
    u64::MAX.checked_shl(column.saturating_sub(place * WORD)).unwrap_or(0)
}

fn cells_in((row, place): (u32, u32), word: u64) -> impl Iterator<Item = (u32, u32)> + Send {
    let rests = std::iter::successors(Some(word), |rest| Some(rest & rest.wrapping_sub(1)));
    rests.take_while(|rest| *rest != 0).map(move |rest| (row, place * WORD + rest.trailing_zeros()))
}
