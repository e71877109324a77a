//! Which tiles to let go and which to renew. Each call visits every tile of the key.

use std::cmp::Reverse;

use super::Millis;
use super::cell::Cell;
use super::tile::{Tile, capacity};
use super::tiles::Tiles;
use super::tree::{Estimate, Node};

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
        let mut tiles = Vec::new();
        self.root.for_each_tile(&mut |tile: &Tile| {
            tiles.push(TileInfo {
                cell: tile.cell,
                members: tile.len(),
                heat: tile.heat(),
                deadline: tile.deadline,
            });
        });
        tiles
    }

    /// Up to `limit` searched tiles that expire by `horizon`, the most searched first. A
    /// [`Fetch::Load`](super::Fetch::Load) of its cell renews each.
    pub fn due(&self, horizon: Millis, limit: usize) -> Vec<TileInfo> {
        let mut tiles = self.list();
        tiles.retain(|tile| tile.heat > 0 && tile.deadline <= horizon);
        tiles.sort_unstable_by_key(|tile| (Reverse(tile.heat), tile.deadline));
        tiles.truncate(limit);
        tiles
    }

    /// Drops the expired tiles. Returns the bytes freed.
    pub fn sweep(&mut self, now: Millis) -> usize {
        self.evict(0, now)
    }

    /// Drops the expired tiles and then the coldest, until `bytes` are freed or nothing is left.
    /// Returns the bytes freed.
    pub fn evict(&mut self, bytes: usize, now: Millis) -> usize {
        let before = self.bytes();
        let mut tiles = self.list();
        tiles.sort_unstable_by_key(|tile| (now < tile.deadline, tile.heat, tile.deadline));
        for tile in tiles {
            if now < tile.deadline && before - self.bytes() >= bytes {
                break;
            }
            // With its size remembered, the cell comes back in one load.
            let estimate = Estimate { members: tile.members, until: tile.deadline };
            self.replace(
                tile.cell,
                Node::Vacant((tile.members <= capacity(tile.cell)).then_some(estimate)),
            );
            self.index.shrink();
        }
        self.tree_bytes -= self.root.prune(now);
        if before - self.bytes() < bytes {
            self.tree_bytes -= self.root.prune(Millis::MAX);
        }
        before - self.bytes()
    }
}
