//! The server's grid: cells, and the scores that they hold.

use std::ops::Range;

use super::sphere::{MAX_LAT, MAX_LON, Position};

/// The step of the finest grid, whose cells are scores.
pub(super) const MAX_STEP: u8 = 26;

/// One cell of the grid that has `2^step` cells a side.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Cell {
    pub(super) x: u32,
    pub(super) y: u32,
    pub(super) step: u8,
}

/// The score that GEOADD stores for `position`, or `None` if the server would refuse it.
pub fn score_of(position: Position) -> Option<f64> {
    position.is_valid().then(|| Cell::at(position, MAX_STEP).bits() as f64)
}

impl Cell {
    pub(super) const WORLD: Self = Self { x: 0, y: 0, step: 0 };

    /// On the eastern or northern edge of the map, the result lies off the grid.
    pub(super) fn at(position: Position, step: u8) -> Self {
        Self::on_map(position, MAX_LAT, step)
    }

    /// The cell on a map that spans the latitudes `±max_lat`.
    pub(super) fn on_map(position: Position, max_lat: f64, step: u8) -> Self {
        let side = f64::from(1u32 << step);
        Self {
            x: ((position.lon + MAX_LON) / (2.0 * MAX_LON) * side) as u32,
            y: ((position.lat + max_lat) / (2.0 * max_lat) * side) as u32,
            step,
        }
    }

    /// The finest cell of `score`. Negative, infinite and too large scores have none.
    pub(super) fn of_score(score: f64) -> Option<Self> {
        Self::WORLD.holds(score).then(|| Self::of_bits(score as u64))
    }

    pub(super) fn of_bits(bits: u64) -> Self {
        Self { x: gather(bits >> 1), y: gather(bits), step: MAX_STEP }
    }

    pub(super) fn bits(self) -> u64 {
        spread(self.x) << 1 | spread(self.y)
    }

    /// The scores of the members in this cell.
    pub fn scores(self) -> Range<u64> {
        let shift = 2 * (MAX_STEP - self.step);
        let bits = self.bits();
        bits << shift..(bits + 1) << shift
    }

    pub(super) fn holds(self, score: f64) -> bool {
        let scores = self.scores();
        (scores.start as f64..scores.end as f64).contains(&score)
    }

    pub(super) fn is_on_grid(self) -> bool {
        (self.x | self.y) >> self.step == 0
    }

    /// The four quarters, in the order of their scores.
    pub(super) fn child(self, index: usize) -> Self {
        Self {
            x: self.x << 1 | (index >> 1) as u32,
            y: self.y << 1 | (index & 1) as u32,
            step: self.step + 1,
        }
    }

    /// The index of the quarter that holds `inner`, a smaller cell inside this one.
    pub(super) fn toward(self, inner: Self) -> usize {
        let next = inner.ancestor(self.step + 1);
        ((next.x & 1) << 1 | next.y & 1) as usize
    }

    pub(super) fn ancestor(self, step: u8) -> Self {
        let shift = self.step - step;
        Self { x: self.x >> shift, y: self.y >> shift, step }
    }

    pub(super) fn overlaps(self, other: Self) -> bool {
        let step = self.step.min(other.step);
        self.ancestor(step) == other.ancestor(step)
    }

    /// The finest cell inside this one that is closest to the finest cell `target`.
    pub(super) fn closest_to(self, target: Self) -> Self {
        let shift = MAX_STEP - self.step;
        let clamp = |index: u32, own: u32| index.clamp(own << shift, ((own + 1) << shift) - 1);
        Self { x: clamp(target.x, self.x), y: clamp(target.y, self.y), step: MAX_STEP }
    }

    /// The cell `east` columns and `north` rows away. Both axes wrap.
    pub(super) fn neighbour(self, east: i32, north: i32) -> Self {
        let mask = (1 << self.step) - 1;
        Self {
            x: self.x.wrapping_add_signed(east) & mask,
            y: self.y.wrapping_add_signed(north) & mask,
            step: self.step,
        }
    }

    pub(super) fn south_west(self) -> Position {
        self.corner(self.x, self.y)
    }

    pub(super) fn north_east(self) -> Position {
        self.corner(self.x + 1, self.y + 1)
    }

    /// For a finest cell, the position that the server reports for its members.
    pub fn centre(self) -> Position {
        let (low, high) = (self.south_west(), self.north_east());
        Position { lon: (low.lon + high.lon) / 2.0, lat: (low.lat + high.lat) / 2.0 }
    }

    fn corner(self, x: u32, y: u32) -> Position {
        // Exactly 2^-step, without a division.
        let share = f64::from(1u32 << (MAX_STEP - self.step)) / f64::from(1u32 << MAX_STEP);
        Position {
            lon: -MAX_LON + f64::from(x) * share * (2.0 * MAX_LON),
            lat: -MAX_LAT + f64::from(y) * share * (2.0 * MAX_LAT),
        }
    }
}

/// `LANES[i]` keeps alternate groups of `2^i` bits.
const LANES: [u64; 6] = [
    0x5555_5555_5555_5555,
    0x3333_3333_3333_3333,
    0x0f0f_0f0f_0f0f_0f0f,
    0x00ff_00ff_00ff_00ff,
    0x0000_ffff_0000_ffff,
    0x0000_0000_ffff_ffff,
];

/// Moves bit `i` to bit `2i`.
fn spread(index: u32) -> u64 {
    (0..5).rev().fold(index.into(), |bits, i| (bits | bits << (1 << i)) & LANES[i])
}

/// Moves bit `2i` to bit `i`.
fn gather(bits: u64) -> u32 {
    (0..5).fold(bits & LANES[0], |bits, i| (bits | bits >> (1 << i)) & LANES[i + 1]) as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scores_and_positions_are_the_servers() {
        let score = score_of(Position { lon: 13.361389, lat: 38.115556 });
        assert_eq!(score, Some(3_479_099_956_230_698.0));
        let cell = score.and_then(Cell::of_score);
        assert_eq!(cell.map(|cell| cell.centre().lon), Some(13.361389338970184));
    }

    #[test]
    fn odd_scores_have_no_cell_but_fractions_do() {
        let edge = score_of(Position { lon: 180.0, lat: 0.0 }).unwrap();
        for score in [-0.5, f64::INFINITY, f64::NAN, 2f64.powi(52), edge] {
            assert_eq!(Cell::of_score(score), None, "{score}");
        }
        assert_eq!(Cell::of_score(7.9), Cell::of_score(7.0));
        assert_eq!(score_of(Position { lon: 0.0, lat: 85.06 }), None);
    }
}
