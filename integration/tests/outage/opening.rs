//! What opens the breaker, and what does not.

use harness::{Flavour, Port, Redis, Sidecar, eventually, on_every_flavour};

use super::{
    LONG_TIMEOUT, SHORT_TIMEOUT, await_closed, await_open, breaker, caching, miss_and_fill,
    start_endless_script,
};
use crate::promises::relayed::{Relayed, admitted, assert_error, catch_up, new_user};

fn patient_stack(flavour: Flavour) -> (Redis, Sidecar) {
    let redis = Redis::start(flavour);
    let sidecar = caching(LONG_TIMEOUT).upstream(redis.url()).start();
    (redis, sidecar)
}

#[track_caller]
fn assert_never_opened(sidecar: &Sidecar) {
    let info = admitted(sidecar).info("nearside");
    assert_eq!(info.number("breaker_opens"), 0);
    assert_eq!(info.number("breaker_state"), 0);
    assert_eq!(breaker(sidecar), (200, "closed".to_owned()));
}

#[test]
fn a_silent_link_opens_it_although_no_client_is_waiting() {
    let mut rig = Relayed::with(caching(SHORT_TIMEOUT));
    rig.relay.silence();
    await_open(&rig.sidecar);
    assert_eq!(rig.app.info("nearside").number("breaker_state"), 2);
}

#[test]
fn failed_reconnects_open_it_once() {
    let (mut redis, sidecar) = patient_stack(Flavour::any());
    let mut app = admitted(&sidecar);
    assert_never_opened(&sidecar);
    redis.kill();
    await_open(&sidecar);
    assert_eq!(breaker(&sidecar), (503, "open".to_owned()));
    redis.restart();
    await_closed(&sidecar);
    assert_eq!(app.info("nearside").number("breaker_opens"), 1);
}

#[test]
fn a_server_busy_in_a_script_opens_it_until_the_script_ends() {
    on_every_flavour(|flavour| {
        let (redis, sidecar) = patient_stack(flavour);
        let (mut app, mut direct) = (admitted(&sidecar), redis.client());
        let _script = start_endless_script(redis.client());
        eventually("the breaker is open", || {
            app.call("INCR counter");
            breaker(&sidecar).0 == 503
        });
        direct.ok("SCRIPT KILL");
        await_closed(&sidecar);
        app.ok("SET key value");
    });
}

#[test]
fn a_replica_that_serves_nothing_without_its_primary_opens_it() {
    let (redis, sidecar) = patient_stack(Flavour::any());
    let (mut app, mut direct) = (admitted(&sidecar), redis.client());
    let nobody = Port::reserve();
    direct.ok("CONFIG SET replica-serve-stale-data no");
    direct.ok(format!("REPLICAOF 127.0.0.1 {}", nobody.number()));
    eventually("the breaker is open", || {
        assert!(app.call("DBSIZE").is_error());
        breaker(&sidecar).0 == 503
    });
    direct.ok("REPLICAOF NO ONE");
    await_closed(&sidecar);
}

#[test]
fn an_apps_own_errors_do_not_open_it() {
    let (redis, sidecar) = patient_stack(Flavour::any());
    let mut app = new_user(&mut redis.client(), &sidecar, "app", "~app:* +@all");
    app.ok("XGROUP CREATE app:stream group $ MKSTREAM");
    let mistakes = [
        ("GET app:stream", "WRONGTYPE"),
        ("GET other:key", "NOPERM"),
        ("SET app:key value NONSENSE", "ERR syntax"),
        ("EVALSHA ffff 0", "NOSCRIPT"),
        ("XGROUP CREATE app:stream group $", "BUSYGROUP"),
        ("RESTORE app:stream 0 payload", "BUSYKEY"),
        ("AUTH app wrong", "WRONGPASS"),
    ];
    for (request, error) in mistakes {
        for reply in app.pipeline([request; 100]) {
            assert_error(reply, error);
        }
    }
    assert_never_opened(&sidecar);
}

#[test]
fn a_script_that_returns_a_server_state_error_does_not_open_it() {
    let (_redis, sidecar) = patient_stack(Flavour::any());
    let mut app = admitted(&sidecar);
    for error in ["BUSY with a job", "LOADING a list", "MASTERDOWN again"] {
        let script = ["EVAL", "return redis.error_reply(ARGV[1])", "0", error];
        for reply in app.pipeline([script; 100]) {
            assert_error(reply, error);
        }
    }
    assert_never_opened(&sidecar);
}

/// Reads and deletes still work there.
#[test]
fn a_full_server_or_a_read_only_one_does_not_open_it() {
    let (redis, sidecar) = patient_stack(Flavour::any());
    let (mut app, mut direct) = (admitted(&sidecar), redis.client());
    let nobody = Port::reserve();
    let demote = format!("REPLICAOF 127.0.0.1 {}", nobody.number());
    direct.ok("SET key value");
    for (change, error) in [("CONFIG SET maxmemory 1", "OOM"), (&demote, "READONLY")] {
        direct.ok(change);
        eventually(error, || {
            let replies = app.pipeline(["SET other value"; 100]);
            replies.iter().all(|reply| reply.error().starts_with(error))
        });
        assert_eq!(app.call("GET key"), "value");
        direct.ok("CONFIG SET maxmemory 0");
    }
    assert_eq!(app.info("nearside").number("breaker_opens"), 0);
}

#[test]
fn a_blocked_or_subscribed_client_may_wait_longer_than_the_timeout() {
    let mut rig = Relayed::with(caching(SHORT_TIMEOUT));
    let mut subscriber = rig.sidecar.client();
    subscriber.call("SUBSCRIBE news");
    assert!(rig.app.call("BLPOP queue 3.5").is_nil());
    assert_eq!(rig.direct.call("PUBLISH news late"), 1);
    assert_eq!(subscriber.push().items()[2], "late");
    assert_never_opened(&rig.sidecar);
}

#[test]
fn a_lost_link_that_reconnects_at_once_does_not_open_it() {
    let mut rig = Relayed::with(caching(LONG_TIMEOUT));
    for _ in 0..5 {
        rig.relay.cut();
        catch_up(&mut rig.app);
    }
    assert_never_opened(&rig.sidecar);
}

#[test]
fn a_user_whose_link_can_no_longer_log_in_does_not_open_it() {
    let (redis, sidecar) = patient_stack(Flavour::any());
    let mut direct = redis.client();
    let mut former = new_user(&mut direct, &sidecar, "former", "~* +@all");
    direct.call("ACL DELUSER former");
    eventually("its client is closed", || {
        former.try_call("INCR counter").is_err()
    });
    assert_never_opened(&sidecar);
}

#[test]
fn a_server_that_takes_no_more_connections_does_not_open_it() {
    let (redis, sidecar) = patient_stack(Flavour::any());
    let (mut app, mut direct) = (admitted(&sidecar), redis.client());
    direct.ok("CONFIG SET maxclients 1");
    for count in 1..=20 {
        assert!(app.call("BLPOP queue 0.01").is_error());
        assert_eq!(app.call("INCR counter"), count);
    }
    direct.ok("CONFIG SET maxclients 100");
    assert_never_opened(&sidecar);
}

#[test]
fn a_server_that_is_loading_opens_it_until_its_data_is_back() {
    on_every_flavour(|flavour| {
        // Each key then takes 2 ms to load, and clients are answered in between.
        let slowly = "--key-load-delay 2000 --loading-process-events-interval-bytes 1024";
        let redis = Redis::builder(flavour).args(slowly.split(' ')).start();
        let sidecar = caching(LONG_TIMEOUT).upstream(redis.url()).start();
        let (mut app, mut loader, mut direct) =
            (admitted(&sidecar), redis.client(), redis.client());
        direct.ok("DEBUG POPULATE 20000");
        direct.ok("SET cache:key old");
        loader.send("DEBUG RELOAD");
        eventually("the breaker is open", || {
            app.call("INCR counter");
            breaker(&sidecar).0 == 503
        });
        assert!(sidecar.log().contains("LOADING"));
        miss_and_fill(&mut app, "cache:key", "new");
        std::thread::sleep(std::time::Duration::from_millis(500));
        assert_eq!(breaker(&sidecar).1, "open");

        direct.ok("CONFIG SET key-load-delay 0");
        assert_eq!(loader.reply(), "OK");
        await_closed(&sidecar);
        assert_eq!(app.call("GET key:0"), "value:0");
        assert_eq!(direct.call("EXISTS cache:key"), 0);
    });
}

#[test]
fn a_client_whose_pinned_link_is_ready_only_after_it_opens_is_answered() {
    let redis = Redis::start(Flavour::any());
    let relay = harness::Relay::start(redis.addr());
    let sidecar = caching(LONG_TIMEOUT).upstream(relay.url()).start();
    let mut client = sidecar.client();
    client.ok("SET key value");
    relay.hold(harness::Direction::FromRedis);
    client.send("BLPOP queue 0");
    let pinned = relay.link_that_sent("HELLO\r\n$1\r\n2\r\n");
    relay.refuse();
    let others = relay
        .links()
        .into_iter()
        .filter(|link| link.addr() != pinned.addr());
    others.for_each(|link| link.cut());
    await_open(&sidecar);
    pinned.release(harness::Direction::FromRedis);
    assert!(client.reply().error().contains("not sent"));
}
