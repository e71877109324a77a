//! What the sidecar kept of the old primary is dropped, and each feature works on the new one.

use harness::{Client, Flavour, Redis, Sentinels, Sidecar, Value, eventually};

use super::{await_writes_to, fail_over_unnoticed, following, stack};
use crate::promises::relayed::{await_blocked, wait_out_the_bound};
use crate::support::warm;

fn fail_over(group: &Sentinels, sidecar: &Sidecar) {
    group.await_replica(1);
    fail_over_unnoticed(group, sidecar);
    await_writes_to(sidecar, &group.servers[1]);
}

#[test]
fn l1_forgets_the_old_primary_and_tracks_the_new() {
    let (group, sidecar) = stack();
    let (mut app, mut new) = (sidecar.client(), group.servers[1].client());
    app.ok("SET key old");
    warm(&mut app, "GET key");
    group.await_replica(1);
    // As if the primary's last write had not been replicated.
    new.ok("CONFIG SET replica-read-only no");
    new.ok("SET key new");
    fail_over(&group, &sidecar);

    assert_eq!(app.call("GET key"), "new");
    assert_eq!(warm(&mut app, "GET key"), "new");
    group.servers[1].client().ok("SET key newer");
    eventually("the write shows", || app.call("GET key") == "newer");
}

/// Waits until tiles find that many places. No search is repeated, so none is a kept reply.
#[track_caller]
fn await_tiles_find(app: &mut Client, places: usize) {
    eventually(&format!("tiles find {places} places"), || {
        let (hits, count) = (app.info("nearside").number("hits"), fastrand::u32(100..));
        let found = app.call(format!(
            "GEOSEARCH places FROMLONLAT 13.4 52.5 BYRADIUS 5 km ASC COUNT {count}"
        ));
        app.info("nearside").number("hits") > hits && found.items().len() == places
    });
}

#[test]
fn tiles_and_their_feed_move_to_the_new_primary() {
    let server = Redis::builder(Flavour::any());
    let group = Sentinels::of(
        server.clone().args(["--notify-keyspace-events", "KA"]),
        server,
    );
    let sidecar = following(&group).start();
    let mut app = sidecar.client();
    app.call("GEOADD places 13.401 52.5 a");
    await_tiles_find(&mut app, 1);
    fail_over(&group, &sidecar);

    let mut new = group.servers[1].client();
    new.call("GEOADD places 13.402 52.5 b");
    await_tiles_find(&mut app, 2);
    app.call("GEOADD places 13.403 52.5 c");
    await_tiles_find(&mut app, 3);
    assert!(!new.call("PUBSUB CHANNELS *places*").items().is_empty());
}

#[test]
fn leases_are_taken_on_the_new_primary() {
    let group = Sentinels::start(Flavour::any());
    let rule = "[[rule]]\nkeys = 'cache:*'\ncache = true\nwait = '60s'\nlease = '120s'";
    let [here, there] = [(); 2].map(|()| following(&group).config(rule).start());
    let one_fill = |key: &str, primary: &Redis| {
        let (mut holder, mut waiter) = (here.client(), there.client());
        let waits = there.info().number("lease_waits");
        assert!(holder.call(["GET", key]).is_nil());
        assert!(
            !primary
                .client()
                .call("KEYS nearside:lock:*")
                .items()
                .is_empty()
        );
        waiter.send(["GET", key]);
        eventually("the other reader waits", || {
            there.info().number("lease_waits") > waits
        });
        holder.ok(["SET", key, "filled"]);
        assert_eq!(waiter.reply(), "filled");
        eventually("the lock is released", || {
            primary
                .client()
                .call("KEYS nearside:lock:*")
                .items()
                .is_empty()
        });
    };
    one_fill("cache:before", &group.servers[0]);
    fail_over(&group, &here);
    await_writes_to(&there, &group.servers[1]);
    one_fill("cache:after", &group.servers[1]);
}

#[test]
fn subscribers_and_blocked_clients_are_not_left_on_the_old_primary() {
    let (group, sidecar) = stack();
    let (mut subscriber, mut worker) = (sidecar.client(), sidecar.client());
    subscriber.call("SUBSCRIBE news");
    worker.send("BLPOP jobs 0");
    let mut old = group.servers[0].client();
    await_blocked(&mut old, 1);
    fail_over(&group, &sidecar);

    subscriber.read_until_closed();
    assert!(worker.try_reply().as_ref().map_or(true, Value::is_error));
    await_blocked(&mut old, 0);
}

#[test]
fn wait_does_not_vouch_for_a_write_to_the_old_primary() {
    let (group, sidecar) = stack();
    let (mut first, mut again) = (sidecar.client(), sidecar.client());
    first.ok("SET key value");
    again.ok("SET key value");
    assert_eq!(again.call("WAIT 1 0"), 1);
    again.ok("SET key other");
    fail_over(&group, &sidecar);

    assert!(
        first
            .call("WAIT 0 0")
            .error()
            .contains("cannot wait for earlier writes")
    );
    assert!(
        again
            .try_call("WAIT 0 0")
            .as_ref()
            .map_or(true, Value::is_error)
    );
    first.ok("SET key value");
    assert_eq!(first.call("WAIT 0 0"), 0);
}

#[test]
fn a_primary_that_is_demoted_unknown_to_the_sentinels_serves_nothing() {
    let (group, sidecar) = stack();
    let (mut app, mut primary) = (sidecar.client(), group.servers[0].client());
    app.ok("SET key old");
    warm(&mut app, "GET key");
    let nowhere = harness::Port::reserve();
    primary.ok(format!("REPLICAOF 127.0.0.1 {}", nowhere.number()));
    wait_out_the_bound();

    let newcomer = following(&group).start();
    for sidecar in [&sidecar, &newcomer] {
        for read in ["GET key", "XLEN stream", "BLPOP jobs 1"] {
            assert!(sidecar.client().call(read).error().contains("not sent"));
        }
        assert!(sidecar.log().contains("is a replica"));
    }
    primary.ok("REPLICAOF NO ONE");
    await_writes_to(&sidecar, &group.servers[0]);
}
