//! Which tiles to let go and which to renew. Each call visits every tile of the key.

use std::cmp::Reverse;

use super::Millis;
use super::cell::Cell;
use super::tile::{Tile, capacity};
use super::tiles::Tiles;
use super::tree::{Estimate, Node};

/// About how many members one sweep drops, since searches wait for it.
const SWEPT_AT_ONCE: usize = 8192;

/// A resident tile, as operators and the refresher see it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TileInfo {
    pub cell: Cell,
    pub members: usize,
    /// Searches that used the tile. Each renewal halves it, so an unused tile cools to zero.
    pub heat: u32,
    pub deadline: Millis,
}

impl Tiles {
    /// Every resident tile, in the order of their scores.
    pub fn list(&self) -> Vec<TileInfo> {
        self.select(|_| true)
    }

    fn select(&self, mut is_wanted: impl FnMut(&Tile) -> bool) -> Vec<TileInfo> {
        let mut tiles = Vec::new();
        self.root.for_each_tile(&mut |tile: &Tile| {
            tiles.extend(is_wanted(tile).then(|| TileInfo {
                cell: tile.cell,
                members: tile.len(),
                heat: tile.heat(),
                deadline: tile.deadline,
            }));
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
        let mut tiles = self.list();
        tiles.sort_unstable_by_key(|tile| (now < tile.deadline, tile.heat, tile.deadline));
        for tile in tiles {
            if self.bytes() <= goal {
                break;
            }
            self.release(tile);
        }
        self.tree_bytes -= self.root.prune(now);
        if self.bytes() > goal {
            self.tree_bytes -= self.root.prune(Millis::MAX);
        }
        before.saturating_sub(self.bytes())
    }

    fn release(&mut self, tile: TileInfo) {
        // With its size remembered, the cell comes back in one load.
        let estimate = Estimate { members: tile.members, until: tile.deadline };
        let fits = tile.members <= capacity(tile.cell);
        self.replace(tile.cell, Node::Vacant(fits.then_some(estimate)));
        self.index.shrink();
    }
}

fn hottest(mut tiles: Vec<TileInfo>, limit: usize) -> Vec<TileInfo> {
    let rank = |tile: &TileInfo| (Reverse(tile.heat), tile.deadline);
    if tiles.len() > limit {
        tiles.select_nth_unstable_by_key(limit, rank);
        tiles.truncate(limit);
    }
    tiles.sort_unstable_by_key(rank);
    tiles
}
