//! A rule's stale window: an expired value is served while someone refills it.
//!
//! Waits are brief here, so a reader that is refused the stale value gets nil.

use std::thread;
use std::time::Duration;

use harness::{Flavour, eventually, on_every_flavour};

use super::fleet::{BRIEF_WAIT, EITHER, Fleet, HERE, THERE, with_new_key};

pub fn with_window(flavour: Flavour, window: &str) -> Fleet {
    Fleet::on(
        flavour,
        &format!("{BRIEF_WAIT}; early_refresh = false; stale = '{window}'"),
    )
}

/// A key that was filled with a short TTL, and read on both sidecars before it expired.
fn filled(fleet: &Fleet, read: &str, fill: &[&str]) -> String {
    with_new_key("the value is read before it expires", |key| {
        let served = fleet.count("stale_served");
        let read = read.replace('K', key);
        let mut holder = fleet.client(HERE);
        let miss = holder.call(&read);
        holder.pipeline(fill.iter().map(|command| command.replace('K', key)));
        let mut reads = EITHER.into_iter().flat_map(|side| {
            let mut reader = fleet.client(side);
            [(); 4].map(|()| reader.call(&read))
        });
        let in_time = reads.all(|reply| reply != miss) && fleet.count("stale_served") == served;
        in_time.then(|| key.to_owned())
    })
}

fn filled_with_old(fleet: &Fleet) -> String {
    filled(fleet, "GET K", &["SET K old PX 500"])
}

fn await_expiry(fleet: &Fleet, key: &str) {
    let mut direct = fleet.redis.client();
    eventually("the key expires", || direct.call(["EXISTS", key]) == 0);
}

/// A key whose value `old` has just expired.
pub fn expired(fleet: &Fleet) -> String {
    let key = filled_with_old(fleet);
    await_expiry(fleet, &key);
    key
}

#[track_caller]
fn assert_nothing_is_served(fleet: &Fleet, key: &str) {
    let _readers = [HERE, HERE, THERE].map(|side| fleet.miss(side, key));
}

#[test]
fn an_expired_value_is_served_while_one_client_refills_it() {
    on_every_flavour(|flavour| {
        let mut fleet = with_window(flavour, "100s");
        let key = expired(&fleet);
        let mut holder = fleet.miss(HERE, &key);
        for side in EITHER {
            let before = fleet.count_on(side, "stale_served");
            assert_eq!(fleet.client(side).call(["GET", &key]), "old");
            assert_eq!(fleet.count_on(side, "stale_served"), before + 1);
        }
        fleet.assert_fills(&mut holder, &key, &mut []);
        assert_eq!(fleet.client(HERE).call(["GET", &key]), "value");
        eventually("the refill shows", || {
            fleet.client(THERE).call(["GET", &key]) == "value"
        });
    });
}

#[test]
fn expired_hashes_and_lists_are_served_whole() {
    let mut fleet = with_window(Flavour::any(), "100s");
    for (read, store) in [
        ("HGETALL K", "HSET K a 1 b 2"),
        ("LRANGE K 0 -1", "RPUSH K a b"),
    ] {
        let key = filled(&fleet, read, &[store, "PEXPIRE K 500"]);
        await_expiry(&fleet, &key);
        let usual = fleet.direct.pipeline([store, read, "DEL K"]).swap_remove(1);
        let (read, mut holder) = (read.replace('K', &key), fleet.client(HERE));
        assert_eq!(holder.call(&read), fleet.direct.call(&read));
        assert_eq!(fleet.client(THERE).call(&read), usual);
    }
}

#[test]
fn nothing_expired_is_served_without_a_window() {
    let fleet = Fleet::start(&format!("{BRIEF_WAIT}; early_refresh = false"));
    assert_nothing_is_served(&fleet, &expired(&fleet));
}

#[test]
fn nothing_is_served_after_the_window() {
    let fleet = with_window(Flavour::any(), "200ms");
    let key = expired(&fleet);
    thread::sleep(Duration::from_millis(250));
    assert_nothing_is_served(&fleet, &key);
}

#[test]
fn a_value_deleted_before_it_expired_is_never_served() {
    let fleet = with_window(Flavour::any(), "100s");
    for delete in ["DEL K", "UNLINK K", "GETDEL K", "PEXPIRE K 0", "FLUSHDB"] {
        println!("{delete}");
        let key = filled_with_old(&fleet);
        fleet
            .client(THERE)
            .call(delete.replace(" K", &format!(" {key}")));
        fleet.client(HERE).call("INCR round-trips");
        assert_nothing_is_served(&fleet, &key);
    }
}

#[test]
fn a_value_deleted_after_it_expired_is_never_served() {
    let fleet = with_window(Flavour::any(), "100s");
    let key = expired(&fleet);
    assert_eq!(fleet.client(THERE).call(["DEL", &key]), 0);
    assert_nothing_is_served(&fleet, &key);
}

#[test]
fn a_delete_during_the_refill_ends_the_serving() {
    let fleet = with_window(Flavour::any(), "100s");
    let key = expired(&fleet);
    let _holder = fleet.miss(HERE, &key);
    assert_eq!(fleet.client(HERE).call(["GET", &key]), "old");
    assert_eq!(fleet.client(THERE).call(["DEL", &key]), 0);
    fleet.client(HERE).call("INCR round-trips");
    assert_nothing_is_served(&fleet, &key);
}

#[test]
fn a_value_that_was_overwritten_does_not_come_back_when_its_successor_expires() {
    let fleet = with_window(Flavour::any(), "100s");
    let key = filled_with_old(&fleet);
    fleet.client(THERE).ok(["SET", &key, "new", "PX", "1"]);
    await_expiry(&fleet, &key);
    fleet.client(HERE).call("INCR round-trips");
    let _holder = fleet.miss(HERE, &key);
    for side in EITHER {
        assert_ne!(fleet.client(side).call(["GET", &key]), "old");
    }
}

#[test]
fn a_read_under_watch_is_never_stale() {
    let fleet = with_window(Flavour::any(), "100s");
    let key = expired(&fleet);
    let _holder = fleet.miss(HERE, &key);
    let mut client = fleet.client(HERE);
    client.ok(["WATCH", &key]);
    assert!(client.call(["GET", &key]).is_nil());
}
