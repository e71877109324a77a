//! The index of live keys, against naming every cell.

use std::collections::HashSet;

use super::*;
use crate::events::LiveKeys;

fn index(more: &str) -> LiveKeys {
    LiveKeys::new(&settings(more).searches.unwrap())
}

#[test]
fn it_gives_up_once_the_live_keys_that_naming_every_cell_would_find() {
    let (coverage, mut random) =
        (Coverage::new(&settings("").searches.unwrap()), fastrand::Rng::with_seed(1));
    for centre in
        [PARIS, LIMA, Position { lon: 179.999, lat: 70.0 }, Position { lon: 0.0, lat: 0.0 }]
    {
        let mut nearby = || Position {
            lon: (centre.lon + random.f64() * 0.1 + 179.95) % 360.0 - 180.0,
            lat: centre.lat + random.f64() * 0.04 - 0.02,
        };
        let (mut index, mut live) = (index(""), HashSet::new());
        for number in 0..3000 {
            let (precision, radius) = [(7, 1000), (6, 1000), (8, 100), (5, 0)][number % 4];
            let key = format!("geo:{}:{radius}:9", geohash_of(nearby(), precision).unwrap());
            index.note(key.as_bytes(), || true);
            live.insert(Bytes::from(key));
        }
        let combinations: Vec<_> = index.combinations().cloned().collect();
        let before = live.len();
        for _ in 0..10 {
            let positions = [nearby(), nearby()];
            let named = combinations.iter().flat_map(|it| coverage.keys(it, &positions));
            let mut expected: Vec<_> = named.filter(|key| live.remove(key)).collect();
            let mut taken = index.take(&positions);
            expected.sort();
            taken.sort();
            assert_eq!(taken, expected);
        }
        assert!((1..before).contains(&live.len()));
    }
}

#[test]
fn keys_beyond_the_caps_go_with_any_event() {
    let mut index = index("max_combinations = 1");
    index.note(b"geo:u09tvw0:50000:1", || true);
    index.note(b"geo:of:another:rule", || false);
    assert_eq!(index.take(&[LIMA]), ["geo:u09tvw0:50000:1"]);

    (0..5).for_each(|limit| index.note(format!("geo:u09tv:9:{limit}").as_bytes(), || true));
    assert!(index.has_too_many_combinations());
    let surplus = index.take_surplus(&["geo:00000:9:3".into()]);
    assert!(surplus.len() == 3 && !surplus.contains(&"geo:u09tv:9:3".into()), "{surplus:?}");
    assert_eq!(index.take(&[PARIS]).len(), 2);
}

#[test]
fn it_says_when_it_has_left_a_key_out() {
    let (mut index, long) = (index(""), "x".repeat(1 << 20));
    let mut note = |number: usize| {
        index.note(format!("{number}{long}").as_bytes(), || true);
        index.has_overflowed()
    };
    assert_eq!((0..100).find(|&number| note(number)), Some(40));
}

#[test]
fn a_full_index_keeps_the_combinations_of_the_keys_that_it_left_out() {
    let (mut index, long) = (index(""), "x".repeat(1 << 20));
    index.note(search_at(PARIS).as_bytes(), || true);
    (0..41).for_each(|number| index.note(format!("{number}{long}").as_bytes(), || true));
    index.note(search_at(LIMA).as_bytes(), || true);
    index.note(b"geo:u09tv:9:1", || true);
    index.take(&[PARIS]);
    let mut combinations: Vec<_> = index.combinations().collect();
    combinations.sort();
    assert_eq!(combinations, ["geo:000000:500:10", "geo:00000:9:1"]);
}
