//! Events in front of Redis Cluster.

use harness::{Cluster, Flavour, Sidecar, eventually};
use nearside::geo::Position;

use super::fleet::*;
use super::kafka::Kafka;

struct Rig {
    sidecar: Sidecar,
    cluster: Cluster,
    kafka: Kafka,
}

impl Rig {
    fn around(cluster: Cluster) -> Self {
        let kafka = Kafka::start(GROUP);
        let sidecar = configured(&kafka, "lease = '60s'\nstale = '60s'", QUICKLY);
        Self {
            sidecar: sidecar.upstream(cluster.url()).start(),
            cluster,
            kafka,
        }
    }

    /// A search that reaches `position`, and belongs to `node`.
    fn search_on(&self, node: usize, position: Position) -> String {
        let mut searches = (1000..).map(|radius| search(position, 6, radius));
        searches
            .find(|key| self.cluster.owner(key) == node)
            .unwrap()
    }

    fn put(&self, id: usize, position: Position) {
        self.kafka.send("one partition", Some(&flat(id, position)));
    }

    fn has(&self, node: usize, pattern: &str) -> bool {
        let names = self.cluster.nodes[node].client().call(["KEYS", pattern]);
        !names.items().is_empty()
    }
}

#[test]
fn a_move_deletes_and_voids_on_every_shard_and_positions_are_remembered() {
    let rig = Rig::around(Cluster::start(Flavour::any()));
    (0..20).for_each(|id| rig.put(id, PARIS));
    rig.kafka.await_committed(20);
    assert!((0..3).all(|node| rig.has(node, "nearside:places:*")));
    let mut slow = [0, 1, 2].map(|node| {
        assert!(fill(&rig.sidecar, &rig.search_on(node, PARIS)));
        assert!(fill(&rig.sidecar, &rig.search_on(node, OSLO)));
        let (mut app, key) = (rig.sidecar.client(), rig.search_on(node, LIMA));
        assert!(app.call(["GET", &key]).is_nil());
        (app, key)
    });
    rig.put(7, LIMA);
    rig.kafka.await_committed(21);
    for (node, (app, key)) in slow.iter_mut().enumerate() {
        assert!(!rig.has(node, &format!("nearside:fill:*{key}")));
        app.ok(["SET", key, "old"]);
        assert!(!rig.has(node, key));
        assert!(!rig.has(node, &format!("*{}", rig.search_on(node, PARIS))));
        assert!(rig.has(node, &rig.search_on(node, OSLO)));
    }
}

#[test]
fn a_key_is_deleted_with_its_companions_wherever_a_slot_move_has_left_them() {
    let rig = Rig::around(Cluster::start(Flavour::any()));
    for moved in 0..=3 {
        let key = rig.search_on(0, PARIS);
        assert!(fill(&rig.sidecar, &key));
        let slot = Cluster::slot(&key);
        rig.cluster.begin_move(slot, 0, 1);
        (0..moved).for_each(|_| _ = rig.cluster.move_keys(slot, 0, 1, 1));
        rig.put(1, PARIS);
        rig.kafka.await_committed(moved + 1);
        assert!(
            (0..2).all(|node| !rig.has(node, &format!("*{key}"))),
            "{moved}"
        );
        rig.cluster.finish_move(slot, 0, 1);
    }
}

#[test]
fn a_dead_shard_holds_up_the_commit_and_not_the_others_deletes() {
    let mut rig = Rig::around(Cluster::with_replicas(Flavour::any()));
    rig.cluster.nodes[4]
        .client()
        .ok("CONFIG SET cluster-replica-no-failover yes");
    let [live, dead] = [0, 1].map(|node| rig.search_on(node, PARIS));
    let later = rig.search_on(2, LIMA);
    for key in [&live, &dead, &later] {
        assert!(fill(&rig.sidecar, key));
    }
    eventually("the replica has it", || rig.has(4, &dead));
    rig.cluster.nodes[1].kill();
    rig.put(1, PARIS);
    eventually("the live shard's key is gone", || !rig.has(0, &live));
    (2..600).for_each(|id| rig.put(id, OSLO));
    rig.put(600, LIMA);
    eventually("so is a later event's", || !rig.has(2, &later));
    assert_eq!(rig.kafka.committed(), 0);

    rig.cluster.nodes[4]
        .client()
        .ok("CLUSTER FAILOVER TAKEOVER");
    rig.kafka.await_committed(600);
    assert!(!rig.has(4, &dead));
}
