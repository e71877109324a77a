//! Which of a rule's keys a position invalidates.

use std::ops::Range;

use bytes::{Bytes, BytesMut};

use super::grid::Grid;
use crate::{
    config::{GEOHASH, RADIUS, Searches},
    geo::{Position, geohash_centre},
};

/// Each event copies a combination for every cell, so its length is capped too.
const MAX_KEY: usize = 256;
const KEYS_PER_BUFFER: usize = 1024;

/// A *combination* is all that a key says besides where: its precision, its radius, its limit and
/// any other part. It is written as that key with a geohash of zeros, `geo:0000000:1000:100`.
#[derive(Clone, Debug)]
pub struct Coverage(Searches);

impl Coverage {
    pub fn new(searches: &Searches) -> Self {
        Self(searches.clone())
    }

    /// `None` if events cannot invalidate `key`, which must then not be cached: its geohash or its
    /// radius is none, it is too long, or its search spans more than `max_cells`.
    pub fn combination_of(&self, key: &[u8]) -> Option<Bytes> {
        let (geohash, centre, grid) = self.read(key)?;
        let mut combination = key.to_vec();
        combination[geohash].fill(b'0');
        grid.admits(grid.row_at(centre.lat.to_radians())).then(|| combination.into())
    }

    /// Each key of `combination` whose search could include one of `positions`, once.
    pub fn keys(
        &self,
        combination: &[u8],
        positions: &[Position],
    ) -> impl Iterator<Item = Bytes> + Send {
        self.read(combination).into_iter().flat_map(move |(geohash, _, grid)| {
            let mut runs = Vec::new();
            positions.iter().for_each(|&position| grid.touched_by(position, &mut runs));
            runs.sort_unstable();
            runs.dedup_by(|(row, start, end), kept| {
                let overlaps = *row == kept.0 && *start <= kept.2;
                kept.2 = if overlaps { kept.2.max(*end) } else { kept.2 };
                overlaps
            });
            let cells = runs
                .into_iter()
                .flat_map(|(row, start, end)| (start..end).map(move |column| (row, column)));
            let mut buffer = BytesMut::new();
            cells.map(move |(row, column)| {
                if buffer.capacity() < combination.len() {
                    buffer.reserve(combination.len() * KEYS_PER_BUFFER);
                }
                buffer.extend_from_slice(combination);
                grid.name(row, column, &mut buffer[geohash.clone()]);
                buffer.split().freeze()
            })
        })
    }

    fn read(&self, key: &[u8]) -> Option<(Range<usize>, Position, Grid)> {
        let Searches { parts, radius, max_cells, .. } = &self.0;
        let geohash = parts.range(key, GEOHASH).filter(|_| key.len() <= MAX_KEY)?;
        let centre = geohash_centre(str::from_utf8(&key[geohash.clone()]).ok()?)?;
        let metres = match radius {
            Some(metres) => *metres as f64,
            None => str::from_utf8(parts.get(key, RADIUS)?).ok()?.parse().ok()?,
        };
        let grid = Grid::new(geohash.len(), metres, *max_cells);
        (metres >= 0.0).then_some((geohash, centre, grid))
    }
}
