//! Five independent lock nodes.

use std::time::Duration;

use harness::Direction::FromRedis;
use harness::{Flavour, Redis, Relay, Value, eventually, eventually_some};

use super::fleet::{
    BRIEF_LEASE, EITHER, ENDLESS, Fleet, HERE, LOCKS, THERE, assert_waiting, keys, with_new_key,
    with_rule,
};
use super::waking::assert_crowd_has_one_filler;

fn fleet_locking_on(urls: &[String], fields: &str) -> Fleet {
    Fleet::around(Redis::start(Flavour::any()), |redis, _| {
        with_rule(fields)
            .upstream(redis.url())
            .args(["--redlock", &urls.join(",")])
    })
}

/// The nodes are of every flavour.
fn five_nodes(fields: &str) -> (Fleet, Vec<Redis>) {
    let flavours = Flavour::installed().into_iter().cycle();
    let nodes: Vec<_> = flavours.take(5).map(Redis::start).collect();
    let urls: Vec<_> = nodes.iter().map(Redis::url).collect();
    (fleet_locking_on(&urls, fields), nodes)
}

/// The name and token of the only lock, once every node has it.
fn lock_on(nodes: &[Redis]) -> (String, Value) {
    let lock = |node: &Redis| {
        eventually_some("the node has the lock", || {
            let name = keys(&mut node.client(), LOCKS).pop()?;
            let token = node.client().call(["GET", &name]);
            Some((name, token))
        })
    };
    let locks: Vec<_> = nodes.iter().map(lock).collect();
    assert!(locks.iter().all(|lock| *lock == locks[0]), "{locks:?}");
    locks[0].clone()
}

fn await_release(nodes: &[Redis]) {
    eventually("the lock is released", || {
        nodes
            .iter()
            .all(|node| keys(&mut node.client(), LOCKS).is_empty())
    });
}

/// Takes `cache:k` through one lease and deletes it. Gives that lease's lock.
fn one_lease(fleet: &mut Fleet, nodes: &[Redis]) -> (String, Value) {
    let mut holder = fleet.miss(HERE, "cache:k");
    let lock = lock_on(nodes);
    assert_eq!(keys(&mut fleet.direct, LOCKS), [""; 0]);
    fleet.assert_fills(&mut holder, "cache:k", &mut []);
    await_release(nodes);
    assert_eq!(holder.call("DEL cache:k"), 1);
    lock
}

fn lock_for_someone_else(nodes: &[Redis], name: &str, token: &str) {
    for node in nodes {
        node.client().ok(["SET", name, token, "EX", "120"]);
    }
}

#[test]
fn each_lease_has_a_new_token_on_every_node_until_it_is_filled() {
    let (mut fleet, nodes) = five_nodes(ENDLESS);
    let [first, second] = [(); 2].map(|()| one_lease(&mut fleet, &nodes).1);
    assert_ne!(first, second);
    assert!(first.bytes().len() >= 16, "{first:?}");
}

#[test]
fn simultaneous_misses_have_one_filler() {
    let (mut fleet, _nodes) = five_nodes(ENDLESS);
    for number in 0..10 {
        assert_crowd_has_one_filler(&mut fleet, &format!("cache:{number}"));
    }
}

#[test]
fn only_its_owner_releases_a_lock() {
    let (mut fleet, nodes) = five_nodes(ENDLESS);
    let mut holder = fleet.miss(HERE, "cache:k");
    let (name, _) = lock_on(&nodes);
    lock_for_someone_else(&nodes[..3], &name, "theirs");
    fleet.assert_fills(&mut holder, "cache:k", &mut []);
    await_release(&nodes[3..]);
    for node in &nodes[..3] {
        assert_eq!(node.client().call(["GET", &name]), "theirs");
    }
}

#[test]
fn a_majority_of_the_nodes_is_enough() {
    let (mut fleet, nodes) = five_nodes(ENDLESS);
    let (name, _) = one_lease(&mut fleet, &nodes);
    lock_for_someone_else(&nodes[..2], &name, "theirs");
    fleet.assert_one_filler("cache:k");
    assert_eq!(fleet.count("lease_fallbacks"), 0);
}

#[test]
fn a_split_vote_is_given_back_and_tried_again() {
    let (mut fleet, nodes) = five_nodes(ENDLESS);
    let (name, _) = one_lease(&mut fleet, &nodes);
    lock_for_someone_else(&nodes[..2], &name, "one-rival");
    lock_for_someone_else(&nodes[2..3], &name, "another");
    let attempts = nodes[4].calls("set");
    let mut reader = fleet.client(HERE);
    reader.send("GET cache:k");
    eventually("the vote is held again", || {
        nodes[4].calls("set") > attempts + 1
    });
    assert_waiting(&mut reader);

    nodes[2].client().call(["DEL", &name]);
    assert!(reader.reply().is_nil());
    assert_eq!(
        (fleet.count("leases_won"), fleet.count("lease_fallbacks")),
        (2, 0)
    );
}

#[test]
fn a_holder_that_disconnects_hands_over() {
    let (mut fleet, _nodes) = five_nodes(ENDLESS);
    let holder = fleet.miss(HERE, "cache:k");
    let mut waiter = fleet.waiter(THERE, "cache:k");
    drop(holder);
    assert!(waiter.reply().is_nil());
    fleet.assert_fills(&mut waiter, "cache:k", &mut []);
}

#[test]
fn a_delete_voids_the_fill() {
    let (mut fleet, _nodes) = five_nodes(ENDLESS);
    let mut holder = fleet.miss(HERE, "cache:k");
    assert_eq!(fleet.client(THERE).call("DEL cache:k"), 0);
    holder.ok("SET cache:k old");
    fleet.assert_dropped("cache:k");
}

fn assert_two_nodes_can_fail(fail: fn(&mut Redis)) {
    let (mut fleet, mut nodes) = five_nodes(ENDLESS);
    fleet.assert_one_filler("cache:before");
    let mut holder = fleet.miss(HERE, "cache:during");
    eventually("every node has the lock", || {
        nodes
            .iter()
            .all(|node| keys(&mut node.client(), "*during*").len() == 1)
    });
    nodes[..2].iter_mut().for_each(fail);
    let mut waiters = [fleet.waiter(THERE, "cache:during")];
    fleet.assert_fills(&mut holder, "cache:during", &mut waiters);
    // More leases than a pool has connections.
    for number in 0..20 {
        fleet.assert_one_filler(&format!("cache:{number}"));
    }
    assert_crowd_has_one_filler(&mut fleet, "cache:crowded");
    assert_eq!(fleet.count("lease_fallbacks"), 0);
}

#[test]
fn two_killed_nodes_change_nothing() {
    assert_two_nodes_can_fail(Redis::kill);
}

#[test]
fn two_hung_nodes_change_nothing() {
    assert_two_nodes_can_fail(|node| node.pause());
}

#[test]
fn sidecars_start_and_lease_with_two_nodes_already_down() {
    let mut nodes = [(); 5].map(|()| Redis::start(Flavour::any()));
    nodes[0].kill();
    nodes[1].pause();
    let mut fleet = fleet_locking_on(&nodes.each_ref().map(Redis::url), ENDLESS);
    fleet.assert_one_filler("cache:k");
}

#[test]
fn without_a_majority_each_sidecar_has_one_filler_until_the_nodes_return() {
    let (mut fleet, mut nodes) = five_nodes(ENDLESS);
    nodes[..3].iter_mut().for_each(Redis::kill);
    fleet.assert_one_filler_each("cache:k", |_| ());

    nodes[..3].iter_mut().for_each(Redis::restart);
    for side in EITHER {
        with_new_key("a lease is won on the nodes", |key| {
            let before = fleet.count("lease_fallbacks");
            fleet.miss(side, key);
            (fleet.count("lease_fallbacks") == before).then_some(())
        });
    }
    fleet.assert_one_filler("cache:after");
}

#[test]
fn with_three_nodes_hung_each_sidecar_has_one_filler() {
    let (mut fleet, nodes) = five_nodes(ENDLESS);
    nodes[..3].iter().for_each(Redis::pause);
    fleet.assert_one_filler_each("cache:k", |_| ());
}

#[test]
fn with_three_nodes_out_of_memory_each_sidecar_has_one_filler() {
    let (mut fleet, nodes) = five_nodes(ENDLESS);
    for node in &nodes[..3] {
        node.client().ok("CONFIG SET maxmemory 1");
    }
    fleet.assert_one_filler_each("cache:k", |_| ());
}

#[test]
fn a_killed_sidecars_lease_passes_on_when_it_ends() {
    let (mut fleet, _nodes) = five_nodes("wait = '60s'; lease = '2s'");
    let _holder = fleet.miss(HERE, "cache:k");
    fleet.sidecars[HERE].process().kill();
    let mut next = fleet.miss(THERE, "cache:k");
    assert_eq!(fleet.count_on(THERE, "leases_won"), 1);
    assert_eq!(fleet.count_on(THERE, "lease_wait_timeouts"), 0);
    fleet.assert_fills(&mut next, "cache:k", &mut []);
}

#[test]
fn a_lease_that_expires_mid_fill_passes_on_and_cannot_undo_a_later_update() {
    let (mut fleet, nodes) = five_nodes(BRIEF_LEASE);
    let mut slow = fleet.miss(HERE, "cache:k");
    let mut next = fleet.miss(THERE, "cache:k");
    next.ok("SET cache:k recomputed");
    next.ok("SET cache:k updated");
    slow.ok("SET cache:k old");
    fleet.assert_dropped("cache:k");
    await_release(&nodes);
}

#[test]
fn a_lock_granted_after_its_validity_is_no_lease() {
    let nodes = [(); 3].map(|()| Redis::start(Flavour::any()));
    let relays = nodes.each_ref().map(|node| Relay::start(node.addr()));
    let urls = relays.each_ref().map(Relay::url);
    let fleet = fleet_locking_on(&urls, "wait = '500ms'; lease = '100ms'");
    for relay in &relays {
        relay.delay(FromRedis, Duration::from_millis(110));
    }
    let _reader = fleet.miss(HERE, "cache:k");
    assert_eq!(fleet.count("leases_won"), 0);
}
