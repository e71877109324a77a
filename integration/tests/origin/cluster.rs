//! Origins in front of Redis Cluster.

use harness::{Cluster, Flavour, Sidecar, eventually, on_every_flavour};

use super::{Server, assert_all_get, assert_waiting, readers, with_origin};
use crate::promises::relayed::assert_error;

fn start(cluster: &Cluster, origin: &Server, fields: &str) -> Sidecar {
    with_origin(origin, fields).upstream(cluster.url()).start()
}

/// Has a crowd on each sidecar read `key`, and runs `meanwhile` while the origin is being called.
#[track_caller]
fn assert_one_call(sidecars: &[Sidecar], origin: &Server, key: &str, meanwhile: impl FnOnce()) {
    let before = origin.count();
    origin.hold();
    let crowd = |sidecar| readers(sidecar, 3, &format!("GET {key}"));
    let mut crowd: Vec<_> = sidecars.iter().flat_map(crowd).collect();
    origin.await_calls(before + 1);
    assert_waiting(&mut crowd);
    meanwhile();
    origin.release();
    assert_all_get(&mut crowd, "v1");
    assert_eq!(origin.count(), before + 1);
}

#[test]
fn the_fleet_makes_one_call_on_any_shard_through_a_slot_move_and_a_failover() {
    let (cluster, origin) = (Cluster::with_replicas(Flavour::any()), Server::start());
    let sidecars = [(); 2].map(|()| start(&cluster, &origin, ""));
    let check = |key: String, meanwhile: &dyn Fn(u16)| {
        assert_one_call(&sidecars, &origin, &key, || meanwhile(Cluster::slot(&key)));
        assert_eq!(cluster.client_for(&key).call(["GET", &key]), "v1");
    };
    (0..3).for_each(|node| check(cluster.key_on(node, "item:still"), &|_| {}));
    check(cluster.key_on(0, "item:moved"), &|slot| {
        cluster.move_slot(slot, 1)
    });
    check(cluster.key_on(2, "item:failed"), &|_| {
        cluster.fail_over_to(5)
    });
}

#[test]
fn a_key_in_a_half_moved_slot_is_loaded_and_stored() {
    let (cluster, origin) = (Cluster::start(Flavour::any()), Server::start());
    let sidecars = [(); 2].map(|()| start(&cluster, &origin, "stale = '60s'"));
    let key = cluster.key_on(0, "item:");
    cluster.begin_move(Cluster::slot(&key), 0, 1);
    assert_one_call(&sidecars, &origin, &key, || {});
    cluster.finish_move(Cluster::slot(&key), 0, 1);
    assert_eq!(cluster.nodes[1].client().call(["GET", &key]), "v1");
}

#[test]
fn keys_are_warmed_and_refreshed_on_each_shard_that_lives() {
    let (mut cluster, origin) = (Cluster::start(Flavour::any()), Server::start());
    let keys = [0, 1, 2].map(|node| cluster.key_on(node, "item:"));
    let sidecar = start(
        &cluster,
        &origin,
        &format!("origin.ttl = '1500ms'; origin.warm = {keys:?}"),
    );
    for key in &keys {
        eventually("it is warm", || {
            cluster.client_for(key).call(["GET", key]) == "v1"
        });
    }
    cluster.nodes[0].kill();
    eventually("it is noticed", || sidecar.log().contains("no connection"));
    let (mut app, before) = (sidecar.client(), sidecar.info().number("origin_refreshes"));
    eventually("the others are refreshed", || {
        app.call(["MGET", &keys[1], &keys[2]]);
        sidecar.info().number("origin_refreshes") >= before + 2
    });
}

#[test]
fn a_dead_shards_keys_come_from_the_origin_for_those_who_may_read_them() {
    on_every_flavour(|flavour| {
        let (mut cluster, origin) = (Cluster::start(flavour), Server::start());
        for node in &cluster.nodes {
            node.client()
                .ok("ACL SETUSER stranger on >secret ~item:mine* +@all");
        }
        let sidecar = start(&cluster, &origin, "");
        let [mine, other, live] = [(1, "item:mine"), (1, "item:"), (2, "item:")]
            .map(|(node, name)| cluster.key_on(node, name));
        let (mut app, mut stranger) = (sidecar.client(), sidecar.client());
        stranger.ok("AUTH stranger secret");
        for client in [&mut app, &mut stranger] {
            assert_eq!(client.call(["GET", &mine]), "v1");
        }
        assert_error(stranger.call(["GET", &other]), "NOPERM");
        // The first audit sees the ACL change, and each user's rights are then tried again.
        crate::promises::relayed::wait_out_the_bound();
        cluster.nodes[1].kill();
        eventually("the origin stands in", || app.call(["GET", &other]) == "v1");
        let reply = stranger.call(["GET", &other]);
        assert!(reply.is_nil() || reply.is_error(), "{reply:?}");
        assert_eq!(app.call(["GET", &live]), "v1");
        assert_eq!(cluster.nodes[2].client().call(["GET", &live]), "v1");
    });
}
