//! Promise 4: any other write shows after one hop, and what Redis does not announce within 1 s.

use std::thread;

use harness::Direction::FromRedis;
use harness::{Client, Flavour, Port, Protocol, Redis, eventually, on_every_flavour};

use super::relayed::{
    LAG, Relayed, admitted, assert_error, await_held, call_once_back, catch_up, is_sidecars_error,
    new_user, read_often, wait_out_the_bound,
};
use crate::support::{nearside, sidecar, stack, warm};

#[test]
fn a_direct_write_or_flush_shows_with_no_other_traffic() {
    on_every_flavour(|flavour| {
        let (redis, sidecar) = stack(flavour);
        let (mut app, mut direct) = (sidecar.client(), redis.client());
        for (key, write) in [
            ("a", "SET a new"),
            ("b", "DEL b"),
            ("c", "FLUSHDB"),
            ("d", "FLUSHALL"),
        ] {
            direct.ok(["SET", key, "old"]);
            catch_up(&mut app);
            assert_eq!(warm(&mut app, ["GET", key]), "old");
            direct.call(write);
            eventually(write, || app.call(["GET", key]) != "old");
        }
        assert!(sidecar.info().number("invalidations") >= 2);
    });
}

#[test]
fn an_invalidation_reaches_every_db_protocol_and_reply_of_its_key() {
    let (redis, sidecar) = stack(Flavour::any());
    let reads = [
        "HGET hash field",
        "HGETALL hash",
        "HLEN hash",
        "EXISTS hash",
    ];
    let mut pairs = Protocol::BOTH
        .map(|protocol| [sidecar.client(), redis.client()].map(|c| c.speaking(protocol)));
    for [app, direct] in &mut pairs {
        app.ok("SELECT 3");
        direct.ok("SELECT 3");
        for read in reads {
            warm(app, read);
        }
    }
    pairs[0][1].call("HSET hash field new");
    for [app, direct] in &mut pairs {
        catch_up(app);
        assert_eq!(app.pipeline(reads), direct.pipeline(reads));
    }
}

#[test]
fn a_silent_link_stops_serving_hits() {
    let mut rig = Relayed::start();
    // Only this link: a healthy connection beside it proves nothing about its invalidations.
    let link = rig.cache_old("key");
    link.hold(FromRedis);
    rig.direct.ok("SET key new");
    wait_out_the_bound();
    rig.app.send("GET key");
    rig.app.is_quiet_for(LAG);
    link.release(FromRedis);
    let reply = rig.app.reply();
    assert!(reply == "new" || is_sidecars_error(&reply), "{reply:?}");
}

#[test]
fn a_heartbeat_counts_from_when_it_was_sent() {
    let mut rig = Relayed::start();
    let link = rig.cache_old("key");
    // Heartbeats keep arriving at their usual pace, each of them too old to vouch for anything.
    link.delay(FromRedis, 15 * LAG);
    thread::sleep(10 * LAG);
    rig.direct.ok("SET key new");
    wait_out_the_bound();
    assert_ne!(rig.app.call("GET key"), "old");
}

#[test]
fn a_sidecar_that_was_frozen_serves_nothing_old_on_waking() {
    let mut rig = Relayed::start();
    let link = rig.cache_old("key");
    rig.sidecar.process().pause();
    link.hold(FromRedis);
    rig.direct.ok("SET key new");
    wait_out_the_bound();
    rig.app.send("GET key");
    rig.sidecar.process().resume();
    rig.app.is_quiet_for(LAG);
    link.release(FromRedis);
    assert_ne!(rig.app.reply(), "old");
}

#[test]
fn swapdb_shows_within_a_second() {
    on_every_flavour(|flavour| {
        let (redis, sidecar) = stack(flavour);
        let (mut app, mut direct) = (sidecar.client(), redis.client());
        direct.pipeline(["SET key old", "SELECT 1", "SET key new"]);
        assert_eq!(warm(&mut app, "GET key"), "old");
        direct.ok("SWAPDB 0 1");
        wait_out_the_bound();
        assert_eq!(app.call("GET key"), "new");
    });
}

#[test]
fn resetting_redis_s_statistics_does_not_hide_swapdb() {
    let mut rig = Relayed::start();
    rig.cache_old("key");
    rig.direct.pipeline(["SWAPDB 0 1", "CONFIG RESETSTAT"]);
    wait_out_the_bound();
    assert!(rig.app.call("GET key").is_nil());
}

#[test]
fn without_info_swapdb_still_shows_within_a_second() {
    let redis = Redis::start(Flavour::any());
    let mut direct = redis.client();
    direct.ok("ACL SETUSER app on >password ~* +@all -@dangerous");
    direct.ok("SET key old");
    let sidecar = sidecar(format!("redis://app:password@{}", redis.addr()));
    let mut app = sidecar.client();
    app.ok("AUTH app password");
    // Asking the sidecar for its hits would give it a link that may run INFO.
    eventually("the read is a hit", || {
        let before = redis.calls("get");
        app.call("GET key") == "old" && redis.calls("get") == before
    });
    direct.ok("SWAPDB 0 1");
    wait_out_the_bound();
    assert!(app.call("GET key").is_nil());
}

#[test]
fn a_user_who_may_not_track_is_served_by_redis_and_the_log_says_so() {
    for rights in [
        "~* +@all -client|tracking",
        "~* +@all -client|caching",
        "~* +@read +@write",
    ] {
        let (redis, sidecar) = stack(Flavour::any());
        let mut direct = redis.client();
        let mut app = new_user(&mut direct, &sidecar, "app", rights);
        for value in ["old", "new"] {
            direct.ok(["SET", "key", value]);
            assert_eq!(app.call("GET key"), value, "{rights}");
            assert_eq!(read_often(&mut app, "GET key"), value, "{rights}");
        }
        assert_eq!(sidecar.hits(), 0, "{rights}");
        eventually("the log says why", || {
            sidecar.log().to_lowercase().contains("track")
        });
    }
}

#[test]
fn a_demoted_primary_s_values_are_not_served() {
    let mut rig = Relayed::start();
    rig.direct.ok("CONFIG SET replica-serve-stale-data no");
    // Lets the sidecar notice that change first, so that it cannot be what empties L1.
    wait_out_the_bound();
    rig.cache_old("key");
    let unreachable = Port::reserve();
    rig.direct
        .ok(format!("REPLICAOF 127.0.0.1 {}", unreachable.number()));
    assert_error(rig.direct.call("GET key"), "MASTERDOWN");
    wait_out_the_bound();
    assert!(rig.app.call("GET key").is_error());
}

#[test]
fn nothing_is_cached_from_a_demoted_primary() {
    let mut rig = Relayed::start();
    rig.cache_old("key");
    let unreachable = Port::reserve();
    rig.direct
        .ok(format!("REPLICAOF 127.0.0.1 {}", unreachable.number()));
    wait_out_the_bound();
    let hits = rig.sidecar.hits();
    assert_eq!(read_often(&mut rig.app, "GET key"), "old");
    assert_eq!(rig.sidecar.hits(), hits);
}

/// The key's old value is gone, and its new one is both cached and tracked.
#[track_caller]
fn assert_recovers(app: &mut Client, direct: &mut Client) {
    assert_eq!(call_once_back(app, "GET key"), "new");
    assert_eq!(warm(app, "GET key"), "new");
    direct.ok("SET key newer");
    eventually("invalidations arrive again", || {
        app.call("GET key") == "newer"
    });
}

#[test]
fn a_lost_link_takes_its_entries_with_it_and_tracking_resumes() {
    let mut rig = Relayed::start();
    let link = rig.cache_old("key");
    link.hold(FromRedis);
    rig.direct.ok("SET key new");
    await_held(&link, FromRedis, "invalidate");
    link.cut();
    catch_up(&mut rig.app);
    assert_recovers(&mut rig.app, &mut rig.direct);
}

#[test]
fn tracking_resumes_on_the_server_that_takes_over() {
    let mut rig = Relayed::start();
    rig.cache_old("key");
    let successor = Redis::start(Flavour::any());
    successor.client().ok("SET key new");
    rig.relay.retarget(successor.addr());
    rig.redis.kill();
    catch_up(&mut rig.app);
    assert_recovers(&mut rig.app, &mut successor.client());
}

#[test]
fn a_link_that_vanishes_without_closing_is_replaced() {
    let mut rig = Relayed::with(nearside().env("NEARSIDE_LIMITS_TIMEOUT", "1500ms"));
    rig.cache_old("key");
    let mut waiting = admitted(&rig.sidecar);
    rig.relay.links().iter().for_each(|link| link.silence());
    rig.direct.ok("SET key new");
    assert_error(waiting.call("INCR counter"), "ERR nearside:");
    assert_recovers(&mut rig.app, &mut rig.direct);
}

#[test]
fn reconnecting_backs_off_and_then_succeeds() {
    let mut rig = Relayed::start();
    rig.cache_old("key");
    rig.relay.refuse();
    rig.relay.cut();
    rig.direct.ok("SET key new");
    let before = rig.relay.connections();
    eventually("the sidecar has tried four times", || {
        rig.relay.connections() >= before + 4
    });
    thread::sleep(3 * LAG);
    // Without a pause between them there would be thousands.
    assert!(rig.relay.connections() < before + 100);
    rig.relay.heal();
    assert_recovers(&mut rig.app, &mut rig.direct);
}
