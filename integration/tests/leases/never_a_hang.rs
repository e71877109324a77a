//! Every wait ends, and some never begin.

use harness::{Flavour, Redis, Signal, eventually};

use super::fleet::{
    BRIEF_LEASE, BRIEF_WAIT, EITHER, ENDLESS, Fleet, HERE, LOCKS, THERE, assert_nil,
    assert_waiting, keys, next_holder, with_new_key,
};
use super::waking::relayed;
use crate::support::nearside;

fn keeping_waiting() -> Fleet {
    Fleet::start(&format!("{ENDLESS}; keep_waiting = true"))
}

#[test]
fn a_wait_ends_in_nil_at_its_cap_and_the_lease_goes_on() {
    for fields in ["lease = '120s'", BRIEF_WAIT] {
        let mut fleet = Fleet::start(fields);
        let mut holder = fleet.miss(HERE, "cache:k");
        let mut impatient = Vec::new();
        for side in EITHER {
            // On a slow machine the cap can pass before the wait begins.
            eventually("a wait reaches its cap", || {
                impatient.push(fleet.miss(side, "cache:k"));
                fleet.count_on(side, "lease_wait_timeouts") == 1
            });
        }
        assert_eq!(fleet.count("leases_won"), 1);
        fleet.assert_fills(&mut holder, "cache:k", &mut []);
    }
}

#[test]
fn a_lease_lasts_five_seconds_by_default() {
    let mut fleet = Fleet::around(Redis::start(Flavour::any()), |redis, _| {
        nearside()
            .upstream(redis.url())
            .args(["--cache-keys", "cache:*"])
    });
    let left = with_new_key("a lock is seen in its first second", |key| {
        let _holder = fleet.miss(HERE, key);
        let lock = keys(&mut fleet.direct, LOCKS).pop()?;
        Some(fleet.direct.call(["PTTL", &lock]).int()).filter(|&left| left > 4000)
    });
    assert!(left <= 5000, "{left}");
}

#[test]
fn a_holder_that_disconnects_hands_over_to_one_waiter() {
    let mut fleet = Fleet::start(ENDLESS);
    for (number, sides) in [[HERE; 3], [THERE; 3], [HERE, THERE, THERE]]
        .into_iter()
        .enumerate()
    {
        let key = format!("cache:{number}");
        let holder = fleet.miss(HERE, &key);
        let mut waiters = Vec::from(sides.map(|side| fleet.waiter(side, &key)));
        drop(holder);
        let mut holder = next_holder(&mut waiters);
        fleet.assert_fills(&mut holder, &key, &mut waiters);
    }
}

#[test]
fn a_sidecar_that_shuts_down_hands_its_leases_over() {
    let mut fleet = Fleet::start(ENDLESS);
    let _holder = fleet.miss(HERE, "cache:k");
    let mut waiter = fleet.waiter(THERE, "cache:k");
    fleet.sidecars[HERE].signal(Signal::TERM);
    assert!(waiter.reply().is_nil());
    fleet.assert_fills(&mut waiter, "cache:k", &mut []);
}

#[test]
fn a_waiter_that_has_hung_up_is_passed_over() {
    let fleet = Fleet::start(ENDLESS);
    let holder = fleet.miss(HERE, "cache:k");
    let [gone, mut waiter] = [THERE; 2].map(|side| fleet.waiter(side, "cache:k"));
    drop((gone, holder));
    assert!(waiter.reply().is_nil());
}

#[test]
fn a_holder_that_never_fills_hands_over_when_its_lease_ends() {
    let fleet = Fleet::start(BRIEF_LEASE);
    for side in EITHER {
        let key = format!("cache:{side}");
        let _idle = fleet.miss(HERE, &key);
        let _next = fleet.miss(side, &key);
    }
    assert_eq!(fleet.count("lease_wait_timeouts"), 0);
    eventually("both lapses are counted", || {
        fleet.count("lease_lapses") >= 2
    });
}

#[test]
fn a_key_whose_leases_keep_lapsing_is_not_waited_for_until_it_is_filled() {
    let mut fleet = Fleet::start(BRIEF_LEASE);
    let mut idle = Vec::new();
    for lapses in 1..=2 {
        idle.push(fleet.miss(HERE, "cache:k"));
        eventually("the lease lapses", || fleet.count("lease_lapses") >= lapses);
    }
    let waits = fleet.count("lease_waits");
    idle.extend([HERE; 5].map(|side| fleet.miss(side, "cache:k")));
    assert_eq!(fleet.count("lease_waits"), waits);

    drop(idle);
    eventually("the key is waited for again", || {
        fleet.miss(HERE, "cache:k").ok("SET cache:k value");
        fleet.direct.call("DEL cache:k");
        fleet.client(HERE).call("INCR round-trips");
        let _readers = [HERE; 2].map(|side| fleet.miss(side, "cache:k"));
        fleet.count("lease_waits") > waits
    });
}

#[test]
fn a_connection_does_not_wait_on_its_own_lease() {
    let mut fleet = Fleet::start(ENDLESS);
    let mut holder = fleet.miss(HERE, "cache:k");
    assert_nil(&mut holder, "cache:k");
    assert_eq!(holder.call("EXISTS cache:k"), 0);
    let mut waiters = [fleet.waiter(THERE, "cache:k")];
    fleet.assert_fills(&mut holder, "cache:k", &mut waiters);
}

#[test]
fn a_connection_does_not_wait_while_it_holds_another_lease() {
    let mut fleet = Fleet::start(ENDLESS);
    let (mut first, mut second) = (fleet.miss(HERE, "cache:a"), fleet.miss(THERE, "cache:b"));
    assert_nil(&mut first, "cache:b");
    assert_eq!(
        second.call("MGET cache:a cache:b"),
        fleet.direct.call("MGET cache:a cache:b")
    );

    let _third = fleet.miss(THERE, "cache:c");
    fleet.assert_fills(&mut first, "cache:a", &mut []);
    fleet.wait_in(HERE, &mut first, "GET cache:c");
}

#[test]
fn a_read_under_watch_or_in_multi_does_not_wait() {
    for mut fleet in [Fleet::start(ENDLESS), keeping_waiting()] {
        let _holder = fleet.miss(HERE, "cache:k");
        for side in EITHER {
            let mut client = fleet.client(side);
            for command in [
                "WATCH other",
                "GET cache:k",
                "UNWATCH",
                "MULTI",
                "GET cache:k",
                "EXEC",
            ] {
                assert_eq!(client.call(command), fleet.direct.call(command));
            }
        }
    }
}

#[test]
fn a_waiting_read_is_released_by_the_next_command_and_keeps_its_place() {
    let fleet = Fleet::start(ENDLESS);
    let _holder = fleet.miss(HERE, "cache:k");
    for side in EITHER {
        let mut waiter = fleet.waiter(side, "cache:k");
        waiter.send("PING");
        assert!(waiter.reply().is_nil());
        assert_eq!(waiter.reply(), "PONG");

        let replies = fleet.client(side).pipeline(["GET cache:k", "PING"]);
        assert!(replies[0].is_nil() && replies[1] == "PONG", "{replies:?}");
    }
    let mut waiter = fleet.waiter(THERE, "cache:k");
    waiter.send("SET cache:k later");
    assert!(waiter.reply().is_nil());
    assert_eq!(waiter.reply(), "OK");
}

#[test]
fn concurrent_misses_on_one_shared_connection_do_not_stall_it() {
    let mut fleet = Fleet::start(ENDLESS);
    let mut shared = fleet.client(HERE);
    assert!(
        shared
            .pipeline(["GET cache:k"; 3])
            .iter()
            .all(|reply| reply.is_nil())
    );
    assert_eq!(shared.pipeline(["SET cache:k value"; 3]), ["OK"; 3]);
    assert_eq!(fleet.direct.call("GET cache:k"), "value");
}

#[test]
fn a_rule_can_keep_a_read_waiting_when_commands_follow_it() {
    let mut fleet = keeping_waiting();
    let mut holder = fleet.miss(HERE, "cache:k");
    let mut waiters = EITHER.map(|side| fleet.waiter(side, "cache:k"));
    for waiter in &mut waiters {
        waiter.send_all(["ECHO next", "GET cache:k"]);
        assert_waiting(waiter);
    }
    fleet.assert_fills(&mut holder, "cache:k", &mut waiters);
    for mut waiter in waiters {
        assert_eq!([waiter.reply(), waiter.reply()], ["next", "value"]);
    }
}

#[test]
fn of_pipelined_reads_that_keep_waiting_the_first_gets_the_lease() {
    let fleet = keeping_waiting();
    let mut shared = fleet.client(HERE);
    for number in 0..20 {
        let key = format!("cache:{number}");
        shared.send_all([["GET", &key]; 3]);
        assert!(shared.reply().is_nil());
        shared.send(["SET", &key, "value"]);
        assert_eq!([(); 3].map(|()| shared.reply()), ["value", "value", "OK"]);
    }
}

/// Sends `fill` of `cache:k` behind the reads that keep waiting on the holder's own connection.
fn assert_gets_through(fill: &[&str]) {
    let fleet = keeping_waiting();
    let mut plain = fleet.redis.client();
    plain.ok("SELECT 1");
    let mut shared = fleet.miss(HERE, "cache:k");
    fleet.wait_in(HERE, &mut shared, "GET cache:k");
    shared.send("GET cache:k");
    assert_waiting(&mut shared);
    let mut other = fleet.waiter(THERE, "cache:k");

    shared.send_all(fill);
    assert_eq!(
        [shared.reply(), shared.reply(), other.reply()],
        ["value"; 3]
    );
    for usual in plain.pipeline(fill) {
        assert_eq!(shared.reply(), usual);
    }
}

#[test]
fn the_holders_fill_gets_past_the_reads_that_keep_waiting_on_its_connection() {
    assert_gets_through(&["SET cache:k value"]);
    assert_gets_through(&["INCR visits", "SET cache:k value PX 1000000"]);
}

#[test]
fn the_holders_fill_in_a_transaction_gets_past_them() {
    assert_gets_through(&["MULTI", "SET cache:k value", "EXEC"]);
}

#[test]
fn the_holders_fill_of_megabytes_gets_past_them() {
    let fleet = keeping_waiting();
    let (mut shared, value) = (fleet.miss(HERE, "cache:k"), "v".repeat(3 << 20));
    fleet.wait_in(HERE, &mut shared, "GET cache:k");
    shared.send(["SET", "cache:k", &value]);
    let read = shared.reply();
    assert!(read.is_nil() || read == value);
    assert_eq!(shared.reply(), "OK");
}

#[test]
fn two_shared_connections_that_wait_on_each_other_both_fill() {
    let fleet = keeping_waiting();
    let (mut first, mut second) = (fleet.miss(HERE, "cache:a"), fleet.miss(THERE, "cache:b"));
    first.send_all(["GET cache:b", "SET cache:a value"]);
    second.send_all(["GET cache:a", "SET cache:b value"]);
    for mut client in [first, second] {
        let read = client.reply();
        assert!(read.is_nil() || read == "value", "{read:?}");
        assert_eq!(client.reply(), "OK");
    }
}

#[test]
fn a_waiter_whose_link_is_lost_is_still_answered() {
    let (mut fleet, relay) = relayed(ENDLESS);
    let mut holder = fleet.miss(THERE, "cache:k");
    let mut waiter = fleet.waiter(HERE, "cache:k");
    relay.cut();
    fleet.assert_fills(&mut holder, "cache:k", &mut []);
    let reply = waiter.reply();
    assert!(reply == "value" || reply.is_nil() || reply.error().starts_with("ERR nearside:"));
}
