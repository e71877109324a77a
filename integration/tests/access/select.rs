//! A user who loses the right to SELECT while its clients are in several dbs.

use harness::{Direction, Flavour, on_every_flavour};

use super::logged_in;
use crate::promises::relayed::{Relayed, assert_error, await_held, new_user, wait_out_the_bound};
use crate::support::{stack, warm};

#[test]
fn writes_on_their_way_still_land_in_their_own_db() {
    let mut rig = Relayed::start();
    let mut zero = new_user(&mut rig.direct, &rig.sidecar, "app", "~* +@all");
    let mut one = logged_in(rig.sidecar.client(), "app");
    one.ok("SELECT 1");
    one.ok("SET first one");
    zero.ok("SET first zero");

    rig.relay.hold(Direction::ToRedis);
    one.send_all(["SET key one", "INCR counter"]);
    await_held(
        &rig.relay.link_that_sent("one"),
        Direction::ToRedis,
        "counter",
    );
    zero.send("SET key zero");
    rig.direct.ok("ACL SETUSER app -select");
    rig.relay.release(Direction::ToRedis);

    assert_eq!([one.reply(), zero.reply()], ["OK", "OK"]);
    assert_eq!(one.reply(), 1);
    assert_eq!(rig.direct.call("GET key"), "zero");
    assert_eq!(rig.direct.call("EXISTS counter"), 0);
    rig.direct.ok("SELECT 1");
    assert_eq!(rig.direct.call("GET key"), "one");
}

#[test]
fn clients_stay_in_their_dbs_as_on_redis() {
    on_every_flavour(|flavour| {
        let (redis, sidecar) = stack(flavour);
        let mut direct = redis.client();
        let mut one = new_user(&mut direct, &sidecar, "app", "~* +@all");
        one.ok("SELECT 1");
        one.ok("SET key one");
        direct.ok("ACL SETUSER app -select");
        wait_out_the_bound();

        let mut zero = logged_in(sidecar.client(), "app");
        assert_error(zero.call("SELECT 1"), "NOPERM");
        assert!(zero.call("GET key").is_nil());
        assert_error(one.call("SELECT 0"), "NOPERM");
        assert_eq!(warm(&mut one, "GET key"), "one");
    });
}

#[test]
fn a_link_that_cannot_return_to_its_db_runs_nothing() {
    let (redis, sidecar) = stack(Flavour::any());
    let mut direct = redis.client();
    let mut app = new_user(&mut direct, &sidecar, "app", "~* +@all");
    app.ok("SELECT 1");
    app.ok("SET first one");
    direct.ok("ACL SETUSER app -select");
    direct.call("CLIENT KILL USER app");
    harness::eventually("the client is closed", || {
        app.try_call("SET key one").is_err()
    });
    assert_eq!(direct.call("DBSIZE"), 0);
}

#[test]
fn a_user_who_may_select_only_one_db_still_gets_a_pinned_link_in_db_0() {
    let (redis, sidecar) = stack(Flavour::any());
    let mut direct = redis.client();
    let mut three = new_user(&mut direct, &sidecar, "app", "~* +@all -select +select|3");
    three.ok("SELECT 3");
    direct.call("RPUSH jobs zero");
    let mut zero = logged_in(sidecar.client(), "app");
    assert_eq!(zero.call("BLPOP jobs 1").items()[1], "zero");
}

#[test]
fn a_select_that_meets_maxclients_is_logged() {
    let (redis, sidecar) = stack(Flavour::any());
    let (mut direct, mut app) = (redis.client(), sidecar.client());
    app.ok("SET key zero");
    direct.ok("CONFIG SET maxclients 1");
    assert!(app.call("SELECT 7").is_error());
    assert_eq!(app.read_until_closed(), b"");
    crate::tls::await_log(&sidecar, "for want of a new link");
}
