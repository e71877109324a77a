//! The promises of order and freshness hold for tiles, even when one link lags behind another.

use std::time::Duration;

use harness::Direction::FromRedis;
use harness::{Client, Flavour, Link, Redis, Relay, Sidecar, SidecarBuilder, eventually};

use super::{Mode, NEARBY, counter, in_both_modes, load_tiles, names, nearby, seed};
use crate::support::{nearside, warm};

/// Long enough for a stale answer to get in, and too short to make the heartbeat stale.
const LAG: Duration = Duration::from_millis(60);

struct Relayed {
    app: Client,
    direct: Client,
    sidecar: Sidecar,
    relay: Relay,
    mode: Mode,
    _redis: Redis,
}

impl Relayed {
    fn start(mode: Mode, sidecar: SidecarBuilder) -> Self {
        let redis = mode.server(Flavour::any()).start();
        let relay = Relay::start(redis.addr());
        let sidecar = sidecar.upstream(relay.url()).start();
        let (app, direct) = (sidecar.client(), redis.client());
        let mut relayed = Self {
            app,
            direct,
            sidecar,
            relay,
            mode,
            _redis: redis,
        };
        relayed.reset();
        relayed
    }

    /// Leaves `a`, `b` and `c` in tiles, and the link that keeps those true without its lag.
    fn reset(&mut self) {
        self.relay.heal();
        self.direct.call("DEL places");
        seed(&mut self.direct);
        // Enough answers that the tiles have paid.
        (0..10).for_each(|_| load_tiles(&mut self.app));
    }

    fn tile_link(&self) -> Link {
        self.relay.link_that_sent(if self.mode == Mode::Feed {
            "SUBSCRIBE"
        } else {
            "ZCOUNT"
        })
    }
}

#[test]
fn every_kind_of_write_through_the_sidecar_shows_at_once() {
    let writes: [&[&[&str]]; 7] = [
        &[&["ZREM", "places", "a"]],
        &[&["GEOADD", "places", "0", "0", "a"]],
        &[&["ZADD", "places", "1", "a"]],
        &[&["EVAL", "redis.call('zrem', 'places', 'a')", "0"]],
        &[&["MULTI"], &["ZREM", "places", "a"], &["EXEC"]],
        &[
            &["WATCH", "x"],
            &["MULTI"],
            &["ZREM", "places", "a"],
            &["EXEC"],
        ],
        &[
            &["FLUSHALL"],
            &[
                "GEOADD", "places", "13.402", "52.5", "b", "13.403", "52.5", "c",
            ],
        ],
    ];
    in_both_modes(|mode| {
        let mut relayed = Relayed::start(mode, nearside());
        for write in writes {
            relayed.reset();
            let mut writer = relayed.sidecar.client();
            writer.call("PING");
            relayed.tile_link().delay(FromRedis, LAG);
            writer.pipeline(write);
            assert_eq!(nearby(&mut relayed.app), "b c", "{write:?}");
        }
    });
}

#[test]
fn a_search_sees_every_write_that_came_before_a_delivered_reply() {
    in_both_modes(|mode| {
        let mut relayed = Relayed::start(mode, nearside());
        relayed.direct.ok("ACL SETUSER other on >password ~* +@all");
        for (login, reply) in [
            ("PING", "LPOP jobs"),
            ("PING", "BLPOP jobs 0"),
            ("AUTH other password", "LPOP jobs"),
        ] {
            let mut worker = relayed.sidecar.client();
            worker.call(login);
            std::thread::sleep(Duration::from_millis(300));
            relayed.reset();
            relayed.tile_link().delay(FromRedis, LAG);
            relayed.direct.pipeline(["ZREM places a", "RPUSH jobs job"]);
            assert!(!worker.call(reply).is_nil());
            assert_eq!(nearby(&mut relayed.app), "b c", "{login}, {reply}");
        }
    });
}

#[test]
fn a_hit_after_a_search_is_no_older_than_that_search() {
    let mut relayed = Relayed::start(Mode::Feed, nearside());
    relayed.direct.ok("SET status old");
    warm(&mut relayed.app, "GET status");
    load_tiles(&mut relayed.app);
    relayed
        .relay
        .link_that_sent("status")
        .delay(FromRedis, 3 * LAG);
    relayed.direct.pipeline(["SET status new", "ZREM places a"]);
    eventually("the search shows the write", || {
        nearby(&mut relayed.app) == "b c"
    });
    assert_eq!(relayed.app.call("GET status"), "new");
}

#[test]
fn searches_of_a_quiet_key_do_not_wait_for_the_feed_amid_other_traffic() {
    let mut relayed = Relayed::start(Mode::Feed, nearside());
    let app = &mut relayed.app;
    eventually("searches stop waiting", || {
        let before = counter(app, "geo_feed_waits");
        for _ in 0..20 {
            app.call("INCR n");
            assert_eq!(nearby(app), "a b c");
        }
        counter(app, "geo_feed_waits") == before
    });
}

#[test]
fn a_strict_search_sees_a_direct_write_at_once() {
    in_both_modes(|mode| {
        let mut relayed = Relayed::start(mode, nearside().args(["--consistency", "strict"]));
        nearby(&mut relayed.app);
        relayed.tile_link().delay(FromRedis, LAG);
        relayed.direct.call("ZREM places a");
        assert_eq!(nearby(&mut relayed.app), "b c");
    });
}

#[test]
fn a_silent_or_lost_feed_neither_holds_writes_up_nor_leaves_tiles_stale() {
    let mut relayed = Relayed::start(Mode::Feed, nearside());
    let feed = relayed.tile_link();
    feed.silence();
    assert_eq!(relayed.app.call("ZREM places a"), 1);
    assert_eq!(nearby(&mut relayed.app), "b c");
    relayed.direct.call("ZREM places b");
    feed.cut();
    load_tiles(&mut relayed.app);
    assert_eq!(nearby(&mut relayed.app), "c");
}

#[test]
fn tiles_do_not_outlive_their_keys_ttl() {
    in_both_modes(|mode| {
        let mut relayed = Relayed::start(mode, nearside());
        relayed.direct.ok("DEBUG SET-ACTIVE-EXPIRE 0");
        relayed.app.call("PEXPIRE places 700");
        load_tiles(&mut relayed.app);
        std::thread::sleep(Duration::from_millis(701));
        assert_eq!(nearby(&mut relayed.app), "");
    });
}

#[test]
fn what_redis_does_not_announce_shows_too() {
    in_both_modes(|mode| {
        for change in ["SWAPDB 0 1", "FLUSHDB", "SET places text"] {
            let mut relayed = Relayed::start(mode, nearside());
            relayed.direct.ok(change);
            eventually(change, || {
                let reply = relayed.app.call(NEARBY);
                reply.is_error() || names(&reply).is_empty()
            });
        }
    });
}
