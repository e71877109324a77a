//! Which cells the server visits for a search, and in which order.
//!
//! Those cells can miss a part of a very large shape. An exact answer must miss it too.

use super::cell::{Cell, MAX_STEP};
use super::query::Shape;
use super::sphere::{DEGREE, EARTH_RADIUS, Position};

/// Half of the equator on the Mercator map, in metres.
const MERCATOR_MAX: f64 = 20_037_726.37;

/// Columns east and rows north of the centre.
const VISITS: [(i32, i32); 9] =
    [(0, 0), (0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, 1), (1, -1), (-1, -1)];

pub(super) struct Plan {
    cells: [Cell; 9],
    len: usize,
}

impl Plan {
    /// `None` for a centre on the eastern or northern edge of the map, which is off the grid.
    pub fn new(centre: Position, shape: Shape) -> Option<Self> {
        let (half_width, half_height) = shape.half_extent();
        let dy = half_height / EARTH_RADIUS / DEGREE;
        let poleward = if centre.lat < 0.0 { centre.lat - dy } else { centre.lat + dy };
        let dx = half_width / EARTH_RADIUS / (poleward * DEGREE).cos() / DEGREE;
        let (west, east) = (centre.lon - dx, centre.lon + dx);
        let (south, north) = (centre.lat - dy, centre.lat + dy);

        let mut home = Cell::at(centre, first_step(shape.reach(), centre.lat));
        if !home.is_on_grid() {
            return None;
        }
        let (low, high) = (home.neighbour(-1, -1).south_west(), home.neighbour(1, 1).north_east());
        if home.step > 1
            && (high.lat < north || low.lat > south || high.lon < east || low.lon > west)
        {
            home = home.ancestor(home.step - 1);
        }

        let (low, high) = (home.south_west(), home.north_east());
        let mut plan = Self { cells: [home; 9], len: 1 };
        for &(column, row) in &VISITS[1..] {
            let useless = (row < 0 && low.lat < south)
                || (row > 0 && high.lat > north)
                || (column < 0 && low.lon < west)
                || (column > 0 && high.lon > east);
            let cell = home.neighbour(column, row);
            if !(useless && home.step >= 2) && cell != plan.cells[plan.len - 1] {
                plan.cells[plan.len] = cell;
                plan.len += 1;
            }
        }
        Some(plan)
    }

    /// Distinct cells of one size, in visit order.
    pub fn cells(&self) -> &[Cell] {
        &self.cells[..self.len]
    }

    /// The smallest cell that holds them all.
    pub fn enclosure(&self) -> Cell {
        let home = self.cells[0];
        let differing =
            self.cells().iter().fold(0, |bits, cell| bits | cell.x ^ home.x | cell.y ^ home.y);
        home.ancestor(home.step - (u32::BITS - differing.leading_zeros()) as u8)
    }
}

fn first_step(mut reach: f64, lat: f64) -> u8 {
    if reach == 0.0 {
        return MAX_STEP;
    }
    let mut step = -1 - i32::from(lat.abs() > 66.0) - i32::from(lat.abs() > 80.0);
    while reach < MERCATOR_MAX {
        reach *= 2.0;
        step += 1;
    }
    step.clamp(1, MAX_STEP.into()) as u8
}
