//! The quadtree that says, for every cell, whether it is resident and how full it is.

use super::Millis;
use super::cell::Cell;
use super::tile::Tile;

#[derive(Debug)]
pub(super) enum Node {
    /// Not resident.
    Vacant(Option<Estimate>),
    /// Too full for one tile.
    Split(Box<Split>),
    Tile(Box<Tile>),
}

#[derive(Debug)]
pub(super) struct Split {
    pub children: [Node; 4],
    pub estimate: Estimate,
}

/// How many members a cell had. It steers loads, and no answer depends on it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Estimate {
    pub members: usize,
    /// From this time on, it is no longer a reason to forward.
    pub until: Millis,
}

impl Node {
    pub const UNKNOWN: Self = Self::Vacant(None);

    /// The node of `cell`, or the leaf above it, with that node's own cell.
    pub fn descend(&self, cell: Cell) -> (&Self, Cell) {
        let (mut node, mut step) = (self, 0);
        while let Self::Split(split) = node
            && step < cell.step
        {
            node = &split.children[cell.ancestor(step).toward(cell)];
            step += 1;
        }
        (node, cell.ancestor(step))
    }

    /// The node of `cell`, or the leaf above it.
    pub fn descend_mut(&mut self, cell: Cell) -> &mut Self {
        let mut node = self;
        for step in 0..cell.step {
            match node {
                Self::Split(split) => node = &mut split.children[cell.ancestor(step).toward(cell)],
                _ => break,
            }
        }
        node
    }

    /// The tile that holds `score`, fresh or not.
    pub fn tile_of(&self, score: f64) -> Option<&Tile> {
        match self.descend(Cell::of_score(score)?).0 {
            Self::Tile(tile) => Some(tile),
            _ => None,
        }
    }

    pub fn tile_of_mut(&mut self, score: f64) -> Option<&mut Tile> {
        match self.descend_mut(Cell::of_score(score)?) {
            Self::Tile(tile) => Some(tile),
            _ => None,
        }
    }

    pub fn for_each_tile<'a>(&'a self, visit: &mut impl FnMut(&'a Tile)) {
        match self {
            Self::Vacant(_) => {}
            Self::Split(split) => {
                split.children.iter().for_each(|child| child.for_each_tile(visit))
            }
            Self::Tile(tile) => visit(tile),
        }
    }

    /// Heap bytes of this node and all below it.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Vacant(_) => 0,
            Self::Split(split) => {
                size_of::<Split>() + split.children.iter().map(Self::bytes).sum::<usize>()
            }
            Self::Tile(tile) => tile.bytes(),
        }
    }

    /// Forgets the branches that hold no tile and whose estimates had lapsed by `now`. Returns the
    /// bytes freed.
    pub fn prune(&mut self, now: Millis) -> usize {
        let Self::Split(split) = self else { return 0 };
        let freed = split.children.iter_mut().map(|child| child.prune(now)).sum();
        let is_bare = split.children.iter().all(|child| matches!(child, Self::Vacant(_)));
        if !is_bare || now < split.estimate.until {
            return freed;
        }
        *self = Self::UNKNOWN;
        freed + size_of::<Split>()
    }
}
