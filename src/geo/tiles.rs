//! The resident tiles of one key: how they arrive and how writes change them.

use super::Millis;
use super::cell::{Cell, MAX_STEP};
use super::dialect::Dialect;
use super::index::NameIndex;
use super::tile::{MAX_NAME, Tile, capacity, max_len};
use super::tree::{Estimate, Node, Split};
use super::upkeep::TileInfo;

/// Cells of this step, about 10 km wide at the equator, and wider ones are large.
const LARGE_STEP: u8 = 12;

/// How long tiles live.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ttls {
    /// For cells narrower than about 10 km, which is where members are dense.
    pub small: Millis,
    /// For wider cells.
    pub large: Millis,
}

/// What is resident of one geo set.
#[derive(Debug)]
pub struct Tiles {
    pub(super) root: Node,
    pub(super) index: NameIndex,
    /// Always equals `root.bytes()`.
    pub(super) tree_bytes: usize,
    /// The next to be evicted, the coldest last.
    pub(super) coldest: Vec<TileInfo>,
    dialect: Dialect,
    ttls: Ttls,
}

impl Tiles {
    pub fn new(dialect: Dialect, ttls: Ttls) -> Self {
        Self {
            root: Node::UNKNOWN,
            index: NameIndex::default(),
            tree_bytes: 0,
            coldest: Vec::new(),
            dialect,
            ttls,
        }
    }

    /// Every byte that this value holds, spare capacity included. Takes constant time.
    pub fn bytes(&self) -> usize {
        let coldest = self.coldest.capacity() * size_of::<TileInfo>();
        size_of::<Self>() + self.tree_bytes + self.index.bytes() + coldest
    }

    /// How many members are resident.
    pub fn members(&self) -> usize {
        self.index.len()
    }

    /// Takes the reply to a [`Fetch::Count`](super::Fetch::Count) that was sent at `sent`.
    pub fn counted(&mut self, cell: Cell, members: usize, sent: Millis) {
        let estimate = self.estimate(members, sent);
        if self.root.descend(cell).1 != cell {
            return;
        }
        match self.root.descend_mut(cell) {
            Node::Tile(_) => {}
            Node::Split(split) => split.estimate = estimate,
            Node::Vacant(_) if members == 0 => self.loaded(cell, [], sent),
            Node::Vacant(_) => self.vacate(cell, estimate),
        }
    }

    /// Takes the reply to a [`Fetch::Load`](super::Fetch::Load) that was sent at `sent`, as names
    /// and scores in the reply's order. It renews a tile that is already resident.
    pub fn loaded<'a>(
        &mut self,
        cell: Cell,
        members: impl IntoIterator<Item = (&'a [u8], f64)>,
        sent: Millis,
    ) {
        let heat = match self.root.descend(cell) {
            (_, found) if found != cell => return,
            (Node::Split(_), _) => return,
            (Node::Tile(tile), _) => tile.heat() / 2,
            (Node::Vacant(_), _) => 0,
        };
        let members: Vec<_> =
            members.into_iter().map(|(name, score)| (name, unsigned_zero(score))).collect();
        if members.len() > max_len(cell) {
            return self.vacate(cell, self.estimate(members.len(), sent));
        }
        let is_usable =
            members.iter().all(|&(name, score)| name.len() <= MAX_NAME && cell.holds(score))
                && members.is_sorted_by(|a, b| (a.1, a.0) < (b.1, b.0));
        if !is_usable {
            return self.replace(cell, Node::Vacant(Some(self.estimate(usize::MAX, sent))));
        }

        self.replace(cell, Node::UNKNOWN);
        for (name, _) in &members {
            self.remove(name);
        }
        let ttl = if cell.step <= LARGE_STEP { self.ttls.large } else { self.ttls.small };
        let tile = Tile::new(cell, &members, self.dialect, sent.saturating_add(ttl), heat);
        self.replace(cell, Node::Tile(Box::new(tile)));
    }

    /// The member now has this score, whether it is new, has moved or has not changed. Either of
    /// its old and new cells may be absent.
    pub fn set(&mut self, name: &[u8], score: f64) {
        let score = unsigned_zero(score);
        self.remove(name);
        let Some(tile) = self.root.tile_of_mut(score) else {
            return;
        };
        let cell = tile.cell;
        if name.len() > MAX_NAME || (cell.step == MAX_STEP && tile.len() >= max_len(cell)) {
            return self.replace(cell, Node::UNKNOWN);
        }
        let before = tile.bytes();
        let (Ok(at) | Err(at)) = tile.find(name, score);
        tile.insert(at, name, score, self.dialect);
        self.tree_bytes += tile.bytes() - before;
        self.index.insert(name, score);
        if tile.len() > max_len(cell) {
            let quarters = quarter(tile, self.dialect);
            self.replace(cell, quarters);
        }
    }

    /// The member is no longer in the set.
    pub fn remove(&mut self, name: &[u8]) {
        let Some((score, at)) = self.find(name).map(|(tile, at)| (tile.score(at), at)) else {
            return;
        };
        self.index.remove(name, score);
        if let Some(tile) = self.root.tile_of_mut(score) {
            self.tree_bytes -= tile.bytes();
            tile.remove(at);
            self.tree_bytes += tile.bytes();
        }
    }

    /// The member's tile, fresh or not, and its place there.
    pub(super) fn find(&self, name: &[u8]) -> Option<(&Tile, usize)> {
        self.index.candidates(name).find_map(|score| {
            let tile = self.root.tile_of(score)?;
            Some((tile, tile.find(name, score).ok()?))
        })
    }

    /// Swaps the node of `cell`, keeping the index and the byte count in step.
    pub(super) fn replace(&mut self, cell: Cell, new: Node) {
        let node = self.root.descend_mut(cell);
        node.for_each_tile(&mut |tile| {
            tile.members(0..tile.len()).for_each(|(name, score)| self.index.remove(name, score));
        });
        new.for_each_tile(&mut |tile| {
            tile.members(0..tile.len()).for_each(|(name, score)| self.index.insert(name, score));
        });
        self.tree_bytes = self.tree_bytes + new.bytes() - node.bytes();
        *node = new;
    }

    /// Leaves `cell` absent, to be loaded whole or by quarters as its estimate suggests.
    fn vacate(&mut self, cell: Cell, estimate: Estimate) {
        let node = if estimate.members > capacity(cell) && cell.step < MAX_STEP {
            Node::Split(Box::new(Split { children: [Node::UNKNOWN; 4], estimate }))
        } else {
            Node::Vacant(Some(estimate))
        };
        self.replace(cell, node);
    }

    fn estimate(&self, members: usize, sent: Millis) -> Estimate {
        Estimate { members, until: sent.saturating_add(self.ttls.small) }
    }
}

/// The four quarters of a tile that has outgrown its cell.
fn quarter(tile: &Tile, dialect: Dialect) -> Node {
    let children = std::array::from_fn(|index| {
        let cell = tile.cell.child(index);
        let members: Vec<_> = tile.members(tile.range_of(cell)).collect();
        let part = Tile::new(cell, &members, dialect, tile.deadline, tile.heat());
        if part.len() > max_len(cell) {
            quarter(&part, dialect)
        } else {
            Node::Tile(Box::new(part))
        }
    });
    let estimate = Estimate { members: tile.len(), until: tile.deadline };
    Node::Split(Box::new(Split { children, estimate }))
}

/// Redis sorts `-0` as `0`.
fn unsigned_zero(score: f64) -> f64 {
    score + 0.0
}
