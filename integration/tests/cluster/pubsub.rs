//! Ordinary and sharded channels, and keyspace notifications.

use std::collections::BTreeSet;

use harness::{Cluster, Flavour, Protocol, Redis, on_every_flavour};

use super::{clustered, move_away, spread_keys};
use crate::differential::Pair;
use crate::support::sidecar;

#[test]
fn a_subscriber_sees_what_it_would_on_one_server() {
    on_every_flavour(|flavour| {
        let (cluster, sidecar) = clustered(flavour);
        let (single, channels) = (Redis::start(flavour), spread_keys(&cluster, "channel"));
        for protocol in Protocol::BOTH {
            let connect = || Pair::connect(sidecar.addr(), single.addr(), protocol);
            let (mut subscriber, mut publisher) = (connect(), connect());
            subscriber.send("SUNSUBSCRIBE");
            subscriber.send("SUBSCRIBE one two");
            subscriber.send("PSUBSCRIBE o*");
            channels
                .iter()
                .for_each(|channel| subscriber.send(["SSUBSCRIBE", channel]));
            subscriber.send("GET key");
            assert_eq!(subscriber.drain().len(), 8);
            publisher.call("PUBLISH two hello");
            subscriber.frame();
            for channel in &channels {
                assert_eq!(publisher.call(["SPUBLISH", channel, "hello"]).int(), 1);
                subscriber.frame();
            }
            publisher.call(["PUBSUB", "SHARDNUMSUB", &channels[1], &channels[2]]);
            for command in ["UNSUBSCRIBE one two", "PUNSUBSCRIBE"] {
                subscriber.send(command);
            }
            channels
                .iter()
                .for_each(|channel| subscriber.send(["SUNSUBSCRIBE", channel]));
            subscriber.send("GET key");
            assert_eq!(subscriber.drain().len(), 7);
        }
    });
}

#[test]
fn a_sharded_subscriber_is_told_when_its_slot_moves_and_can_subscribe_again() {
    let (cluster, sidecar) = clustered(Flavour::any());
    let mut subscriber = sidecar.client();
    subscriber.call("SSUBSCRIBE channel");
    move_away(&cluster, "channel");
    assert_eq!(subscriber.read().items()[0], "sunsubscribe");
    assert_eq!(subscriber.call("SSUBSCRIBE channel").items()[2].int(), 1);
    sidecar.client().call("SPUBLISH channel hello");
    assert_eq!(subscriber.read().items()[2], "hello");
}

#[test]
fn keyspace_notifications_come_from_every_primary_or_the_client_is_closed() {
    let (mut cluster, sidecar) = clustered(Flavour::any());
    let (mut subscriber, mut writer) = (sidecar.client(), sidecar.client());
    writer.ok("CONFIG SET notify-keyspace-events E$");
    assert_eq!(
        subscriber.call("SUBSCRIBE __keyevent@0__:set").items()[2].int(),
        1
    );
    let keys = spread_keys(&cluster, "key");
    keys.iter().for_each(|key| writer.ok(["SET", key, "1"]));
    let heard: BTreeSet<_> = (0..3)
        .map(|_| subscriber.read().items()[2].text().to_owned())
        .collect();
    assert_eq!(heard, keys.into());

    let new = cluster.add_node();
    cluster.move_slot(0, new);
    assert_eq!(subscriber.read_until_closed(), b"");
}

#[test]
fn a_subscriber_is_closed_when_its_node_leaves_the_cluster() {
    let cluster = Cluster::with_replicas(Flavour::any());
    let sidecar = sidecar(cluster.url());
    let (mut subscriber, id) = (sidecar.client(), cluster.id(0));
    subscriber.call("SUBSCRIBE __keys_rotated");
    assert_eq!(
        sidecar
            .client()
            .call("PUBSUB NUMSUB __keys_rotated")
            .items()[1],
        1
    );
    cluster.fail_over_to(3);
    cluster.await_agreement();
    cluster.nodes[0].client().ok("CLUSTER RESET");
    for node in &cluster.nodes[1..] {
        node.client().ok(["CLUSTER", "FORGET", &id]);
    }
    assert_eq!(subscriber.read_until_closed(), b"");
}
