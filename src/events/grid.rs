//! The geohashes of one precision as rows and columns, and those that a circle touches.

use std::f64::consts::{FRAC_PI_2, PI, TAU};

use crate::geo::Position;

/// The Earth's smallest radius of curvature, rounded down. No model that an origin might use
/// finds two places nearer than this sphere does.
pub(super) const EARTH_RADIUS: f64 = 6_335_000.0;
/// Radians, about 6 cm: more than a search index rounds a position by.
const SLACK: f64 = 1e-8;
const ALPHABET: &[u8; 32] = b"0123456789bcdefghjkmnpqrstuvwxyz";

/// Neighbouring cells of one row: the row, the first column and the one past the last.
pub(super) type Run = (u32, u32, u32);

/// The cells of one precision, each searched to the same radius.
pub(super) struct Grid {
    precision: usize,
    rows: u32,
    columns: u32,
    /// The radius, in radians.
    reach: f64,
    max_cells: usize,
}

impl Grid {
    /// `precision` is from 1 to 12.
    pub fn new(precision: usize, metres: f64, max_cells: usize) -> Self {
        let bits = 5 * precision;
        let reach = (metres / EARTH_RADIUS + SLACK).min(PI);
        Self { precision, rows: 1 << (bits / 2), columns: 1 << bits.div_ceil(2), reach, max_cells }
    }

    pub fn row_at(&self, lat: f64) -> u32 {
        (((lat / PI + 0.5) * f64::from(self.rows)) as u32).min(self.rows - 1)
    }

    /// For a cell's centre.
    pub fn column_at(&self, lon: f64) -> u32 {
        ((lon / TAU + 0.5) * f64::from(self.columns)) as u32
    }

    /// Whether this row's keys may be cached. Cells narrow towards the poles, and any circle
    /// touches at most `max_cells` in such rows.
    pub fn admits(&self, row: u32) -> bool {
        let (south, north) = self.edges(row);
        let lat = south.abs().max(north.abs());
        let half_width = match lat + self.reach < FRAC_PI_2 {
            true => (self.reach.sin() / lat.cos()).asin(),
            false => PI,
        };
        self.most_rows() * most_cells(half_width / PI, self.columns) <= self.max_cells as f64
    }

    /// Adds the admitted cells that have some point within the radius of `position`. An app that
    /// fills a key may have searched from anywhere in its cell.
    pub fn touched_by(&self, position: Position, runs: &mut Vec<Run>) {
        if self.most_rows() > self.max_cells as f64 {
            return;
        }
        let (lat, columns) = (position.lat.to_radians(), i64::from(self.columns));
        let column_at = |lon: f64| ((lon / TAU + 0.5) * columns as f64).floor() as i64;
        let widest = (lat.sin() / self.reach.cos()).clamp(-1.0, 1.0).asin();
        let rows = self.row_at(lat - self.reach)..=self.row_at(lat + self.reach);
        for row in rows.filter(|&row| self.admits(row)) {
            let (south, north) = self.edges(row);
            // The haversine of the circle's half-width, where the row lets it be widest.
            let spread = [south, north, widest.clamp(south, north), lat.clamp(south, north)]
                .map(|at| (haversine(self.reach) - haversine(at - lat)) / (lat.cos() * at.cos()))
                .into_iter()
                .fold(0.0, f64::max);
            let half_width = 2.0 * spread.min(1.0).sqrt().asin();
            let west = column_at(position.lon.to_radians() - half_width);
            let count = column_at(position.lon.to_radians() + half_width) - west + 1;
            let start = west.rem_euclid(columns);
            let end = start + count.min(columns);
            runs.push((row, start as u32, end.min(columns) as u32));
            if end > columns {
                runs.push((row, 0, (end - columns) as u32));
            }
        }
    }

    /// Writes a cell's geohash over `out`, which has `precision` bytes.
    pub fn name(&self, row: u32, column: u32, out: &mut [u8]) {
        // The first bit is always the column's, so the last is the row's when they are as many.
        let (even, odd) = if self.rows == self.columns { (row, column) } else { (column, row) };
        let bits = spread(even) | spread(odd) << 1;
        for (index, byte) in out.iter_mut().enumerate() {
            *byte = ALPHABET[(bits >> (5 * (self.precision - 1 - index)) & 31) as usize];
        }
    }

    fn most_rows(&self) -> f64 {
        most_cells(2.0 * self.reach / PI, self.rows)
    }

    fn edges(&self, row: u32) -> (f64, f64) {
        let edge = |row: u32| (f64::from(row) / f64::from(self.rows) - 0.5) * PI;
        (edge(row), edge(row + 1))
    }
}

/// How many of an axis's `cells` a span of this `share` of it can touch.
fn most_cells(share: f64, cells: u32) -> f64 {
    ((share * f64::from(cells)).floor() + 2.0).min(cells.into())
}

fn haversine(angle: f64) -> f64 {
    (angle / 2.0).sin().powi(2)
}

/// Moves bit `i` to bit `2i`.
fn spread(index: u32) -> u64 {
    [16, 8, 4, 2, 1]
        .into_iter()
        .fold(index.into(), |bits, by| (bits | bits << by) & (u64::MAX / ((1 << by) + 1)))
}
