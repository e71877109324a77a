//! No failure loses an event.

use std::ops::Range;

use harness::{Flavour, Redis, Signal, eventually};

use super::fleet::*;
use super::kafka::Kafka;

/// Enough ids to reach every partition.
const ROUND: usize = 16;

fn round(number: usize) -> Range<usize> {
    number * ROUND..(number + 1) * ROUND
}

fn change(fleet: &Fleet, ids: Range<usize>) {
    for id in ids {
        fleet.redis.client().ok(format!("SET place:{id} old"));
        fleet.put(id, PARIS);
    }
}

fn await_deleted(fleet: &Fleet, ids: Range<usize>) {
    fleet.kafka.await_committed(ids.end);
    ids.for_each(|id| assert!(!fleet.has(&format!("place:{id}")), "{id}"));
}

#[test]
fn nothing_is_committed_while_redis_refuses_the_deletes() {
    let fleet = Fleet::start("", QUICKLY);
    fleet.redis.client().ok("ACL SETUSER default -unlink");
    change(&fleet, round(0));
    eventually("the lag shows", || {
        fleet.metric("events_lag") == ROUND as f64
    });
    eventually("they keep trying", || {
        fleet.metric("events_retries_total") > 20.0
    });
    assert_eq!(fleet.kafka.committed(), 0);
    assert!(fleet.log().contains("events wait for Redis"));
    fleet.redis.client().ok("ACL SETUSER default +unlink");
    await_deleted(&fleet, round(0));
    eventually("the lag is gone", || fleet.metric("events_lag") == 0.0);
}

#[test]
fn events_wait_for_a_redis_that_is_down() {
    let mut fleet = Fleet::start("", QUICKLY);
    fleet.cache(&near(PARIS));
    fleet.redis.client().ok("SAVE");
    fleet.redis.kill();
    fleet.put(1, PARIS);
    eventually("they keep trying", || {
        fleet.metric("events_retries_total") > 10.0
    });
    assert_eq!(fleet.kafka.committed(), 0);
    fleet.redis.restart();
    fleet.kafka.await_committed(1);
    assert!(fleet.redis.info().number("rdb_last_load_keys_loaded") > 0);
    assert!(!fleet.has(&near(PARIS)));
}

#[test]
fn events_flow_again_after_the_broker_restarts() {
    let fleet = Fleet::start("", QUICKLY);
    change(&fleet, round(0));
    await_deleted(&fleet, round(0));
    fleet.kafka.cluster.broker_down(1).unwrap();
    eventually("it is noticed", || {
        fleet.log().contains("trouble with Kafka")
    });
    change(&fleet, round(1));
    fleet.kafka.cluster.broker_up(1).unwrap();
    await_deleted(&fleet, round(1));
}

#[test]
fn the_sidecars_share_the_events_and_one_takes_over_when_the_other_leaves() {
    let mut fleet = Fleet::start("", QUICKLY);
    let mut rounds = 0;
    eventually("both read events", || {
        change(&fleet, round(rounds));
        await_deleted(&fleet, round(rounds));
        rounds += 1;
        fleet
            .sidecars
            .iter()
            .all(|it| it.metric("nearside_events_total") > 0.0)
    });
    fleet.sidecars[0].signal(Signal::TERM);
    change(&fleet, round(rounds));
    assert!(fleet.sidecars[0].process().wait().success());
    await_deleted(&fleet, round(rounds));
}

#[test]
fn a_killed_sidecars_move_is_delivered_again_with_its_old_position() {
    let mut fleet = Fleet::start("", "settle = '3s'");
    fleet.put(1, PARIS);
    fleet.kafka.await_committed(1);
    let reads = |fleet: &Fleet| [0, 1].map(|n| fleet.sidecars[n].metric("nearside_events_total"));
    let before = reads(&fleet);
    fleet.cache(&near(PARIS));
    fleet.put(1, LIMA);
    eventually("the first delete", || !fleet.has(&near(PARIS)));
    let reader = usize::from(reads(&fleet)[1] > before[1]);
    drop(fleet.sidecars.remove(reader));
    assert_eq!(fleet.kafka.committed(), 1);
    fleet.redis.client().ok(["SET", &near(PARIS), "lagging"]);
    fleet.kafka.await_committed(2);
    assert!(!fleet.has(&near(PARIS)));
}

#[test]
fn a_sidecar_starts_serves_and_stops_while_kafka_is_down() {
    let (kafka, redis) = (Kafka::start(GROUP), Redis::start(Flavour::any()));
    let start = || {
        configured(&kafka, "", QUICKLY)
            .upstream(redis.url())
            .start()
    };
    let member = start();
    kafka.send("1", Some(&flat(1, PARIS)));
    kafka.await_committed(1);
    kafka.cluster.broker_down(1).unwrap();
    for (mut sidecar, position) in [(member, PARIS), (start(), LIMA)] {
        assert!(fill(&sidecar, &near(position)));
        sidecar.signal(Signal::TERM);
        assert!(sidecar.process().wait().success());
    }
    kafka.cluster.broker_up(1).unwrap();
}
