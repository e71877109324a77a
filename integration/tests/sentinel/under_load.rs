//! Failovers under load that checks every reply.
//!
//! The replica is first given every acknowledged write, so that any loss is the sidecar's.

use std::time::{Duration, Instant};

use harness::{Flavour, Redis, Sentinels, eventually, on_every_flavour, within};

use super::{await_failovers, await_sentinels, fail_over_unnoticed, following, stack, writes_to};
use crate::history::Load;

const BACK_IN_SERVICE: Duration = Duration::from_secs(2);

fn stop_writes(group: &Sentinels, primary: usize, command: &str) {
    let mut direct = group.servers[primary].client();
    direct.ok(command);
    let offset = direct.info("replication").number("master_repl_offset");
    eventually("the replica has every write", || {
        group.servers[1 - primary]
            .info()
            .number("slave_repl_offset")
            >= offset
    });
}

fn lose_the_primary(flavour: Flavour, fault: impl FnOnce(&mut Redis)) {
    let mut group = Sentinels::start(flavour);
    let sidecar = following(&group).start();
    let load = Load::start(sidecar.addr());
    // So that writes are in flight.
    stop_writes(&group, 0, "CLIENT PAUSE 60000 WRITE");
    fault(&mut group.servers[0]);
    group.grow_impatient();
    group.await_election(1);
    let elected = Instant::now();
    await_failovers(&sidecar, 1);
    within(
        BACK_IN_SERVICE.saturating_sub(elected.elapsed()),
        "service is back",
        || writes_to(&sidecar, &group.servers[1], None),
    );
    println!("back {:?} after the election", elected.elapsed());
    load.finish(&mut group.servers[1].client());
}

#[test]
fn the_primary_is_killed() {
    on_every_flavour(|flavour| lose_the_primary(flavour, Redis::kill));
}

#[test]
fn the_primary_freezes() {
    lose_the_primary(Flavour::any(), |primary| primary.pause());
}

#[test]
fn the_primary_is_replaced_and_then_reinstated() {
    let (group, sidecar) = stack();
    let load = Load::start(sidecar.addr());
    for (failovers, old, new) in [(1, 0, 1), (2, 1, 0)] {
        group.await_replica(new);
        stop_writes(&group, old, "CONFIG SET min-replicas-to-write 9");
        group.fail_over_to(new);
        await_failovers(&sidecar, failovers);
        load.await_writes();
        let mut old = group.servers[old].client();
        old.ok("CONFIG SET min-replicas-to-write 0");
        // The sentinels would take eight seconds.
        old.ok(format!(
            "REPLICAOF 127.0.0.1 {}",
            group.servers[new].addr().port()
        ));
    }
    load.finish(&mut group.servers[0].client());
}

#[test]
fn a_dead_sentinel_and_a_frozen_one_hide_no_failover() {
    let (mut group, sidecar) = stack();
    let load = Load::start(sidecar.addr());
    stop_writes(&group, 0, "CONFIG SET min-replicas-to-write 9");
    group.sentinels[0].kill();
    await_sentinels(&sidecar, 2);
    group.sentinels[1].pause();
    group.fail_over_to(1);
    load.finish(&mut group.servers[1].client());
}

#[test]
fn no_write_reaches_a_replaced_primary_that_would_take_it() {
    let (group, sidecar) = stack();
    let [old, new] = &group.servers;
    let (mut shared, mut pinned) = (sidecar.client(), sidecar.client());
    shared.call("INCR shared");
    pinned.ok("WATCH unused");
    fail_over_unnoticed(&group, &sidecar);

    let _ = pinned.try_call("INCR pinned");
    eventually("writes go to the new primary", || {
        shared.call("INCR shared");
        new.client()
            .call("GET shared")
            .text()
            .parse::<u64>()
            .unwrap()
            > 20
    });
    let mut old = old.client();
    assert_eq!(old.info("replication").text("role"), "master");
    assert_eq!(old.call("GET shared"), "1");
    assert!(old.call("GET pinned").is_nil());
}
