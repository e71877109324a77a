//! What tiles hold, for how long, and within which limits.

use std::thread;
use std::time::Duration;

use fastrand::Rng;
use harness::{Flavour, Protocol, Redis, Sidecar, eventually};

use super::{Mode, NEARBY, counter, is_answered_by_tiles, load_tiles, pair, places, seed};
use crate::support::nearside;

fn configured(config: &str) -> (Redis, Sidecar) {
    let redis = Redis::start(Flavour::any());
    seed(&mut redis.client());
    let sidecar = nearside().upstream(redis.url()).config(config).start();
    (redis, sidecar)
}

#[test]
fn a_rule_keeps_a_key_out_of_tiles() {
    let (redis, sidecar) = configured("[[rule]]\nkeys = 'places'\nl1 = false");
    let mut app = sidecar.client();
    assert!(!(0..20).any(|_| is_answered_by_tiles(&mut app)));
    assert_eq!(redis.calls("zcount"), 0);
}

#[test]
fn searched_tiles_are_renewed_and_then_let_go() {
    let (_redis, sidecar) = configured("[geo]\nlarge_cell_ttl = '800ms'");
    let mut app = sidecar.client();
    load_tiles(&mut app);
    (0..3).for_each(|_| drop(app.call(NEARBY)));
    eventually("the tile is renewed", || {
        counter(&mut app, "geo_renewals") > 0
    });
    eventually("the tile is dropped", || {
        counter(&mut app, "geo_members") == 0
    });
}

#[test]
fn small_cells_expire_before_large_ones() {
    let (redis, sidecar) = configured("[geo]\nsmall_cell_ttl = '200ms'\nrenewals_per_second = 1");
    let mut app = sidecar.client();
    let fetches_after_a_while = |app: &mut _| {
        load_tiles(app);
        let before = counter(app, "geo_fetches");
        thread::sleep(Duration::from_millis(250));
        load_tiles(app);
        counter(app, "geo_fetches") - before
    };
    assert_eq!(fetches_after_a_while(&mut app), 0);
    places::store(
        &mut redis.client(),
        &places::clusters(&mut Rng::with_seed(5)),
    );
    assert!(fetches_after_a_while(&mut app) > 0);
}

#[test]
fn tiles_stay_within_the_budget_and_right() {
    let (redis, sidecar) = configured("[l1]\nsize = '400KiB'");
    let mut rng = Rng::with_seed(6);
    let places = places::clusters(&mut rng);
    places::store(&mut redis.client(), &places);
    let mut pair = pair(&sidecar, &redis, Protocol::Resp2);
    for _ in 0..20 {
        pair.calls((0..20).map(|_| places::read(&mut rng, &places, 2e3)));
        assert!(counter(&mut pair.through, "l1_bytes") <= 400 << 10);
    }
    assert!(counter(&mut pair.through, "geo_members") > 0);
}

#[test]
fn clients_who_want_the_same_cells_share_their_loads() {
    let (redis, sidecar) = Mode::NoFeed.stack(Flavour::any());
    let mut clients: Vec<_> = (0..20).map(|_| sidecar.client()).collect();
    clients.iter_mut().for_each(load_tiles);
    clients[0].call("ZREM places a");
    let before = redis.calls("zrangebyscore");
    redis.pause();
    clients.iter_mut().for_each(|client| client.send(NEARBY));
    redis.resume();
    assert!(
        clients
            .iter_mut()
            .all(|client| super::names(&client.reply()) == "b c")
    );
    assert_eq!(redis.calls("zrangebyscore") - before, 1);
}

#[test]
fn a_search_of_a_whole_large_set_loads_none_of_it() {
    let (redis, sidecar) = configured("");
    places::store(
        &mut redis.client(),
        &places::clusters(&mut Rng::with_seed(7)),
    );
    let mut pair = pair(&sidecar, &redis, Protocol::Resp2);
    pair.calls((0..5).map(|lon| format!("GEORADIUS places {lon} 0 30000 km DESC COUNT 1")));
    assert!(counter(&mut pair.through, "geo_fetches") > 0);
    assert_eq!(counter(&mut pair.through, "geo_members"), 0);
}
