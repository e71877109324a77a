//! Standard geohashes, the names by which people know places.
//!
//! They span the latitudes ±90° and scores do not, so a geohash is never a range of scores.

use super::cell::{Cell, MAX_STEP};
use super::sphere::Position;

/// The geohash of `position` with `precision` characters, from 1 to 12.
pub fn geohash_of(position: Position, precision: usize) -> Option<String> {
    geohash::encode(geohash::Coord { x: position.lon, y: position.lat }, precision).ok()
}

/// The centre of a geohash, or `None` unless it is 1 to 12 characters of the geohash alphabet.
pub fn geohash_centre(hash: &str) -> Option<Position> {
    if !(1..=12).contains(&hash.len()) || !hash.is_ascii() {
        return None;
    }
    let (centre, ..) = geohash::decode(hash).ok()?;
    Some(Position { lon: centre.x, lat: centre.y })
}

impl Cell {
    /// The geohash at this cell's centre, just long enough to differ from its neighbours'.
    pub fn name(self) -> String {
        let precision = (2 * usize::from(self.step) + 2).div_ceil(5);
        geohash_of(self.centre(), precision).unwrap_or_default()
    }
}

/// What GEOHASH prints: ten characters and a `0`.
pub(super) fn server_geohash(position: Position) -> [u8; 11] {
    const ALPHABET: &[u8; 32] = b"0123456789bcdefghjkmnpqrstuvwxyz";
    let bits = Cell::on_map(position, 90.0, MAX_STEP).bits();
    std::array::from_fn(|index| match index {
        10 => b'0',
        _ => ALPHABET[(bits >> (47 - 5 * index) & 31) as usize],
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const PALERMO: Position = Position { lon: 13.361389, lat: 38.115556 };

    #[test]
    fn places_and_cells_have_standard_names() {
        assert_eq!(&server_geohash(Cell::at(PALERMO, MAX_STEP).centre()), b"sqc8b49rny0");
        assert_eq!(Cell::at(PALERMO, 19).name()[..6], *"sqc8b4");
        assert!(geohash_centre("sqc8b49r").unwrap().distance(PALERMO) < 25.0);
    }

    #[test]
    fn text_that_is_no_geohash_has_no_centre() {
        for text in ["", "sqa", "SQC", "é", "sqc8b49rny000"] {
            assert_eq!(geohash_centre(text), None, "{text}");
        }
    }
}
