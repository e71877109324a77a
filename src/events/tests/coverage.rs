//! The keys that a position invalidates, against measuring the way to every cell.

use std::collections::HashSet;

use proptest::{prelude::*, test_runner::RngSeed};

use super::*;
use crate::events::{Coverage, grid::EARTH_RADIUS};

fn coverage(max_cells: usize) -> Coverage {
    Coverage::new(&settings(&format!("max_cells = {max_cells}")).searches.unwrap())
}

/// Metres on the smallest sphere that the keys allow for.
fn metres(a: Position, b: Position) -> f64 {
    let quarter = Position { lon: 0.0, lat: 0.0 }.distance(Position { lon: 0.0, lat: 90.0 });
    let far = a.distance(b);
    (if far.is_nan() { 2.0 } else { far / quarter }) * EARTH_RADIUS * std::f64::consts::FRAC_PI_2
}

/// Metres to the nearest point of a cell, which lies on its nearest meridian.
fn metres_to_cell(from: Position, centre: Position, (width, height): (f64, f64)) -> f64 {
    let east = (from.lon - centre.lon + 540.0) % 360.0 - 180.0;
    let lon = centre.lon + east.clamp(-width / 2.0, width / 2.0);
    let (south, north) = (centre.lat - height / 2.0, centre.lat + height / 2.0);
    let (sin, cos) = from.lat.to_radians().sin_cos();
    let foot = sin.atan2(cos * (from.lon - lon).to_radians().cos()).to_degrees();
    let ways =
        [south, north, foot.clamp(south, north)].map(|lat| metres(from, Position { lon, lat }));
    ways.into_iter().fold(f64::INFINITY, f64::min)
}

/// Compares within `window` rows and columns of each position, and allows no key outside it.
fn check(precision: usize, radius: f64, positions: &[Position], max_cells: usize, window: i64) {
    let coverage = coverage(max_cells);
    let combination = format!("geo:{}:{radius}:9", "0".repeat(precision));
    let keys: Vec<_> = coverage.keys(combination.as_bytes(), positions).collect();
    let mut unexplained: HashSet<_> = keys.iter().cloned().collect();
    assert_eq!(keys.len(), unexplained.len(), "a key came twice");
    assert!(keys.len() <= max_cells * positions.len());

    let (columns, rows) = (1i64 << (5 * precision).div_ceil(2), 1i64 << (5 * precision / 2));
    let size = (360.0 / columns as f64, 180.0 / rows as f64);
    let mut cells = HashSet::new();
    for at in positions {
        let (x, y) = (((at.lon + 180.0) / size.0) as i64, ((at.lat + 90.0) / size.1) as i64);
        for row in (y - window).max(0)..(y + window).min(rows) {
            let span = x - window.min(columns / 2)..x + window.min(columns / 2);
            cells.extend(span.map(|column| (column.rem_euclid(columns), row)));
        }
    }
    for (column, row) in cells {
        let lon = (column as f64 + 0.5) * size.0 - 180.0;
        let centre = Position { lon, lat: (row as f64 + 0.5) * size.1 - 90.0 };
        let ways = positions.iter().map(|&at| metres_to_cell(at, centre, size));
        let nearest = ways.fold(f64::INFINITY, f64::min);
        if nearest < radius + 0.2 {
            let key = format!("geo:{}:{radius}:9", geohash_of(centre, precision).unwrap());
            let (is_deleted, cached) =
                (unexplained.remove(key.as_bytes()), coverage.combination_of(key.as_bytes()));
            assert!(is_deleted || cached.is_none() || nearest > radius, "{key} survives");
            assert!(cached.is_none_or(|cached| cached == combination));
        }
    }
    assert!(unexplained.is_empty(), "too far away: {unexplained:?}");
}

/// Often on an edge of the map, or close to it.
fn degrees(limit: f64) -> impl Strategy<Value = f64> {
    let edge = (prop::bool::ANY, prop_oneof![Just(0.0), 0.0..1e-3, 0.0..5.0]);
    let edge =
        edge.prop_map(move |(low, inside)| if low { inside - limit } else { limit - inside });
    prop_oneof![-limit..limit, edge]
}

fn position(max_lat: f64) -> impl Strategy<Value = Position> {
    (degrees(180.0), degrees(max_lat)).prop_map(|(lon, lat)| Position { lon, lat })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn large_cells_are_those_that_a_walk_over_the_whole_earth_finds(
        precision in prop_oneof![2 => Just(1), 9 => Just(2), 1 => Just(3)],
        radius in prop_oneof![Just(0.0), 0.0..5e5, 0.0..3e6, 0.0..2.2e7],
        positions in prop::collection::vec(position(90.0), 1..3),
        max_cells in prop_oneof![Just(40), Just(2048), Just(100_000)],
    ) {
        check(precision, radius, &positions, max_cells, 256);
    }

    #[test]
    fn small_cells_are_those_that_a_walk_around_the_position_finds(
        precision in 4..=10usize,
        heights in 0.0..4.0,
        at in position(70.0),
    ) {
        let radius: f64 = heights * 2e7 / f64::from(1u32 << (5 * precision / 2));
        check(precision, radius, &[at, Position { lat: at.lat + 1e-5, ..at }], 2048, 20);
    }
}

#[test]
fn a_key_beyond_the_caps_has_no_combination() {
    let coverage = coverage(2048);
    assert_eq!(coverage.combination_of(b"geo:dr5regw:1000:100").unwrap(), "geo:0000000:1000:100");
    let long = format!("geo:dr5regw:1000:{}", "1".repeat(300));
    for key in ["dr5regw:50000", "zzzzzzz:1000", "dr5rega:1", "d:1km", "d:-1", "d:nan", "dr5re:inf"]
    {
        assert_eq!(coverage.combination_of(format!("geo:{key}:1").as_bytes()), None, "{key}");
    }
    assert_eq!(coverage.combination_of(long.as_bytes()), None);
    assert_eq!(coverage.keys(b"geo:000000000000:9999999:1", &[PARIS]).count(), 0);
}
