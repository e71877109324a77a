//! The members that a search has found: filtering, ranking and printing them.

use std::hint::black_box;
use std::ops::Range;

use smallvec::SmallVec;

use super::query::{Order, Query};
use super::region::{Region, narrow, widen};
use super::reply;
use super::tile::Tile;

/// The members of one tile that lie in one of the plan's cells.
struct Run<'a> {
    tile: &'a Tile,
    members: Range<usize>,
    /// That cell's place in the plan.
    visit: usize,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Match {
    /// A squared chord until ranking turns it into metres. Never negative, so its bits sort as it
    /// does.
    distance: f64,
    run: u32,
    at: u32,
}

pub(super) struct Matches<'a> {
    region: &'a Region,
    runs: SmallVec<[Run<'a>; 128]>,
    scanned: usize,
    found: &'a mut Vec<Match>,
    /// No member beyond this squared chord can be in the answer.
    horizon: f64,
}

impl<'a> Matches<'a> {
    pub fn new(region: &'a Region, found: &'a mut Vec<Match>) -> Self {
        found.clear();
        Self { region, runs: SmallVec::new(), scanned: 0, found, horizon: region.outer }
    }

    pub fn len(&self) -> usize {
        self.found.len()
    }

    pub fn horizon(&self) -> f64 {
        self.horizon
    }

    /// Notes members for the next [`Self::scan`].
    pub fn add(&mut self, tile: &'a Tile, members: Range<usize>, visit: usize) {
        self.runs.push(Run { tile, members, visit });
    }

    /// Finds which of the noted members are in the region and within the horizon.
    pub fn scan(&mut self) {
        let (centre, inner, horizon) = (self.region.vector, self.region.inner, self.horizon);
        for (index, run) in self.runs.iter().enumerate().skip(self.scanned) {
            let start = self.found.len();
            self.found.resize(start + run.members.len(), Match::default());
            let (slots, mut kept) = (&mut self.found[start..], 0);
            for (vector, at) in
                run.tile.vectors()[run.members.clone()].iter().zip(run.members.start..)
            {
                let distance = centre.chord_squared(vector);
                // Always writing and sometimes advancing avoids a branch that cannot be predicted.
                slots[kept] = Match { distance, run: index as u32, at: at as u32 };
                let mut keep = distance <= horizon;
                if distance >= inner && keep {
                    keep = self.region.contains(run.tile.position(at));
                }
                kept += usize::from(keep);
            }
            self.found.truncate(start + kept);
        }
        self.scanned = self.runs.len();
    }

    /// Keeps the `count` nearest and any that the server might rank among them.
    pub fn keep_nearest(&mut self, count: usize) {
        if self.len() >= count {
            let (_, last, _) =
                self.found.select_nth_unstable_by_key(count - 1, |found| found.distance.to_bits());
            self.horizon = self.horizon.min(widen(last.distance));
            self.found.retain(|found| found.distance <= self.horizon);
        }
    }

    fn keep_farthest(&mut self, count: usize) {
        if self.len() > count {
            let (_, last, _) =
                self.found.select_nth_unstable_by_key(count - 1, |found| !found.distance.to_bits());
            let nearest = narrow(last.distance);
            self.found.retain(|found| found.distance >= nearest);
        }
    }

    /// Cuts and orders the matches as the server does, with ties in visit order. `false` if a
    /// distance is not a number, which rounding can cause at the antipode.
    pub fn rank(&mut self, query: &Query) -> bool {
        match query.order {
            _ if query.any => self.found.truncate(query.count),
            Some(Order::Nearest) if self.len() > query.count => self.keep_nearest(query.count),
            Some(Order::Farthest) => self.keep_farthest(query.count),
            _ => {}
        }
        let runs = &self.runs[..];
        // In a loop this short, the waits for memory overlap. Among the arithmetic below they would not.
        let touch =
            |sum, found: &Match| sum ^ runs[found.run as usize].tile.touch(found.at as usize);
        black_box(self.found.iter().fold(0, touch));
        if query.order.is_some() || query.with.distance {
            for found in self.found.iter_mut() {
                let position = runs[found.run as usize].tile.position(found.at as usize);
                found.distance = self.region.distance(position);
            }
        }
        if let Some(order) = query.order {
            let flip = if order == Order::Farthest { u64::MAX } else { 0 };
            self.found.sort_unstable_by_key(|found| found.distance.to_bits() ^ flip);
            for tied in self.found.chunk_by_mut(|a, b| a.distance == b.distance) {
                tied.sort_unstable_by_key(|found| {
                    let run = &runs[found.run as usize];
                    (run.visit, run.tile.score(found.at as usize).to_bits(), found.at)
                });
            }
        }
        let is_sound = !self.found.iter().any(|found| found.distance.is_nan());
        self.found.truncate(query.count);
        is_sound
    }

    pub fn write(&self, query: &Query, resp3: bool, out: &mut Vec<u8>) {
        let (with, unit) = (query.with, query.shape.unit());
        let extras =
            usize::from(with.distance) + usize::from(with.hash) + usize::from(with.coordinates);
        reply::array(self.len(), out);
        for found in self.found.iter() {
            let (tile, at) = (self.runs[found.run as usize].tile, found.at as usize);
            if extras > 0 {
                reply::array(1 + extras, out);
            }
            reply::bulk(tile.name(at), out);
            if with.distance {
                reply::distance(found.distance, unit, out);
            }
            if with.hash {
                reply::integer(tile.score(at) as u64, out);
            }
            if with.coordinates {
                reply::coordinates(tile.coordinates(at), resp3, out);
            }
        }
    }
}
