//! The cells that one user searches most, as lines of `INFO nearside`.

use std::{cmp::Reverse, time::Duration};

use super::Atlas;
use crate::{clock::Time, geo::TileInfo, upstream::Link};

const CELLS: usize = 10;
/// Making a report visits every tile, so no client may have that done more often.
const KEPT_FOR: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Report {
    lines: String,
    until: Time,
}

impl Atlas {
    /// Only the link's own user may see these: they tell where it searches.
    pub fn most_searched_cells(link: &Link, now: Time) -> String {
        let Some(atlas) = Self::of(link) else { return String::new() };
        let mut report = atlas.report.lock();
        if now >= report.until {
            *report = Report { lines: atlas.describe_cells(now), until: now + KEPT_FOR };
        }
        report.lines.clone()
    }

    fn describe_cells(&self, now: Time) -> String {
        let mut tiles = Vec::new();
        for set in self.all() {
            tiles.extend(set.read(now, |tiles| tiles.most_searched(CELLS)).unwrap_or_default());
        }
        tiles.sort_unstable_by_key(|tile| Reverse(tile.heat));
        let line = |(rank, TileInfo { cell, members, heat, .. })| {
            format!("geo_cell{rank}:geohash={},members={members},heat={heat}\r\n", cell.name())
        };
        tiles.into_iter().take(CELLS).enumerate().map(line).collect()
    }
}
