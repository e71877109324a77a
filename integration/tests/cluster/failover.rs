//! Primaries that die or step down.

use harness::{Cluster, Flavour, eventually};

use super::{clustered, spread_keys};
use crate::support::{sidecar, warm};

#[test]
fn one_dead_shard_does_not_stop_the_others() {
    let (mut cluster, sidecar) = clustered(Flavour::any());
    let (mut client, [dead, live, _]) = (sidecar.client(), spread_keys(&cluster, "key"));
    client.ok(["MSET", &dead, "1", &live, "1"]);
    assert_eq!(warm(&mut client, ["GET", &dead]), "1");
    // It is also the node in the upstream URL.
    cluster.nodes[0].kill();
    eventually("its keys fail", || client.call(["GET", &dead]).is_error());
    eventually("commands with no key go elsewhere", || {
        client.call("ECHO x") == "x"
    });
    for client in [&mut client, &mut sidecar.client()] {
        client.ok(["SET", &live, "2"]);
        assert_eq!(warm(client, ["GET", &live]), "2");
        assert!(client.call(["MGET", &live, &dead]).is_error());
        assert!(client.call("DBSIZE").is_error());
        let partial = client.call(["MSET", &live, "3", &dead, "3"]);
        assert!(partial.error().contains("ran for only some of its slots"));
    }
}

#[test]
fn wait_asks_every_node_that_took_a_write() {
    let mut cluster = Cluster::with_replicas(Flavour::any());
    let sidecar = sidecar(cluster.url());
    let (mut client, [first, _, last]) = (sidecar.client(), spread_keys(&cluster, "key"));
    client.ok(["MSET", &first, "1", &last, "1"]);
    assert_eq!(client.call("WAIT 1 0").int(), 1);
    cluster.nodes[5].kill();
    client.ok(["MSET", &first, "2", &last, "2"]);
    assert_eq!(client.call("WAIT 1 50").int(), 0);
}

#[test]
fn a_sidecar_that_is_given_a_replica_finds_the_primaries() {
    let cluster = Cluster::with_replicas(Flavour::any());
    let sidecar = sidecar(cluster.nodes[4].url());
    let mut client = sidecar.client();
    for key in spread_keys(&cluster, "key") {
        client.ok(["SET", &key, "1"]);
        assert_eq!(warm(&mut client, ["GET", &key]), "1");
    }
}

#[test]
fn a_frozen_first_node_does_not_keep_new_clients_from_the_others() {
    let (cluster, sidecar) = clustered(Flavour::any());
    let key = cluster.key_on(2, "key");
    sidecar
        .client()
        .pipeline([&["DBSIZE"][..], &["SET", &key, "1"]]);
    cluster.nodes[0].pause();
    std::thread::sleep(std::time::Duration::from_secs(1));
    assert_eq!(sidecar.client().call(["GET", &key]), "1");
}
