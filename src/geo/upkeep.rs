//! Which tiles to let go and which to renew. Choosing them visits every tile of the key.

use std::cmp::Reverse;

use super::Millis;
use super::cell::Cell;
use super::tile::{Tile, capacity};
use super::tiles::Tiles;
use super::tree::{Estimate, Node};

/// About how many members one sweep drops, since searches wait for it.
const SWEPT_AT_ONCE: usize = 8192;
/// Eviction chooses at least this share of the tiles at a time, and drops them as room is needed.
const CHOSEN_AT_ONCE: usize = 32;

/// A resident tile, as operators and the refresher see it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TileInfo {
    pub cell: Cell,
    pub members: usize,
    /// Searches that used the tile. Each renewal halves it, so an unused tile cools to zero.
    pub heat: u32,
    pub deadline: Millis,
}

impl TileInfo {
    fn of(tile: &Tile) -> Self {
        Self { cell: tile.cell, members: tile.len(), heat: tile.heat(), deadline: tile.deadline }
    }
}

impl Tiles {
    /// Every resident tile, in the order of their scores.
    pub fn list(&self) -> Vec<TileInfo> {
        self.select(|_| true)
    }

    fn select(&self, mut is_wanted: impl FnMut(&Tile) -> bool) -> Vec<TileInfo> {
        let mut tiles = Vec::new();
        self.root.for_each_tile(&mut |tile: &Tile| {
            tiles.extend(is_wanted(tile).then(|| TileInfo::of(tile)));
        });
        tiles
    }

    /// Up to `limit` searched tiles that have members, the most searched first.
    pub fn most_searched(&self, limit: usize) -> Vec<TileInfo> {
        hottest(self.select(|tile| tile.heat() > 0 && tile.len() > 0), limit)
    }

    /// Up to `limit` searched tiles that expire by `horizon`, the most searched first. A
    /// [`Fetch::Load`](super::Fetch::Load) of its cell renews each.
    pub fn due(&self, horizon: Millis, limit: usize) -> Vec<TileInfo> {
        hottest(self.select(|tile| tile.heat() > 0 && tile.deadline <= horizon), limit)
    }

    /// Drops some expired tiles, and tells whether more may be left.
    pub fn sweep(&mut self, now: Millis) -> bool {
        let mut work = 0;
        let expired = self.select(|tile| {
            let goes = work < SWEPT_AT_ONCE && !tile.is_fresh(now);
            work += if goes { 1 + tile.len() } else { 0 };
            goes
        });
        expired.into_iter().for_each(|tile| self.release(tile));
        let is_cut_short = work >= SWEPT_AT_ONCE;
        if !is_cut_short {
            self.tree_bytes -= self.root.prune(now);
        }
        is_cut_short
    }

    /// Drops tiles, the expired and then the coldest, until `bytes` are freed or nothing is left.
    /// Returns the bytes freed.
    pub fn evict(&mut self, bytes: usize, now: Millis) -> usize {
        let before = self.bytes();
        let goal = before.saturating_sub(bytes);
        while self.bytes() > goal {
            let Some(chosen) = self.coldest.pop() else {
                self.choose_coldest(self.bytes() - goal, now);
                if self.coldest.is_empty() {
                    break;
                }
                continue;
            };
            // One that has been searched or renewed since is spared.
            let is_as_chosen = |tile: &Tile| TileInfo::of(tile) == chosen;
            if matches!(self.root.descend(chosen.cell).0, Node::Tile(tile) if is_as_chosen(tile)) {
                self.release(chosen);
            }
        }
        if self.bytes() > goal {
            self.tree_bytes -= self.root.prune(Millis::MAX);
        }
        before.saturating_sub(self.bytes())
    }

    fn choose_coldest(&mut self, wanted_bytes: usize, now: Millis) {
        self.tree_bytes -= self.root.prune(now);
        let tiles = self.list();
        let count = tiles.len().div_ceil((self.bytes() / wanted_bytes).clamp(1, CHOSEN_AT_ONCE));
        self.coldest =
            first_by(tiles, count, |tile| (now < tile.deadline, tile.heat, tile.deadline));
        self.coldest.reverse();
        self.coldest.shrink_to_fit();
    }

    fn release(&mut self, tile: TileInfo) {
        // With its size remembered, the cell comes back in one load.
        let estimate = Estimate { members: tile.members, until: tile.deadline };
        let fits = tile.members <= capacity(tile.cell);
        self.replace(tile.cell, Node::Vacant(fits.then_some(estimate)));
        self.index.shrink();
    }
}

fn hottest(tiles: Vec<TileInfo>, limit: usize) -> Vec<TileInfo> {
    first_by(tiles, limit, |tile| (Reverse(tile.heat), tile.deadline))
}

fn first_by<R: Ord>(
    mut tiles: Vec<TileInfo>,
    limit: usize,
    rank: impl Fn(&TileInfo) -> R + Copy,
) -> Vec<TileInfo> {
    if tiles.len() > limit {
        tiles.select_nth_unstable_by_key(limit, rank);
        tiles.truncate(limit);
    }
    tiles.sort_unstable_by_key(rank);
    tiles
}
