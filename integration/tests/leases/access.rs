//! Locks that Redis refuses, and users who may do less than the sidecar.

use harness::{Client, Flavour, Redis, on_every_flavour};

use super::fleet::{ENDLESS, Fleet, HERE, LOCKS, THERE, assert_nil, keys, with_rule};
use super::stale::{expired, with_window};
use crate::promises::relayed::new_user;

/// A fleet whose upstream URL names a user with these rights.
fn running_with(flavour: Flavour, rights: &str) -> Fleet {
    let redis = Redis::start(flavour);
    redis
        .client()
        .ok(format!("ACL SETUSER sidecar on >secret {rights}"));
    Fleet::around(redis, |redis, _| {
        with_rule(ENDLESS).upstream(format!("redis://sidecar:secret@{}", redis.addr()))
    })
}

fn user(fleet: &mut Fleet, side: usize, name: &str, rights: &str) -> Client {
    new_user(&mut fleet.direct, &fleet.sidecars[side], name, rights)
}

/// Checks that `client`, logged in as `name`, gets the refusal that Redis gives that user.
#[track_caller]
fn assert_refused(fleet: &Fleet, client: &mut Client, name: &str, command: &str) {
    let mut direct = fleet.redis.client();
    direct.ok(["AUTH", name, "password"]);
    let refusal = direct.call(command);
    assert!(refusal.error().starts_with("NOPERM"));
    assert_eq!(client.call(command), refusal);
}

#[test]
fn a_lock_refused_for_memory_leaves_one_filler_for_each_sidecar() {
    on_every_flavour(|flavour| {
        // Were the upstream itself full, the fill would be shed.
        let full = Redis::builder(flavour).args(["--maxmemory", "1"]).start();
        let mut fleet = Fleet::around(Redis::start(flavour), |redis, _| {
            with_rule(ENDLESS)
                .upstream(redis.url())
                .args(["--redlock", &full.url()])
        });
        fleet.assert_one_filler_each("cache:k", |_| ());
    });
}

#[test]
fn a_full_redis_refuses_a_fill_in_its_own_words_and_still_deletes() {
    on_every_flavour(|flavour| {
        let mut fleet = Fleet::on(flavour, ENDLESS);
        fleet.direct.ok("SET cache:present value");
        let mut holder = fleet.miss(HERE, "cache:k");
        // A sidecar that saw this coming would shed the fill.
        fleet.direct.ok("ACL SETUSER default -info");
        fleet.direct.ok("CONFIG SET maxmemory 1");
        assert_eq!(
            holder.call("SET cache:k value"),
            fleet.direct.call("SET cache:k value")
        );
        assert_eq!(holder.call("GET cache:present"), "value");
        assert_eq!(holder.call("DEL cache:present"), 1);
    });
}

#[test]
fn a_lock_refused_for_permissions_leaves_one_filler_for_each_sidecar() {
    on_every_flavour(|flavour| {
        running_with(flavour, "~cache:* +@all").assert_one_filler_each("cache:k", |_| ());
    });
}

#[test]
fn without_a_lock_a_delete_through_the_same_sidecar_still_voids_the_fill() {
    let mut fleet = running_with(Flavour::any(), "~cache:* +@all");
    let mut holder = fleet.miss(HERE, "cache:k");
    assert_eq!(fleet.client(HERE).call("DEL cache:k"), 0);
    holder.ok("SET cache:k old");
    fleet.assert_dropped("cache:k");
}

#[test]
fn fills_are_kept_when_the_sidecar_may_run_no_script() {
    let mut fleet = running_with(Flavour::any(), "~* +@all -@scripting");
    let mut holder = fleet.miss(HERE, "cache:k");
    let mut waiters = [fleet.waiter(HERE, "cache:k")];
    fleet.assert_fills(&mut holder, "cache:k", &mut waiters);
}

/// Rights that leave out the sidecar's own keys, and then scripts and transactions too.
const CONFINED: [(&str, &str); 2] = [
    ("wide", "~cache:* +@all"),
    ("narrow", "~cache:* +@read +@write +@connection"),
];

#[test]
fn a_user_confined_to_its_keys_waits_fills_and_voids() {
    on_every_flavour(|flavour| {
        let mut fleet = Fleet::on(flavour, ENDLESS);
        for (name, rights) in CONFINED {
            let mut holder = user(&mut fleet, HERE, name, rights);
            let mut other = [user(&mut fleet, THERE, name, rights)];
            let key = format!("cache:{name}");
            assert_nil(&mut holder, &key);
            fleet.wait_in(THERE, &mut other[0], ["GET", &key]);
            fleet.assert_fills(&mut holder, &key, &mut other);

            let key = format!("cache:{name}:voided");
            let mut unconfined = fleet.miss(HERE, &key);
            assert_eq!(other[0].call(["DEL", &key]), 0);
            unconfined.ok(["SET", &key, "old"]);
            fleet.assert_dropped(&key);
        }
    });
}

fn assert_confined_fill_is_voided(side: usize) {
    let mut fleet = Fleet::start(ENDLESS);
    for (name, rights) in CONFINED {
        let (key, mut holder) = (
            format!("cache:{name}"),
            user(&mut fleet, HERE, name, rights),
        );
        assert_nil(&mut holder, &key);
        assert_eq!(user(&mut fleet, side, name, rights).call(["DEL", &key]), 0);
        holder.ok(["SET", &key, "old"]);
        fleet.assert_dropped(&key);
    }
}

#[test]
fn a_confined_users_fill_is_voided_through_its_own_sidecar() {
    assert_confined_fill_is_voided(HERE);
}

#[test]
fn a_confined_users_fill_is_voided_through_another_sidecar() {
    assert_confined_fill_is_voided(THERE);
}

#[test]
fn a_user_who_may_only_get_and_set_can_fill() {
    let mut fleet = Fleet::start(ENDLESS);
    let mut holder = user(&mut fleet, HERE, "minimal", "~cache:* +get +set");
    assert_nil(&mut holder, "cache:k");
    fleet.assert_fills(&mut holder, "cache:k", &mut []);
}

#[test]
fn a_user_who_may_not_write_cannot_fill() {
    on_every_flavour(|flavour| {
        let mut fleet = Fleet::on(flavour, ENDLESS);
        let mut reader = user(&mut fleet, HERE, "reader", "~* +@read +@connection");
        assert_nil(&mut reader, "cache:k");
        assert_refused(&fleet, &mut reader, "reader", "SET cache:k forged");
        assert_eq!(fleet.direct.call("EXISTS cache:k"), 0);

        // A fill that is not kept deletes the key, which this user must not bring about.
        assert_nil(&mut reader, "cache:updated");
        fleet.client(THERE).ok("SET cache:updated new");
        assert_refused(&fleet, &mut reader, "reader", "SET cache:updated forged");
        assert_eq!(fleet.direct.call("GET cache:updated"), "new");
    });
}

#[test]
fn a_delete_that_redis_refuses_voids_nothing() {
    let mut fleet = Fleet::start(ENDLESS);
    for (name, rights) in [
        ("outsider", "~other:* +@all"),
        ("reader", "~* +@read +@connection"),
    ] {
        for side in [THERE, HERE] {
            let key = format!("cache:{name}:{side}");
            let mut client = user(&mut fleet, side, name, rights);
            let mut holder = fleet.miss(HERE, &key);
            assert_refused(&fleet, &mut client, name, &format!("DEL {key}"));
            fleet.assert_fills(&mut holder, &key, &mut []);
        }
    }
}

#[test]
fn a_user_who_may_not_read_a_key_neither_waits_for_it_nor_leases_it() {
    let mut fleet = Fleet::start(ENDLESS);
    let mut outsider = user(&mut fleet, HERE, "outsider", "~other:* +@all");
    assert_refused(&fleet, &mut outsider, "outsider", "GET cache:k");
    let mut holder = fleet.miss(THERE, "cache:k");
    assert_refused(&fleet, &mut outsider, "outsider", "GET cache:k");
    fleet.assert_fills(&mut holder, "cache:k", &mut []);
}

#[test]
fn a_user_who_may_not_read_a_key_gets_no_stale_value() {
    let mut fleet = with_window(Flavour::any(), "100s");
    let mut outsider = user(&mut fleet, HERE, "outsider", "~other:* +@all");
    let key = expired(&fleet);
    let _holder = fleet.miss(HERE, &key);
    assert_eq!(fleet.client(HERE).call(["GET", &key]), "old");
    assert_refused(&fleet, &mut outsider, "outsider", &format!("GET {key}"));
}

#[test]
fn locks_use_the_upstreams_password_but_not_for_a_client_without_it() {
    let redis = Redis::builder(Flavour::any()).password("secret").start();
    let sidecar = with_rule(ENDLESS)
        .upstream(format!("redis://:secret@{}", redis.addr()))
        .start();
    let mut client = sidecar.client();
    assert!(client.call("GET cache:k").error().starts_with("NOAUTH"));
    assert_eq!(keys(&mut redis.client(), "*"), [""; 0]);
    client.ok("AUTH secret");
    assert_nil(&mut client, "cache:k");
    assert_eq!(keys(&mut redis.client(), LOCKS).len(), 1);
}

#[test]
fn a_user_with_multi_and_no_exec_fills() {
    on_every_flavour(|flavour| {
        let mut fleet = Fleet::on(flavour, ENDLESS);
        let mut app = user(&mut fleet, HERE, "app", "~* +@all -exec");
        assert_nil(&mut app, "cache:k");
        app.ok("SET cache:k value EX 100");
        assert_eq!(fleet.direct.call("GET cache:k"), "value");
    });
}
