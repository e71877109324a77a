//! What a search lacks, and the fetches that would supply it.

use super::Millis;
use super::cell::{Cell, MAX_STEP};
use super::fetch::Fetch;
use super::tile::capacity;
use super::tree::Node;

/// How many levels below an unknown cell are counted along with it. A count costs Redis far less
/// than the round trip that it saves.
const LOOKAHEAD: u8 = 8;

/// Bounds how long one round keeps Redis from its other clients.
const MAX_COUNTS: usize = 128;
const MAX_LOADS: usize = 32;

/// Why a leaf cannot serve a search.
#[derive(Clone, Copy)]
pub(super) enum Gap {
    Uncounted,
    Unloaded {
        members: usize,
    },
    /// No tile can hold the cell.
    Unloadable,
}

impl Gap {
    /// `None` for a fresh tile and for a split cell.
    pub fn of(node: &Node, cell: Cell, now: Millis) -> Option<Self> {
        match node {
            Node::Tile(tile) if !tile.is_fresh(now) => Some(Self::Unloaded { members: tile.len() }),
            Node::Tile(_) | Node::Split(_) => None,
            Node::Vacant(Some(estimate)) if estimate.members <= capacity(cell) => {
                Some(Self::Unloaded { members: estimate.members })
            }
            Node::Vacant(Some(estimate)) if now < estimate.until => Some(Self::Unloadable),
            Node::Vacant(_) => Some(Self::Uncounted),
        }
    }
}

#[derive(Default)]
pub(super) struct Gaps {
    counts: Vec<Fetch>,
    loads: Vec<Fetch>,
}

impl Gaps {
    pub fn is_empty(&self) -> bool {
        self.counts.is_empty() && self.loads.is_empty()
    }

    /// Counts `cell`, and for the first cell of a round also the way down to `target`.
    pub fn count(&mut self, cell: Cell, target: Cell) {
        let depth = if self.counts.is_empty() { LOOKAHEAD } else { 0 };
        let deepest = cell.closest_to(target);
        for step in cell.step..=MAX_STEP.min(cell.step + depth) {
            push(&mut self.counts, Fetch::Count(deepest.ancestor(step)), MAX_COUNTS);
        }
    }

    pub fn load(&mut self, cell: Cell) {
        push(&mut self.loads, Fetch::Load(cell), MAX_LOADS);
    }

    /// For a search that may yet prove too large: load nothing until its size is known.
    pub fn counts_first(self) -> Vec<Fetch> {
        if self.counts.is_empty() { self.loads } else { self.counts }
    }

    pub fn all(mut self) -> Vec<Fetch> {
        self.counts.append(&mut self.loads);
        self.counts
    }
}

fn push(fetches: &mut Vec<Fetch>, fetch: Fetch, limit: usize) {
    if fetches.len() < limit && !fetches.contains(&fetch) {
        fetches.push(fetch);
    }
}
