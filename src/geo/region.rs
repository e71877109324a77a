//! The area that a search covers: cheap bounds on it, and the server's own test.
//!
//! Bounds are squared chords of the unit sphere. They settle only what lies clearly inside or
//! outside, and [`Region::contains`] decides the rest.

use std::f64::consts::FRAC_PI_2;

use super::cell::Cell;
use super::query::Shape;
use super::sphere::{DEGREE, EARTH_RADIUS, Position, UnitVector};

/// Six micrometres: a thousand times the rounding error of a chord or of the server's formula.
const SLACK: f64 = 1e-12;

/// Just under the cosine of the highest latitude.
const MIN_COS_LAT: f64 = 0.086;

pub(super) struct Region {
    centre: Position,
    cos_lat: f64,
    shape: Shape,
    /// Bounds on the east-west and north-south chords of a box.
    box_sides: Option<(f64, f64)>,
    pub vector: UnitVector,
    /// Everything nearer than this is inside.
    pub inner: f64,
    /// Everything farther than this is outside.
    pub outer: f64,
}

impl Region {
    pub fn new(centre: Position, shape: Shape) -> Self {
        let cos_lat = centre.cos_lat();
        let (half_width, half_height) = shape.half_extent();
        let across = chord_squared(half_width);
        let (inner, outer, box_sides) = match shape {
            Shape::Circle { .. } => (across, across, None),
            Shape::Box { .. } => {
                // A box measures width along each member's own parallel, whose cosine differs
                // from the centre's by no more than the angle between them.
                let (along, angle) = (chord_squared(half_height), half_height / EARTH_RADIUS);
                let inner = along.min(across * cos_lat / (cos_lat + angle));
                let outer = along + across * cos_lat / (cos_lat - angle).max(MIN_COS_LAT);
                (inner, outer, Some((widen(across), widen(along))))
            }
        };
        Self {
            centre,
            cos_lat,
            shape,
            box_sides,
            vector: UnitVector::of(centre),
            inner: narrow(inner),
            outer: widen(outer),
        }
    }

    pub fn distance(&self, position: Position) -> f64 {
        self.centre.distance_given(self.cos_lat, position)
    }

    /// The server's verdict.
    pub fn contains(&self, position: Position) -> bool {
        let outside = match self.shape {
            Shape::Circle { radius, unit } => self.distance(position) > radius * unit,
            Shape::Box { width, height, unit } => {
                let abreast = Position { lon: self.centre.lon, ..position };
                position.meridian_distance(self.centre) > height * unit / 2.0
                    || position.distance(abreast) > width * unit / 2.0
            }
        };
        !outside
    }

    /// No member of the region that lies in `cell` is nearer than this.
    pub fn nearest_in(&self, cell: Cell) -> f64 {
        let (lon, lat) = self.angles_to(cell);
        let cos_lat = (self.cos_lat - lat.far).max(MIN_COS_LAT);
        let (east, north) = (chord_squared_at_least(lon.near), chord_squared_at_least(lat.near));
        match self.box_sides {
            Some((across, along)) if north > along || cos_lat * cos_lat * east > across => {
                f64::INFINITY
            }
            _ => north + self.cos_lat * cos_lat * east,
        }
    }

    /// True only if all of `cell` is inside.
    pub fn covers(&self, cell: Cell) -> bool {
        let (lon, lat) = self.angles_to(cell);
        let cos_lat = (self.cos_lat + lat.far).min(1.0);
        lat.far * lat.far + self.cos_lat * cos_lat * lon.far * lon.far < self.inner
    }

    fn angles_to(&self, cell: Cell) -> (Angles, Angles) {
        let (middle, corner) = (cell.centre(), cell.north_east());
        let east = (middle.lon - self.centre.lon).abs();
        (
            Angles::new(east.min(360.0 - east), corner.lon - middle.lon),
            Angles::new((middle.lat - self.centre.lat).abs(), corner.lat - middle.lat),
        )
    }
}

/// Radians from the centre to the nearest and farthest parts of a cell, on one axis.
struct Angles {
    near: f64,
    far: f64,
}

impl Angles {
    fn new(to_middle: f64, half_size: f64) -> Self {
        Self {
            near: (to_middle - half_size).max(0.0) * DEGREE,
            far: (to_middle + half_size) * DEGREE,
        }
    }
}

/// A bound that every member exceeds only if the server finds it farther than `chord_squared`.
pub(super) fn widen(chord_squared: f64) -> f64 {
    (chord_squared.sqrt() + SLACK).powi(2)
}

/// The counterpart of [`widen`].
pub(super) fn narrow(chord_squared: f64) -> f64 {
    (chord_squared.sqrt() - SLACK).max(0.0).powi(2)
}

fn chord_squared(metres: f64) -> f64 {
    (2.0 * (metres / (2.0 * EARTH_RADIUS)).min(FRAC_PI_2).sin()).powi(2)
}

/// The first two terms of the sine's series never exceed it.
fn chord_squared_at_least(angle: f64) -> f64 {
    (angle - angle * angle * angle * (1.0 / 24.0)).powi(2)
}
