//! Each node of a cluster has its own pressure.

use harness::{Cluster, Flavour, eventually};

use super::{LIMIT, fill, oom_errors, patient};

#[test]
fn only_a_full_nodes_fills_are_shed_and_a_slot_that_leaves_it_is_kept_again() {
    let cluster = Cluster::start(Flavour::any());
    let (mut full, ballast) = (cluster.nodes[1].client(), "b".repeat(16_000));
    full.ok(format!("CONFIG SET maxmemory {LIMIT}"));
    let tag = cluster.key_on(1, "ballast");
    while full.info("memory").number("used_memory") < LIMIT / 100 * 92 {
        full.ok(["SET", &format!("{{{tag}}}{}", fastrand::u64(..)), &ballast]);
    }
    let sidecar = patient(cluster.url(), "").start();
    let (mut app, keys) = (
        sidecar.client(),
        [0, 1, 2].map(|node| cluster.key_on(node, "cache:")),
    );
    let kept = [0, 1, 2].map(|node| fill(&mut app, &cluster.nodes[node], &keys[node], 1, 100));
    assert_eq!(kept, [true, false, true]);
    assert_eq!(sidecar.info().number("shed_fills"), 1);
    assert_eq!(oom_errors(&cluster.nodes[1]), None);

    cluster.move_slot(Cluster::slot(&keys[1]), 2);
    eventually("it is kept", || {
        fill(&mut app, &cluster.nodes[2], &keys[1], 1, 100)
    });
}
