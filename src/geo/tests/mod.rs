mod model;

use super::search::MAX_WORK;
use super::*;
use model::{Model, TTLS};

const NEAREST: &str = "FROMLONLAT 10 50 BYRADIUS 500 km COUNT 20";
const ALL: &str = "FROMLONLAT 10 50 BYRADIUS 500 km";

/// A city, the origin of the map, the antimeridian and both poles.
const SITES: [(f64, f64); 5] =
    [(10.0, 50.0), (0.0, 0.0), (180.0, -17.0), (-60.0, 84.9), (179.9, -85.0)];

fn somewhere(model: &mut Model) -> Position {
    let site = SITES[model.rng.usize(..SITES.len())];
    let spread = [1e-5, 0.01, 0.01, 1.0, 40.0][model.rng.usize(..5)];
    model.near(site, spread)
}

fn someone(model: &mut Model) -> String {
    format!("m{}", model.rng.u32(..4_000))
}

fn random_write(model: &mut Model) {
    let (name, position) = (someone(model), somewhere(model));
    let odd = [-1.0, -0.0, 0.5, f64::INFINITY, 2f64.powi(52), score_of(position).unwrap() + 0.5];
    match model.rng.usize(..80) {
        kind @ 0..6 => model.set(&name, odd[kind]),
        6..14 => model.remove(&name),
        _ => model.add(&name, position),
    }
}

fn random_search(model: &mut Model) -> String {
    let (Position { lon, lat }, name) = (somewhere(model), someone(model));
    let rng = &mut model.rng;
    let origin = if rng.u8(..4) == 0 {
        format!("FROMMEMBER {name}")
    } else {
        format!("FROMLONLAT {lon} {lat}")
    };
    let size = 10f64.powf(rng.f64() * 8.5 - 1.0);
    let shape = match rng.u8(..20) {
        0 => "BYRADIUS 0 m".into(),
        1..10 => format!("BYRADIUS {size} m"),
        _ => format!("BYBOX {size} {} ft", size * 10f64.powf(rng.f64() * 2.0 - 1.0)),
    };
    let order = ["", "ASC", "DESC"][rng.usize(..3)];
    let count = [1, 5, 20, 200, 2_000][rng.usize(..5)];
    let count = match rng.u8(..4) {
        0 => String::new(),
        1 => format!("COUNT {count} ANY"),
        _ => format!("COUNT {count}"),
    };
    format!("{origin} {shape} {order} {count} WITHDIST")
}

#[test]
fn searches_equal_a_full_scan_while_members_move_and_tiles_come_and_go() {
    for seed in 0..3 {
        let mut model = Model::new(seed);
        (0..6_000).for_each(|_| random_write(&mut model));
        let mut answered = 0;
        for round in 0..600 {
            (0..5).for_each(|_| random_write(&mut model));
            model.now += 10;
            if round % 40 == 0 {
                model.tiles.evict(model.tiles.bytes() / 3, model.now);
                model.audit();
            }
            let search = random_search(&mut model);
            answered += usize::from(model.check(&search));
        }
        assert!(answered > 500, "{answered}");
    }
}

#[test]
fn a_member_exactly_on_the_rim_is_in_and_one_a_hair_beyond_is_out() {
    let mut model = Model::town(500, 0.01);
    for id in 0..100 {
        let score = model.score(format!("place:{id}").as_bytes()).unwrap();
        let metres =
            Position { lon: 10.0, lat: 50.0 }.distance(Cell::of_score(score).unwrap().centre());
        for radius in [metres, metres.next_down()] {
            assert!(model.check(&format!("FROMLONLAT 10 50 BYRADIUS {radius} m DESC COUNT 1")));
        }
    }
}

#[test]
fn a_member_that_the_servers_cells_miss_is_missed() {
    let mut model = Model::new(0);
    model.add("missed", Position { lon: 13.7, lat: 82.1 });
    for (radius, reply) in [(1234, "*0\r\n"), (3000, "*1\r\n$6\r\nmissed\r\n")] {
        let (search, mut out) = (format!("FROMLONLAT -56.7 79.1 BYRADIUS {radius} km"), Vec::new());
        assert!(model.check(&search));
        let _ = model.tiles.search(&model::query(&search), 0, false, &mut out);
        assert_eq!(out, reply.as_bytes());
    }
}

#[test]
fn a_wide_search_loads_only_what_it_needs_or_nothing() {
    let mut model = Model::town(3 * MAX_WORK, 0.1);
    assert!(!model.check(ALL));
    assert_eq!(model.loads, 0);
    assert_eq!(model.attempt(ALL), Outcome::Forward);
    assert!(model.check(NEAREST));
    assert!(model.check(&format!("{ALL} COUNT 20 ANY")));
    assert!(model.tiles.members() < 1_000, "{}", model.tiles.members());
}

#[test]
fn a_set_that_has_shrunk_is_served_again() {
    let mut model = Model::town(MAX_WORK + 100, 0.1);
    assert!(!model.check(ALL));
    (100..MAX_WORK).for_each(|id| model.remove(&format!("place:{id}")));
    model.now += TTLS.small;
    assert!(model.check(ALL));
}

#[test]
fn a_sparse_set_is_one_load() {
    let mut model = Model::town(100, 30.0);
    assert!(model.check("FROMLONLAT 10 50 BYRADIUS 1 km"));
    assert!(model.check("FROMLONLAT -120 -30 BYBOX 900 900 km"));
    assert_eq!(model.loads, 1);
}

#[test]
fn a_growing_tile_splits_without_a_load() {
    let mut model = Model::new(0);
    assert!(model.check(NEAREST));
    for id in 0..2_000 {
        let position = model.near((10.0, 50.0), 0.01);
        model.add(&id.to_string(), position);
    }
    assert_eq!(model.attempt(ALL), Outcome::Answered);
    assert!(model.check(ALL));
    assert!(model.tiles.list().iter().all(|tile| tile.members < Fetch::limit(tile.cell)));
    model.audit();
}

#[test]
fn a_cell_that_filled_up_after_its_count_is_loaded_by_quarters() {
    let mut model = Model::town(1_000, 0.1);
    model.tiles.counted(Cell::WORLD, 1, 0);
    assert!(model.check(ALL));
    assert_eq!(model.tiles.members(), 1_000);
}

#[test]
fn cells_that_no_tile_can_hold_are_forwarded() {
    let here = Position { lon: 10.0, lat: 50.0 };
    let mut crowd = Model::new(0);
    (0..1_000).for_each(|id| crowd.add(&id.to_string(), here));
    assert!(crowd.check(NEAREST));
    (1_000..3_000).for_each(|id| crowd.add(&id.to_string(), here));
    assert!(!crowd.check(NEAREST));

    let mut verbose = Model::town(10, 0.1);
    assert!(verbose.check(NEAREST));
    verbose.add(&"x".repeat(70_000), here);
    assert!(!verbose.check(NEAREST));
}

#[test]
fn large_cells_outlive_small_ones() {
    let mut model = Model::town(2_000, 0.01);
    let far = "FROMLONLAT -100 -40 BYRADIUS 1 km";
    assert!(model.check(NEAREST) && model.check(far));
    model.now = TTLS.small;
    assert!(matches!(model.attempt(NEAREST), Outcome::Fetch(_)));
    assert_eq!(model.attempt(far), Outcome::Answered);
    model.now = TTLS.large;
    assert!(matches!(model.attempt(far), Outcome::Fetch(_)));
    model.tiles.sweep(model.now);
    assert_eq!(model.tiles.bytes(), size_of::<Tiles>());
}

#[test]
fn many_tiles_that_expire_together_are_swept_in_pieces() {
    let mut model = Model::town(3 * MAX_WORK, 0.1);
    for step in 0..400 {
        let (lon, lat) = (9.8 + f64::from(step % 20) * 0.02, 49.8 + f64::from(step / 20) * 0.02);
        model.check(&format!("FROMLONLAT {lon} {lat} BYRADIUS 1 km COUNT 1"));
    }
    let resident = model.tiles.members();
    assert!(model.tiles.sweep(TTLS.large), "{resident}");
    assert!(model.tiles.members() > resident.saturating_sub(MAX_WORK + 256));
    model.audit();
    while model.tiles.sweep(TTLS.large) {}
    assert_eq!(model.tiles.bytes(), size_of::<Tiles>());
}

#[test]
fn very_busy_tiles_still_rank_by_their_searches() {
    fastrand::seed(1);
    let mut model = Model::town(1_000, 0.05);
    assert!(model.check(ALL));
    for (name, times) in [("place:1", 5_000), ("place:2", 50_000)] {
        for _ in 0..times {
            model.tiles.score(name.as_bytes(), model.now).unwrap();
        }
    }
    let [first, second] = model.tiles.most_searched(2)[..] else { panic!() };
    assert!(first.cell.holds(model.score(b"place:2").unwrap()));
    assert!(first.heat > 4 * second.heat && second.heat > 2_000, "{first:?} {second:?}");
}

#[test]
fn the_most_searched_tiles_are_renewed_first_and_evicted_last() {
    let mut model = Model::town(4_000, 0.05);
    assert!(model.check(ALL));
    (0..10).for_each(|_| assert!(model.check(NEAREST)));
    assert_eq!(model.tiles.due(TTLS.small - 1, 9), []);

    model.now = TTLS.small - 1;
    let due = model.tiles.due(TTLS.small, 9);
    due.iter().for_each(|tile| model.fetch(Fetch::Load(tile.cell)));
    let (before, wanted) = (model.tiles.bytes(), model.tiles.bytes() / 2);
    let freed = model.tiles.evict(wanted, model.now);
    assert!(freed >= wanted && model.tiles.bytes() == before - freed);
    model.now = TTLS.small;
    assert_eq!(model.attempt(NEAREST), Outcome::Answered);
    assert!(matches!(model.attempt(ALL), Outcome::Fetch(_)));

    model.tiles.evict(usize::MAX, model.now);
    assert_eq!(model.tiles.bytes(), size_of::<Tiles>());
}

#[test]
fn a_member_costs_under_200_bytes_however_often_it_moves() {
    let mut model = Model::town(4_000, 0.05);
    assert!(model.check(ALL));
    for id in 0..20_000 {
        let position = model.near((10.0, 50.0), 0.05);
        model.add(&format!("place:{}", id % 4_000), position);
        assert!(model.tiles.bytes() < 200 * model.tiles.members());
    }
}

#[test]
fn look_ups_print_the_servers_replies_or_nothing() {
    let mut model = Model::new(0);
    model.add("Palermo", Position { lon: 13.361389, lat: 38.115556 });
    model.add("Catania", Position { lon: 15.087269, lat: 37.502669 });
    assert!(model.check("FROMMEMBER Palermo BYRADIUS 1 m"));
    let reply = |lookup, args: &[&str], now| {
        let mut out = Vec::new();
        let answered =
            model.tiles.look_up(lookup, args.iter().map(|arg| arg.as_bytes()), now, true, &mut out);
        assert_eq!(answered, !out.is_empty());
        String::from_utf8(out).unwrap()
    };
    assert_eq!(reply(Lookup::Distance, &["Palermo", "Catania", "KM"], 0), "$8\r\n166.2742\r\n");
    assert_eq!(reply(Lookup::Geohashes, &["Catania"], 0), "*1\r\n$11\r\nsqdtr74hyu0\r\n");
    assert_eq!(
        reply(Lookup::Positions, &["Palermo"], 0),
        "*1\r\n*2\r\n,13.36138933897018433\r\n,38.11555639549629859\r\n"
    );
    assert_eq!(reply(Lookup::Positions, &["Palermo", "Rome"], 0), "");
    assert_eq!(reply(Lookup::Positions, &["Palermo"], TTLS.large), "");
    assert_eq!(reply(Lookup::Distance, &["Palermo", "Catania", "km", "x"], 0), "");
}

#[test]
fn fetches_ask_for_a_half_open_range_of_scores() {
    let mut out = Vec::new();
    Fetch::Count(Cell::of_bits(7)).write_command(b"k", &mut out);
    assert_eq!(out, b"*4\r\n$6\r\nZCOUNT\r\n$1\r\nk\r\n$1\r\n7\r\n$2\r\n(8\r\n");
}
