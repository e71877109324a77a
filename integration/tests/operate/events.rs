//! Event consumers across signals.

use harness::{Signal, eventually};

use super::{Reloadable, assert_exits_well};
use crate::events::kafka::{Kafka, TOPIC};

const GROUP: &str = "operate";

/// Nothing is committed by the clock, so a commit comes from a consumer that leaves.
fn events(kafka: &Kafka, keys: &str, property: &str) -> String {
    format!(
        "[[events]]
        brokers = '{}'
        topic = '{TOPIC}'
        group = '{GROUP}'
        keys = '{keys}'
        settle = '1ms'
        properties = ['session.timeout.ms=3000', 'heartbeat.interval.ms=200',
            'auto.commit.interval.ms=600000', '{property}']",
        kafka.cluster.bootstrap_servers()
    )
}

#[track_caller]
fn assert_event_deletes(rig: &Reloadable, kafka: &Kafka, key: &str) {
    let mut direct = rig.redis.client();
    direct.ok(["SET", key, "old"]);
    kafka.send("1", Some(r#"{"id":1}"#));
    eventually("the key is deleted", || direct.call(["EXISTS", key]) == 0);
}

#[test]
fn sigterm_commits_the_offsets() {
    let kafka = Kafka::start(GROUP);
    let mut rig = Reloadable::start(&events(&kafka, "place:{id}", "client.id=a"));
    assert_event_deletes(&rig, &kafka, "place:1");
    eventually("the second delete", || rig.redis.calls("unlink") == 2);
    // The consumer notes that the first event has settled before it takes another.
    assert_event_deletes(&rig, &kafka, "place:1");
    assert_eq!(kafka.committed(), 0);
    rig.sidecar.signal(Signal::TERM);
    assert_exits_well(&mut rig.sidecar);
    assert!(kafka.committed() > 0);
}

#[test]
fn sighup_starts_and_changes_consumers_and_keeps_them_if_kafka_refuses_the_new() {
    let (kafka, rig) = (Kafka::start(GROUP), Reloadable::start(""));
    rig.reload(&events(&kafka, "place:{id}", "client.id=a"));
    assert_event_deletes(&rig, &kafka, "place:1");
    let line = rig.try_reload(&events(&kafka, "shop:{id}", "no.such=1"));
    assert!(line.contains("old settings stay") && line.contains("no.such"));
    assert_event_deletes(&rig, &kafka, "place:1");
    rig.reload(&events(&kafka, "shop:{id}", "client.id=a"));
    assert_event_deletes(&rig, &kafka, "shop:1");
}
