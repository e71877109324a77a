//! Answers from a whole sorted set, for a server that has no Redis to forward to.
//!
//! Unlike a search of tiles, it takes a set and a search of any size. Replies are Redis 8's, in RESP3.

use super::{
    cell::Cell,
    dialect::Dialect,
    names::server_geohash,
    plan::Plan,
    query::{Order, Origin, Query, parse_unit},
    region::Region,
    reply,
    sphere::{MAX_LAT, MAX_LON, Position},
};

/// Degrees: less than the finest cell, and enough to bring the map's far edges onto the grid.
const INSIDE_EDGE: f64 = 1e-9;

/// Where the server says that a member with this score is.
pub fn position_of(score: f64) -> Position {
    let centre = Cell::of_bits(score as u64 & (u64::MAX >> 2)).centre();
    Position { lon: centre.lon.min(MAX_LON), lat: centre.lat.min(MAX_LAT) }
}

pub fn metres_in(unit: &[u8]) -> Option<f64> {
    parse_unit(unit)
}

pub fn write_position(position: Position, out: &mut Vec<u8>) {
    let [lon, lat] = [position.lon, position.lat].map(|degrees| {
        let mut text = Vec::new();
        Dialect::Shortest.write(degrees, &mut text);
        text
    });
    reply::coordinates([&lon, &lat], true, out);
}

pub fn write_geohash(position: Position, out: &mut Vec<u8>) {
    reply::bulk(&server_geohash(position), out);
}

pub fn write_distance(metres: f64, unit: f64, out: &mut Vec<u8>) {
    reply::distance(metres, unit, out);
}

impl Query<'_> {
    /// Appends the reply. `between` gives the members with scores from one to another, both
    /// included, in order. `None` if the search starts from a member and not from a position.
    pub fn scan<'m, Members: Iterator<Item = (&'m [u8], f64)>>(
        &self,
        between: impl Fn(f64, f64) -> Members,
        out: &mut Vec<u8>,
    ) -> Option<()> {
        let Origin::Position(centre) = self.origin else { return None };
        let on_grid = Position {
            lon: centre.lon.min(MAX_LON - INSIDE_EDGE),
            lat: centre.lat.min(MAX_LAT - INSIDE_EDGE),
        };
        let (plan, region) = (Plan::new(on_grid, self.shape)?, Region::new(centre, self.shape));
        let mut found: Vec<_> = (plan.cells().iter().map(|cell| cell.scores()))
            .flat_map(|scores| between(scores.start as f64, (scores.end as f64).next_down()))
            .map(|(name, score)| (name, score, position_of(score)))
            .filter(|&(.., position)| region.contains(position))
            .map(|(name, score, position)| (region.distance(position), name, score, position))
            .take(if self.any { self.count } else { usize::MAX })
            .collect();
        match self.order {
            Some(Order::Nearest) => found.sort_by(|a, b| a.0.total_cmp(&b.0)),
            Some(Order::Farthest) => found.sort_by(|a, b| b.0.total_cmp(&a.0)),
            None => {}
        }
        found.truncate(self.count);

        let with = self.with;
        let extras =
            [with.distance, with.hash, with.coordinates].map(usize::from).iter().sum::<usize>();
        reply::array(found.len(), out);
        for (metres, name, score, position) in found {
            if extras > 0 {
                reply::array(1 + extras, out);
            }
            reply::bulk(name, out);
            if with.distance {
                write_distance(metres, self.shape.unit(), out);
            }
            if with.hash {
                reply::integer(score as u64, out);
            }
            if with.coordinates {
                write_position(position, out);
            }
        }
        Some(())
    }
}
