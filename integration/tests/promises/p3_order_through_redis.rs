//! Promise 3: after a reply or a message from Redis, reads see every write that came before it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use harness::Direction::{FromRedis, ToRedis};
use harness::{Client, Flavour, Link, Protocol, Redis, Relay, eventually};

use super::relayed::{LAG, Relayed, admitted, await_blocked, await_held, catch_up, new_user};
use crate::support::{nearside, sidecar, stack, warm};

/// Changes `key` behind the sidecar's back while only the link that tracks it is slow.
fn write_unnoticed(rig: &mut Relayed, link: &Link) {
    link.delay(FromRedis, LAG);
    rig.direct.ok("SET key new");
}

#[test]
fn a_read_sees_the_writes_before_any_forwarded_reply() {
    let mut rig = Relayed::start();
    let mut worker = admitted(&rig.sidecar);
    let link = rig.cache_old("key");
    write_unnoticed(&mut rig, &link);
    worker.ok("SET lock mine NX");
    assert_eq!(rig.app.call("GET key"), "new");
}

#[test]
fn a_read_sees_the_writes_before_a_blocking_pop() {
    let mut rig = Relayed::start();
    let mut worker = rig.sidecar.client();
    let link = rig.cache_old("key");
    worker.send("BLPOP queue 0");
    await_blocked(&mut rig.direct, 1);
    write_unnoticed(&mut rig, &link);
    rig.direct.call("RPUSH queue job");
    assert_eq!(worker.reply().items()[1], "job");
    assert_eq!(rig.app.call("GET key"), "new");
}

#[test]
fn a_read_sees_the_writes_before_a_message() {
    for protocol in Protocol::BOTH {
        let mut rig = Relayed::start();
        let mut subscriber = rig.sidecar.client().speaking(protocol);
        let link = rig.cache_old("key");
        subscriber.send("SUBSCRIBE news");
        assert_eq!(subscriber.push().items()[0], "subscribe");
        write_unnoticed(&mut rig, &link);
        assert_eq!(rig.direct.call("PUBLISH news changed"), 1);
        assert_eq!(subscriber.push().items()[2], "changed");
        assert_eq!(rig.app.call("GET key"), "new");
    }
}

#[test]
fn a_silent_link_gives_up_its_entries_rather_than_hold_a_message_for_ever() {
    let mut rig = Relayed::with(nearside().env("NEARSIDE_LIMITS_TIMEOUT", "1h"));
    let mut subscriber = rig.sidecar.client();
    subscriber.call("SUBSCRIBE news");
    let link = rig.cache_old("key");
    // Just after a heartbeat, so that trust in the link outlasts the wait for it.
    let heard = link.transcript(FromRedis).len();
    eventually("a heartbeat", || link.transcript(FromRedis).len() > heard);
    thread::sleep(LAG / 10);
    link.hold(FromRedis);
    rig.direct.pipeline(["SET key new", "PUBLISH news changed"]);
    assert_eq!(subscriber.push().items()[2], "changed");
    rig.app.send("GET key");
    rig.app.is_quiet_for(LAG);
    link.release(FromRedis);
    assert_eq!(rig.app.reply(), "new");
}

#[test]
fn a_second_message_is_not_covered_by_the_first_one_s_barrier() {
    let mut rig = Relayed::start();
    let mut subscriber = rig.sidecar.client();
    let link = rig.cache_old("key");
    subscriber.call("SUBSCRIBE news");
    link.delay(FromRedis, 2 * LAG);
    rig.direct.call("PUBLISH news first");
    // The first barrier passes Redis before the write, and is still on its way back after it.
    thread::sleep(LAG);
    rig.direct.pipeline(["SET key new", "PUBLISH news second"]);
    assert_eq!(subscriber.push().items()[2], "first");
    assert_eq!(subscriber.push().items()[2], "second");
    assert_eq!(rig.app.call("GET key"), "new");
}

#[test]
fn a_read_sees_the_write_that_an_app_s_own_tracking_announced() {
    let mut rig = Relayed::start();
    let link = rig.cache_old("key");
    let mut tracker = rig.sidecar.client().speaking(Protocol::Resp3);
    tracker.ok("CLIENT TRACKING ON");
    assert_eq!(tracker.call("GET key"), "old");
    write_unnoticed(&mut rig, &link);
    assert_eq!(tracker.push().items()[0], "invalidate");
    assert_eq!(rig.app.call("GET key"), "new");
}

#[test]
fn a_read_sees_the_writes_before_another_user_s_reply() {
    let mut rig = Relayed::start();
    let link = rig.shared_link();
    let mut other = new_user(&mut rig.direct, &rig.sidecar, "other", "~* +@all");
    rig.cache_old("key");
    write_unnoticed(&mut rig, &link);
    assert_eq!(other.call("GET key"), "new");
    assert_eq!(rig.app.call("GET key"), "new");
}

#[test]
fn a_read_never_joins_a_load_that_is_older_than_a_delivered_reply() {
    let mut rig = Relayed::start();
    let mut worker = rig.sidecar.client();
    worker.send("BLPOP queue 0");
    await_blocked(&mut rig.direct, 1);
    let link = rig.read_old_once("key");
    link.hold(FromRedis);
    rig.app.send("GET key");
    await_held(&link, FromRedis, "old");
    write_unnoticed(&mut rig, &link);
    link.release(FromRedis);
    rig.direct.call("RPUSH queue job");
    assert_eq!(worker.reply().items()[1], "job");
    assert_eq!(worker.call("GET key"), "new");
}

#[test]
fn a_hit_behind_an_unanswered_command_is_checked_when_its_turn_comes() {
    let mut rig = Relayed::start();
    let link = rig.cache_old("key");
    link.hold(ToRedis);
    rig.app.send_all(["SET lock mine NX", "GET key"]);
    await_held(&link, ToRedis, "lock");
    rig.direct.ok("SET key new");
    link.release(ToRedis);
    assert_eq!([rig.app.reply(), rig.app.reply()], ["OK", "new"]);
}

#[test]
fn a_hit_behind_a_blocked_pop_is_checked_when_its_turn_comes() {
    let mut rig = Relayed::start();
    let link = rig.cache_old("key");
    rig.app.send_all(["BLPOP queue 0", "GET key"]);
    await_blocked(&mut rig.direct, 1);
    write_unnoticed(&mut rig, &link);
    rig.direct.call("RPUSH queue job");
    assert_eq!(rig.app.reply().items()[1], "job");
    assert_eq!(rig.app.reply(), "new");
}

#[test]
fn lock_read_write_across_two_sidecars_loses_no_increment() {
    const EACH: i64 = 50;
    let redis = Redis::start(Flavour::any());
    redis.client().ok("SET counter 0");
    let increment = |client: &mut Client| {
        eventually("the lock is free", || {
            client.call("SET lock mine NX") == "OK"
        });
        let next = client.call("GET counter").int() + 1;
        client.ok(format!("SET counter {next}"));
        // Leaves the counter in L1, and worth keeping there, for the next holder to make stale.
        (0..20).for_each(|_| assert_eq!(client.call("GET counter").int(), next));
        client.call("DEL lock");
    };
    let relays = [(); 2].map(|()| Relay::start(redis.addr()));
    let sidecars = relays.each_ref().map(|relay| sidecar(relay.url()));
    for (relay, sidecar) in relays.iter().zip(&sidecars) {
        warm(&mut sidecar.client(), "GET counter");
        relay
            .link_that_sent("OPTIN")
            .delay(FromRedis, Duration::from_millis(1));
    }
    thread::scope(|scope| {
        for mut client in sidecars.each_ref().map(admitted) {
            scope.spawn(move || {
                for _ in 0..EACH {
                    increment(&mut client);
                    catch_up(&mut client);
                }
            });
        }
    });
    assert_eq!(redis.client().call("GET counter").int(), 2 * EACH);
}

#[test]
fn a_hash_that_changes_while_its_field_ttls_are_read_is_not_kept() {
    let mut rig = Relayed::start();
    rig.direct.call("HSET hash field old");
    rig.app.call("HGETALL hash");
    let link = rig.shared_link();
    link.hold(FromRedis);
    rig.app.send("HGETALL hash");
    await_held(&link, FromRedis, "old");
    rig.direct.call("HSET hash field new");
    link.release(FromRedis);
    assert_eq!(rig.app.reply().items(), ["field", "old"]);
    catch_up(&mut rig.app);
    assert_eq!(rig.app.call("HGETALL hash").items(), ["field", "new"]);
}

#[test]
fn an_invalidation_that_races_a_load_is_never_lost() {
    let (redis, sidecar) = stack(Flavour::any());
    let (mut app, mut direct) = (sidecar.client(), redis.client());
    // A fresh key for each round, since one that changes this often would stop being cached.
    for key in (0..200).map(|round| format!("key:{round}")) {
        let (mut racer, written) = (sidecar.client(), AtomicBool::new(false));
        racer.call(["GET", &key]);
        thread::scope(|scope| {
            scope.spawn(|| {
                while !written.load(Ordering::SeqCst) {
                    racer.call(["GET", &key]);
                }
            });
            let reply = direct.try_call(["SET", &key, "new"]);
            written.store(true, Ordering::SeqCst);
            assert_eq!(reply.unwrap(), "OK");
        });
        catch_up(&mut app);
        assert_eq!(app.call(["GET", &key]), "new");
    }
}
