//! Positions and the distance between them.
//!
//! The order of operations is the server's: regrouping them changes the last bits, and with them
//! the members found on a rim.

pub(super) const EARTH_RADIUS: f64 = 6_372_797.560_856;
pub(super) const MAX_LAT: f64 = 85.051_128_78;
pub(super) const MAX_LON: f64 = 180.0;
pub(super) const DEGREE: f64 = std::f64::consts::PI / 180.0;

/// A place on Earth, in degrees.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Position {
    pub lon: f64,
    pub lat: f64,
}

impl Position {
    /// Whether the server accepts this position in a GEO command.
    pub fn is_valid(self) -> bool {
        self.lon.abs() <= MAX_LON && self.lat.abs() <= MAX_LAT
    }

    /// Metres to `other`, as the server computes them.
    pub fn distance(self, other: Self) -> f64 {
        self.distance_given(self.cos_lat(), other)
    }

    /// [`Self::distance`], for callers that measure often from one position.
    pub(super) fn distance_given(self, cos_lat: f64, other: Self) -> f64 {
        let v = ((other.lon * DEGREE - self.lon * DEGREE) / 2.0).sin();
        if v == 0.0 {
            return self.meridian_distance(other);
        }
        let u = ((other.lat * DEGREE - self.lat * DEGREE) / 2.0).sin();
        2.0 * EARTH_RADIUS * (u * u + cos_lat * other.cos_lat() * v * v).sqrt().asin()
    }

    pub(super) fn meridian_distance(self, other: Self) -> f64 {
        EARTH_RADIUS * (other.lat * DEGREE - self.lat * DEGREE).abs()
    }

    pub(super) fn cos_lat(self) -> f64 {
        (self.lat * DEGREE).cos()
    }
}

/// A position on the unit sphere. The chord between two of them grows with their distance and
/// needs no trigonometry.
#[derive(Clone, Copy, Debug)]
pub(super) struct UnitVector([f64; 3]);

impl UnitVector {
    pub fn of(position: Position) -> Self {
        let (sin_lon, cos_lon) = (position.lon * DEGREE).sin_cos();
        let (sin_lat, cos_lat) = (position.lat * DEGREE).sin_cos();
        Self([cos_lat * cos_lon, cos_lat * sin_lon, sin_lat])
    }

    pub fn chord_squared(&self, other: &Self) -> f64 {
        let (x, y, z) = (self.0[0] - other.0[0], self.0[1] - other.0[1], self.0[2] - other.0[2]);
        x * x + y * y + z * z
    }
}
