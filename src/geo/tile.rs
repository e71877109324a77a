//! All the members of one cell, in the server's order.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::Millis;
use super::cell::{Cell, MAX_STEP};
use super::dialect::Dialect;
use super::sphere::{Position, UnitVector};

/// A cell with a longer name in it is left to the server.
pub(super) const MAX_NAME: usize = 1024;

/// Room for two printed coordinates.
const MAX_COORDINATES: usize = 48;

/// Above this heat only a sample of searches is counted, so that few write to the tile's cache line.
const SAMPLED_FROM: u32 = 1024;
const ONE_IN: u32 = 256;

/// A cell that has more members is loaded by quarters. A finest cell has no quarters.
pub(super) fn capacity(cell: Cell) -> usize {
    if cell.step == MAX_STEP { 1024 } else { 128 }
}

/// A tile may grow to this size, so that one near its capacity can be patched and renewed.
pub(super) fn max_len(cell: Cell) -> usize {
    2 * capacity(cell)
}

#[derive(Debug)]
pub(super) struct Tile {
    pub cell: Cell,
    pub deadline: Millis,
    heat: AtomicU32,
    /// Apart from `members`, because a search scans these and reads few of those.
    vectors: Vec<UnitVector>,
    members: Vec<Member>,
    /// Each member's name, longitude and latitude, as replies print them.
    text: Vec<u8>,
    /// Bytes of `text` that removed members left behind.
    garbage: usize,
}

#[derive(Clone, Copy, Debug)]
struct Member {
    score: f64,
    offset: u32,
    name_len: u16,
    lon_len: u8,
    lat_len: u8,
}

impl Member {
    fn text(self) -> Range<usize> {
        let len =
            usize::from(self.name_len) + usize::from(self.lon_len) + usize::from(self.lat_len);
        self.offset as usize..self.offset as usize + len
    }

    fn name(self, text: &[u8]) -> &[u8] {
        &text[self.offset as usize..][..self.name_len.into()]
    }
}

impl Tile {
    /// `members` are distinct, in order, and within `cell`.
    pub fn new(
        cell: Cell,
        members: &[(&[u8], f64)],
        dialect: Dialect,
        deadline: Millis,
        heat: u32,
    ) -> Self {
        let text_len = members.iter().map(|(name, _)| name.len() + MAX_COORDINATES).sum();
        let mut tile = Self {
            cell,
            deadline,
            heat: heat.into(),
            vectors: Vec::with_capacity(members.len()),
            members: Vec::with_capacity(members.len()),
            text: Vec::with_capacity(text_len),
            garbage: 0,
        };
        for (at, &(name, score)) in members.iter().enumerate() {
            tile.insert(at, name, score, dialect);
        }
        tile.text.shrink_to_fit();
        tile
    }

    pub fn len(&self) -> usize {
        self.members.len()
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>()
            + self.vectors.capacity() * size_of::<UnitVector>()
            + self.members.capacity() * size_of::<Member>()
            + self.text.capacity()
    }

    pub fn is_fresh(&self, now: Millis) -> bool {
        now < self.deadline
    }

    pub fn heat(&self) -> u32 {
        self.heat.load(Relaxed)
    }

    /// Racing searches may count as one, which is cheaper than a locked increment.
    pub fn warm(&self) {
        let heat = self.heat();
        if heat < SAMPLED_FROM {
            self.heat.store(heat + 1, Relaxed);
        } else if fastrand::u32(..ONE_IN) == 0 {
            self.heat.store(heat.saturating_add(ONE_IN), Relaxed);
        }
    }

    pub fn vectors(&self) -> &[UnitVector] {
        &self.vectors
    }

    pub fn score(&self, at: usize) -> f64 {
        self.members[at].score
    }

    pub fn position(&self, at: usize) -> Position {
        Cell::of_bits(self.score(at) as i64 as u64).centre()
    }

    /// Reads a byte at each end of the member's text, to have its cache lines on their way.
    #[inline]
    pub fn touch(&self, at: usize) -> u8 {
        let text = self.members[at].text();
        self.text[text.start] ^ self.text[text.end - 1]
    }

    pub fn name(&self, at: usize) -> &[u8] {
        self.members[at].name(&self.text)
    }

    pub fn coordinates(&self, at: usize) -> [&[u8]; 2] {
        let member = self.members[at];
        self.text[member.text()][member.name_len.into()..].split_at(member.lon_len.into()).into()
    }

    pub fn members(&self, range: Range<usize>) -> impl Iterator<Item = (&[u8], f64)> {
        range.map(|at| (self.name(at), self.score(at)))
    }

    /// Where the members of `cell`, which overlaps this tile, are.
    pub fn range_of(&self, cell: Cell) -> Range<usize> {
        if cell.step <= self.cell.step {
            return 0..self.len();
        }
        let first = |score: u64| self.members.partition_point(|member| member.score < score as f64);
        let scores = cell.scores();
        first(scores.start)..first(scores.end)
    }

    /// Where the member is, or else where it belongs.
    pub fn find(&self, name: &[u8], score: f64) -> Result<usize, usize> {
        self.members.binary_search_by(|member| {
            member.score.total_cmp(&score).then_with(|| member.name(&self.text).cmp(name))
        })
    }

    pub fn insert(&mut self, at: usize, name: &[u8], score: f64, dialect: Dialect) {
        reserve(&mut self.vectors, 1);
        reserve(&mut self.members, 1);
        reserve(&mut self.text, name.len() + MAX_COORDINATES);

        let position = Cell::of_bits(score as u64).centre();
        let offset = self.text.len() as u32;
        self.text.extend_from_slice(name);
        let [lon_len, lat_len] = [position.lon, position.lat].map(|degrees| {
            let start = self.text.len();
            dialect.write(degrees, &mut self.text);
            (self.text.len() - start) as u8
        });
        self.vectors.insert(at, UnitVector::of(position));
        self.members
            .insert(at, Member { score, offset, name_len: name.len() as u16, lon_len, lat_len });
    }

    pub fn remove(&mut self, at: usize) {
        self.vectors.remove(at);
        self.garbage += self.members.remove(at).text().len();
        if self.garbage > self.text.len() / 6 {
            self.compact();
        }
    }

    fn compact(&mut self) {
        let live = self.text.len() - std::mem::take(&mut self.garbage);
        let mut text = Vec::with_capacity(live + live / 4);
        for member in &mut self.members {
            let old = member.text();
            member.offset = text.len() as u32;
            text.extend_from_slice(&self.text[old]);
        }
        self.text = text;
        let room = self.len() + self.len() / 8;
        self.vectors.shrink_to(room);
        self.members.shrink_to(room);
    }
}

/// Grows by an eighth. Doubling would nearly double the bytes per member.
fn reserve<T>(items: &mut Vec<T>, more: usize) {
    if items.capacity() - items.len() < more {
        items.reserve_exact(more.max(items.len() / 8));
    }
}
