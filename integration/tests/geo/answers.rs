//! Tiles give the server's own replies.

use fastrand::Rng;
use harness::{Flavour, Protocol, Redis, on_every_flavour};

use super::places::{self, Place};
use super::{Mode, NEARBY, counter, in_both_modes, load_tiles, nearby, pair};
use crate::differential::Twins;
use crate::support::{nearside, sidecar};

const READS: usize = 400;

fn agree_on(places: &[Place], max_metres: f64, server: Redis, rng: &mut Rng) {
    places::store(&mut server.client(), places);
    let sidecar = sidecar(server.url());
    for protocol in Protocol::BOTH {
        let mut pair = pair(&sidecar, &server, protocol);
        let before = sidecar.hits();
        for _ in 0..READS / 8 {
            pair.pipeline((0..8).map(|_| places::read(rng, places, max_metres)));
        }
        let hits = sidecar.hits() - before;
        assert!(hits > READS as u64 / 2, "tiles answered only {hits}");
    }
}

#[test]
fn searches_among_clusters_equal_the_servers() {
    let mut rng = Rng::with_seed(1);
    let places = places::clusters(&mut rng);
    on_every_flavour(|flavour| {
        agree_on(&places, 300e3, Mode::Feed.server(flavour).start(), &mut rng)
    });
}

#[test]
fn searches_among_the_worlds_towns_equal_the_servers() {
    let (mut rng, places) = (Rng::with_seed(2), places::cities());
    assert!(places.len() > 100_000);
    on_every_flavour(|flavour| agree_on(&places, 400e3, Redis::start(flavour), &mut rng));
}

#[test]
fn pipelines_of_searches_and_writes_equal_a_twins() {
    on_every_flavour(|flavour| {
        in_both_modes(|mode| {
            let mut rng = Rng::with_seed(3);
            let places = &places::clusters(&mut rng)[..1500];
            let twins = Twins::with(mode.server(flavour), nearside());
            places::store(&mut twins.behind.client(), places);
            places::store(&mut twins.twin.client(), places);
            let mut pair = pair(&twins.sidecar, &twins.twin, Protocol::Resp2);
            for _ in 0..100 {
                pair.pipeline((0..6).map(|_| {
                    match rng.usize(..3) {
                        0 => places::write(&mut rng, places, places.len())
                            .split(' ')
                            .map(str::to_owned)
                            .collect(),
                        _ => places::read(&mut rng, places, 100e3),
                    }
                }));
            }
            let patches = twins.sidecar.info().number("geo_patches");
            assert_eq!(patches > 0, mode == Mode::Feed, "{patches} patches");
        });
    });
}

#[test]
fn errors_stores_and_odd_keys_are_the_servers() {
    on_every_flavour(|flavour| {
        let (redis, sidecar) = Mode::Feed.stack(flavour);
        let mut pair = pair(&sidecar, &redis, Protocol::Resp3);
        pair.direct.ok("SET text value");
        pair.direct
            .call("ZADD ranks -1 below 1.5 fraction inf above");
        for _ in 0..5 {
            load_tiles(&mut pair.through);
            pair.calls([
                "GEOSEARCH",
                "GEOSEARCH places FROMMEMBER nobody BYRADIUS 1 km",
                "GEOSEARCH places FROMLONLAT 13.4 86 BYRADIUS 1 km",
                "GEOSEARCH places FROMLONLAT 13.4 52.5 BYRADIUS 1 km COUNT 0",
                "GEOSEARCH places FROMLONLAT 13.4 52.5 BYRADIUS 1 km SOMEHOW",
                "GEOSEARCH text FROMLONLAT 13.4 52.5 BYRADIUS 1 km",
                "GEOSEARCH missing FROMLONLAT 13.4 52.5 BYRADIUS 1 km",
                "GEOSEARCH ranks FROMLONLAT -179.9 -85 BYRADIUS 100 km WITHHASH",
                "GEORADIUS places 13.4 52.5 1 km STORE copy",
                "GEOADD text 1 2 a",
                "GEOPOS places a nobody",
                "GEODIST places a nobody",
                "GEODIST places a b yards",
            ]);
        }
    });
}

#[test]
fn look_ups_of_resident_members_do_not_reach_redis() {
    let (redis, sidecar) = Mode::NoFeed.stack(Flavour::any());
    let mut pair = pair(&sidecar, &redis, Protocol::Resp2);
    load_tiles(&mut pair.through);
    for command in ["GEOPOS", "GEOHASH", "GEODIST"] {
        pair.call([command, "places", "a", "b"]);
        let before = sidecar.hits();
        pair.call([command, "places", "c", "a"]);
        assert_eq!(sidecar.hits(), before + 1, "{command}");
    }
}

#[test]
fn each_db_has_tiles_of_its_own() {
    in_both_modes(|mode| {
        let (_redis, sidecar) = mode.stack(Flavour::any());
        let (mut zero, mut three) = (sidecar.client(), sidecar.client());
        three.ok("SELECT 3");
        three.call("GEOADD places 13.4 52.5 x");
        load_tiles(&mut zero);
        load_tiles(&mut three);
        three.call("GEOADD places 13.41 52.5 y");
        assert_eq!(nearby(&mut zero), "a b c");
        assert_eq!(nearby(&mut three), "x y");
    });
}

#[test]
fn searches_behind_an_unanswered_command_wait_instead_of_reaching_redis() {
    in_both_modes(|mode| {
        let (_redis, sidecar) = mode.stack(Flavour::any());
        let mut app = sidecar.client();
        load_tiles(&mut app);
        let before = counter(&mut app, "hits");
        let searches = (10..110).map(|count| format!("{NEARBY} COUNT {count}"));
        let replies = app.pipeline(["INCR n".to_owned()].into_iter().chain(searches));
        assert!(
            replies[1..]
                .iter()
                .all(|reply| super::names(reply) == "a b c")
        );
        assert_eq!(counter(&mut app, "hits") - before, 100);
    });
}
