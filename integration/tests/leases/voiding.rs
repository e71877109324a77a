//! A slow reader cannot put old data back after an invalidation.

use harness::{Client, Flavour, Redis, eventually, on_every_flavour};

use super::fleet::{
    BRIEF_LEASE, BRIEF_WAIT, EITHER, ENDLESS, Fleet, HERE, THERE, assert_nil, keys, next_holder,
};

/// Pipelines, in which `K` is the key.
const DELETES: &[&[&str]] = &[
    &["DEL K"],
    &["unlink K"],
    &["DEL other K cache:other"],
    &["GETDEL K"],
    &["MULTI", "DEL K", "EXEC"],
    &["WATCH other", "MULTI", "DEL K", "EXEC"],
    &["FLUSHDB"],
    &["FLUSHALL"],
];

const OVERWRITES: &[&[&str]] = &[
    &["SET K new"],
    &["SETEX K 1000 new"],
    &["MSET other new K new"],
    &["GETSET K new"],
    &["MULTI", "SET K new", "EXEC"],
    &["SET other new", "RENAME other K"],
    &["INCR K"],
];

/// Runs each of `changes` through each sidecar between a miss and its fill.
fn assert_each_voids(changes: &[&[&str]]) {
    on_every_flavour(|flavour| {
        let (mut fleet, plain) = (Fleet::on(flavour, ENDLESS), Redis::start(flavour));
        for side in EITHER {
            for (number, change) in changes.iter().enumerate() {
                println!("{change:?} through sidecar {side}");
                let key = format!("cache:{side}:{number}");
                let change: Vec<_> = change
                    .iter()
                    .map(|c| c.replace(" K", &format!(" {key}")))
                    .collect();
                let mut holder = fleet.miss(HERE, &key);
                assert_eq!(
                    fleet.client(side).pipeline(&change),
                    plain.client().pipeline(&change)
                );
                holder.ok(["SET", &key, "old", "EX", "1000"]);
                fleet.assert_dropped(&key);
            }
        }
    });
}

#[test]
fn a_delete_through_either_sidecar_voids_the_fill() {
    assert_each_voids(DELETES);
}

#[test]
fn an_overwrite_through_either_sidecar_voids_the_fill_which_then_deletes_the_key() {
    assert_each_voids(OVERWRITES);
}

#[test]
fn a_script_that_deletes_its_declared_key_voids_the_fill() {
    assert_each_voids(&[&["EVAL return(redis.call('DEL',KEYS[1])) 1 K"]]);
}

#[test]
fn a_voided_set_nx_leaves_the_newer_value() {
    let mut fleet = Fleet::start(ENDLESS);
    for (key, fill) in [
        ("cache:a", "SET cache:a old NX EX 1000"),
        ("cache:b", "SETNX cache:b old"),
    ] {
        let mut holder = fleet.miss(HERE, key);
        fleet.client(THERE).ok(["SET", key, "new"]);
        assert_eq!(holder.call(fill), fleet.direct.call(fill));
        assert_eq!(holder.call(["GET", key]), "new");
    }
}

#[test]
fn a_voided_fill_is_dropped_on_another_connection_too() {
    let mut fleet = Fleet::start(ENDLESS);
    let _holder = fleet.miss(HERE, "cache:k");
    fleet.client(THERE).call("DEL cache:k");
    fleet.client(HERE).ok("SET cache:k old");
    fleet.assert_dropped("cache:k");
}

#[test]
fn a_delete_between_two_commands_of_a_fill_leaves_no_part_of_it() {
    let mut fleet = Fleet::start(ENDLESS);
    let mut holder = fleet.client(HERE);
    holder.call("LRANGE cache:k 0 -1");
    assert_eq!(holder.call("RPUSH cache:k a"), 1);
    assert_eq!(fleet.client(THERE).call("DEL cache:k"), 1);
    holder.call("RPUSH cache:k b");
    holder.call("EXPIRE cache:k 1000");
    fleet.assert_dropped("cache:k");
}

#[test]
fn two_voided_fills_whose_commands_interleave_leave_no_part_of_either() {
    let mut fleet = Fleet::start(BRIEF_WAIT);
    let [mut first, mut second] = [(); 2].map(|()| fleet.miss(HERE, "cache:k"));
    fleet.client(HERE).call("DEL cache:k");
    first.call("HSET cache:k a 1");
    second.call("HSET cache:k a 1");
    for mut filler in [first, second] {
        filler.call("HSET cache:k b 2");
        filler.call("EXPIRE cache:k 1000");
    }
    fleet.assert_dropped("cache:k");
}

#[test]
fn an_eviction_between_two_commands_of_a_fill_leaves_no_part_of_it() {
    let mut fleet = Fleet::start(ENDLESS);
    let mut holder = fleet.miss(HERE, "cache:k");
    holder.call("HSET cache:k a 1");
    assert_eq!(fleet.direct.call("DEL cache:k"), 1);
    assert_eq!(holder.call("HSET cache:k b 2"), 1);
    fleet.assert_dropped("cache:k");
}

#[test]
fn a_delete_between_multi_and_exec_voids_the_fill_but_not_the_other_commands() {
    let mut fleet = Fleet::start(ENDLESS);
    let mut holder = fleet.miss(HERE, "cache:k");
    holder.pipeline(["MULTI", "SET cache:k old", "INCR visits"]);
    fleet.client(THERE).call("DEL cache:k");
    let replies = holder.call("EXEC");
    assert!(
        matches!(replies.items(), [set, incr] if *set == "OK" && *incr == 1),
        "{replies:?}"
    );
    fleet.assert_dropped("cache:k");
    assert_eq!(fleet.direct.call("GET visits"), "1");
}

#[test]
fn a_voided_mset_still_writes_the_keys_that_are_not_cache_keys() {
    let mut fleet = Fleet::start(ENDLESS);
    let mut holder = fleet.miss(HERE, "cache:k");
    fleet.client(THERE).call("DEL cache:k");
    holder.ok("MSET cache:k old session:1 kept");
    fleet.assert_dropped("cache:k");
    assert_eq!(fleet.direct.call("GET session:1"), "kept");
}

#[test]
fn a_voided_key_in_an_mset_is_stored_and_deleted_in_one_transaction() {
    let mut fleet = Fleet::start(ENDLESS);
    let mut holder = fleet.miss(HERE, "cache:k");
    fleet.client(HERE).call("DEL cache:k");
    let before = fleet.redis.calls("exec");
    holder.ok("MSET cache:k old session:1 kept");
    assert_eq!(fleet.redis.calls("exec"), before + 1);
    fleet.assert_dropped("cache:k");
}

#[test]
fn a_waiter_recomputes_after_a_voided_fill_and_never_sees_it() {
    let mut fleet = Fleet::start(ENDLESS);
    let mut slow = fleet.miss(HERE, "cache:k");
    let mut waiters = Vec::from([THERE, THERE].map(|side| fleet.waiter(side, "cache:k")));
    fleet.client(THERE).call("DEL cache:k");
    slow.ok("SET cache:k old");
    let mut holder = next_holder(&mut waiters);
    fleet.assert_fills(&mut holder, "cache:k", &mut waiters);
}

#[test]
fn the_fill_of_a_reader_whose_wait_ran_out_is_voided_too() {
    let mut fleet = Fleet::start(BRIEF_WAIT);
    let _holder = fleet.miss(HERE, "cache:k");
    let mut impatient = fleet.miss(THERE, "cache:k");
    fleet.client(HERE).call("DEL cache:k");
    impatient.ok("SET cache:k old");
    fleet.assert_dropped("cache:k");
}

/// The overwrite comes on a connection that never missed, while a second reader recomputes too.
fn assert_overwrite_voids_beside_another_miss(side: usize) {
    let mut fleet = Fleet::start(BRIEF_WAIT);
    let mut holder = fleet.miss(HERE, "cache:k");
    let _impatient = fleet.miss(side, "cache:k");
    fleet.client(side).ok("SET cache:k new");
    holder.ok("SET cache:k old");
    assert_ne!(fleet.direct.call("GET cache:k"), "old");
}

#[test]
fn an_overwrite_voids_the_fill_though_its_own_sidecar_gave_two_misses() {
    assert_overwrite_voids_beside_another_miss(HERE);
}

#[test]
fn an_overwrite_voids_the_fill_though_it_passes_another_sidecar_that_gave_a_miss() {
    assert_overwrite_voids_beside_another_miss(THERE);
}

/// A client `HERE` that missed `key` before a delete, and one on `side` that missed it afterwards.
fn older_and_newer(fleet: &Fleet, side: usize, key: &str) -> (Client, Client) {
    let older = fleet.miss(HERE, key);
    fleet.client(THERE).call(["DEL", key]);
    (older, fleet.miss(side, key))
}

#[test]
fn a_newer_lease_does_not_let_an_older_holders_fill_in() {
    let mut fleet = Fleet::start(BRIEF_LEASE);
    for side in EITHER {
        let key = format!("cache:before:{side}");
        let (mut older, _newer) = older_and_newer(&fleet, side, &key);
        older.ok(["SET", &key, "old"]);
        fleet.assert_dropped(&key);

        let key = format!("cache:after:{side}");
        let (mut older, mut newer) = older_and_newer(&fleet, side, &key);
        newer.ok(["SET", &key, "new"]);
        older.ok(["SET", &key, "old"]);
        fleet.assert_dropped(&key);
    }
}

#[test]
fn a_fill_that_could_be_an_older_holders_counts_as_voided() {
    let mut fleet = Fleet::start(BRIEF_LEASE);
    let _missed = older_and_newer(&fleet, HERE, "cache:third");
    fleet.client(HERE).ok("SET cache:third old");
    fleet.assert_dropped("cache:third");

    // A pool may hand the older holder the very connection on which the newer one missed.
    let (_older, mut newer) = older_and_newer(&fleet, HERE, "cache:swapped");
    newer.ok("SET cache:swapped old");
    fleet.assert_dropped("cache:swapped");
}

#[test]
fn fills_are_kept_again_once_the_older_holder_has_filled_or_gone() {
    let mut fleet = Fleet::start(ENDLESS);
    let mut older = fleet.miss(HERE, "cache:filled");
    fleet.client(THERE).call("DEL cache:filled");
    older.ok("SET cache:filled old");
    assert_nil(&mut older, "cache:filled");
    fleet.assert_fills(&mut older, "cache:filled", &mut []);

    let older = fleet.miss(HERE, "cache:gone");
    fleet.client(THERE).call("DEL cache:gone");
    drop(older);
    // The sidecar may see the next miss before it sees the close.
    eventually("a fill is kept", || {
        fleet.miss(HERE, "cache:gone").ok("SET cache:gone new");
        fleet.direct.call("GET cache:gone") == "new"
    });
}

#[test]
fn the_marker_is_in_the_slot_of_its_key() {
    let mut fleet = Fleet::start(ENDLESS);
    let cluster = Redis::builder(Flavour::any())
        .args(["--cluster-enabled", "yes"])
        .start();
    let slot = |key: &str| cluster.client().call(["CLUSTER", "KEYSLOT", key]).int();
    let mut known = Vec::new();
    let mut holders = Vec::new();
    for key in [
        "cache:plain",
        "cache:{tag}:k",
        "cache:{open",
        "cache:{}",
        "cache:a}b",
    ] {
        holders.push(fleet.miss(HERE, key));
        let mut markers = keys(&mut fleet.direct, "nearside:fill:*");
        markers.retain(|marker| !known.contains(marker));
        assert_eq!(markers.len(), 1, "{markers:?}");
        assert_eq!(slot(&markers[0]), slot(key), "{markers:?}");
        known.extend(markers);
    }
}
