//! Which of a rule's keys a position invalidates.

use std::ops::Range;

use bytes::Bytes;

use super::grid::{Grid, Run};
use crate::{
    config::{GEOHASH, RADIUS, Searches},
    geo::{Position, geohash_centre},
};

/// Each event copies a combination for every cell, so its length is capped too.
const MAX_KEY: usize = 256;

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
        self.cell_of(key).map(|(combination, ..)| combination)
    }

    /// Likewise, with the row and the column of the key's cell.
    pub(super) fn cell_of(&self, key: &[u8]) -> Option<(Bytes, u32, u32)> {
        let (geohash, centre, grid) = self.read(key)?;
        let mut combination = key.to_vec();
        combination[geohash].fill(b'0');
        let (row, column) =
            (grid.row_at(centre.lat.to_radians()), grid.column_at(centre.lon.to_radians()));
        grid.admits(row).then(|| (combination.into(), row, column))
    }

    /// Each key of `combination` whose search could include one of `positions`, once.
    pub fn keys(
        &self,
        combination: &[u8],
        positions: &[Position],
    ) -> impl Iterator<Item = Bytes> + Send {
        let runs = self.runs(combination, positions).into_iter();
        let cells =
            runs.flat_map(|(row, start, end)| (start..end).map(move |column| (row, column)));
        self.names(combination, cells)
    }

    /// Those keys' cells. No two runs overlap.
    pub(super) fn runs(&self, combination: &[u8], positions: &[Position]) -> Vec<Run> {
        let mut runs = Vec::new();
        if let Some((.., grid)) = self.read(combination) {
            positions.iter().for_each(|&position| grid.touched_by(position, &mut runs));
        }
        runs.sort_unstable();
        runs.dedup_by(|(row, start, end), kept| {
            let overlaps = *row == kept.0 && *start <= kept.2;
            kept.2 = if overlaps { kept.2.max(*end) } else { kept.2 };
            overlaps
        });
        runs
    }

    /// The key of `combination` for each row and column.
    pub(super) fn names(
        &self,
        combination: &[u8],
        cells: impl Iterator<Item = (u32, u32)> + Send,
    ) -> impl Iterator<Item = Bytes> + Send {
        let form = self.read(combination);
        cells.map_while(move |(row, column)| {
            let ((geohash, _, grid), mut key) = (form.as_ref()?, combination.to_vec());
            grid.name(row, column, &mut key[geohash.clone()]);
            Some(key.into())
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
