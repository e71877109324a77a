//! Leases on Redis Cluster: on every shard, while a slot moves, and across a failover.

use harness::{Client, Cluster, Flavour, Redis, Sidecar, eventually, on_every_flavour};

use super::fleet::{self, EITHER, ENDLESS, HERE, LOCKS, THERE, assert_nil, keys, with_rule};

struct Rig {
    sidecars: [Sidecar; 2],
    cluster: Cluster,
}

impl Rig {
    fn start(flavour: Flavour) -> Self {
        Self::around(Cluster::start(flavour), ENDLESS, &[])
    }

    fn around(cluster: Cluster, fields: &str, args: &[&str]) -> Self {
        let start = |_| with_rule(fields).upstream(cluster.url()).args(args).start();
        Self {
            sidecars: EITHER.map(start),
            cluster,
        }
    }

    fn key_on(&self, node: usize, name: &str) -> String {
        self.cluster.key_on(node, &format!("cache:{name}:"))
    }

    #[track_caller]
    fn miss(&self, side: usize, key: &str) -> Client {
        let mut client = self.sidecars[side].client();
        assert_nil(&mut client, key);
        client
    }

    #[track_caller]
    fn waiter(&self, side: usize, key: &str) -> Client {
        let mut client = self.sidecars[side].client();
        fleet::wait_in(&self.sidecars[side], &mut client, ["GET", key]);
        client
    }

    /// Whether any node has it, whoever owns its slot.
    fn has(&self, key: &str) -> bool {
        let has = |node: &Redis| !keys(&mut node.client(), key).is_empty();
        self.cluster.nodes.iter().any(has)
    }

    #[track_caller]
    fn assert_one_filler(&self, key: &str) {
        let mut holder = self.miss(HERE, key);
        let waiters = EITHER.map(|side| self.waiter(side, key));
        holder.ok(["SET", key, "value", "EX", "600"]);
        for mut waiter in waiters {
            assert_eq!(waiter.reply(), "value");
        }
    }

    #[track_caller]
    fn assert_voided_by_a_delete(&self, key: &str) {
        let mut holder = self.miss(HERE, key);
        assert_eq!(self.sidecars[THERE].client().call(["DEL", key]), 0);
        holder.ok(["SET", key, "old"]);
        assert!(!self.has(key), "{key} was kept");
    }
}

#[test]
fn each_shard_has_one_filler_for_the_fleet_and_keeps_its_own_locks() {
    let rig = Rig::start(Flavour::any());
    for (index, node) in rig.cluster.nodes.iter().enumerate() {
        let _holder = rig.miss(HERE, &rig.key_on(index, "held"));
        assert_eq!(keys(&mut node.client(), LOCKS).len(), 1);
        rig.assert_one_filler(&rig.key_on(index, "filled"));
        rig.assert_voided_by_a_delete(&rig.key_on(index, "voided"));
    }
    for sidecar in &rig.sidecars {
        assert_eq!(sidecar.info().number("lease_fallbacks"), 0);
    }
}

#[test]
fn lock_nodes_serve_a_cluster_too() {
    let nodes = [(); 3].map(|()| Redis::start(Flavour::any()));
    let urls = nodes.each_ref().map(Redis::url).join(",");
    let rig = Rig::around(
        Cluster::start(Flavour::any()),
        ENDLESS,
        &["--redlock", &urls],
    );
    for shard in 0..3 {
        rig.assert_one_filler(&rig.key_on(shard, "filled"));
        rig.assert_voided_by_a_delete(&rig.key_on(shard, "voided"));
    }
    assert!(nodes.iter().all(|node| node.calls("evalsha") > 0));
}

#[test]
fn an_mget_across_shards_leases_each_key_and_an_mset_fills_them() {
    let rig = Rig::start(Flavour::any());
    let [a, b, c] = [0, 1, 2].map(|node| rig.key_on(node, "many"));
    let mut holder = rig.sidecars[HERE].client();
    assert!(
        holder
            .call(["MGET", &a, &b, &c])
            .items()
            .iter()
            .all(|item| item.is_nil())
    );
    let mut waiter = rig.waiter(THERE, &c);
    rig.sidecars[THERE].client().call(["DEL", &b]);
    holder.ok(["MSET", &a, "1", &b, "2", &c, "3"]);
    assert_eq!(waiter.reply(), "3");
    assert_eq!([&a, &b].map(|key| rig.has(key)), [true, false]);
}

#[test]
fn a_lease_moves_with_its_slot() {
    let rig = Rig::start(Flavour::any());
    for is_voided in [false, true] {
        let key = rig.key_on(0, &is_voided.to_string());
        let mut holder = rig.miss(HERE, &key);
        let mut waiter = rig.waiter(THERE, &key);
        rig.cluster.move_slot(Cluster::slot(&key), 1);
        if is_voided {
            rig.sidecars[THERE].client().call(["DEL", &key]);
        }
        holder.ok(["SET", &key, "value"]);
        assert_eq!(rig.has(&key), !is_voided);
        assert_eq!(waiter.reply().is_nil(), is_voided);
    }
}

#[test]
fn leases_work_in_a_slot_that_stays_half_moved() {
    on_every_flavour(|flavour| {
        let rig = Rig::start(flavour);
        let (slot, key) = (Cluster::slot("tag"), |name| format!("cache:{{tag}}:{name}"));
        let from = rig.cluster.owner_of_slot(slot);
        let to = (from + 1) % 3;
        rig.cluster.begin_move(slot, from, to);
        rig.assert_one_filler(&key("filled"));
        rig.assert_voided_by_a_delete(&key("voided"));
        rig.cluster.finish_move(slot, from, to);
        assert_eq!(
            rig.cluster.nodes[to].client().call(["GET", &key("filled")]),
            "value"
        );
    });
}

#[test]
fn a_fill_in_a_moving_slot_is_whole_or_absent_wherever_its_marker_is() {
    let rig = Rig::start(Flavour::any());
    let cases = [false, true].map(|a| [false, true].map(|b| [(a, b, false), (a, b, true)]));
    for (n, (marker_moves, is_voided, in_multi)) in
        cases.into_iter().flatten().flatten().enumerate()
    {
        let key = rig.key_on(0, &format!("case{n}"));
        let (slot, mut holder) = (Cluster::slot(&key), rig.sidecars[HERE].client());
        assert!(holder.call(["LRANGE", &key, "0", "-1"]).items().is_empty());
        rig.cluster.begin_move(slot, 0, 1);
        while marker_moves && rig.cluster.move_keys(slot, 0, 1, 10) {}
        if is_voided {
            assert_eq!(rig.sidecars[THERE].client().call(["DEL", &key]), 0);
        }
        let mut fill = vec![
            format!("RPUSH {key} a b"),
            format!("RPUSH {key} c"),
            format!("EXPIRE {key} 600"),
        ];
        if in_multi {
            fill = [vec!["MULTI".into()], fill, vec!["EXEC".into()]].concat();
        }
        let replies = holder.pipeline(fill);
        let results = if in_multi {
            replies[4].items()
        } else {
            &replies[..]
        };
        assert!(results[0] == 2 && results[1] == 3, "{replies:?}");
        rig.cluster.finish_move(slot, 0, 1);
        let mut direct = rig.cluster.nodes[1].client();
        let is_kept = marker_moves && !is_voided;
        assert_eq!(
            direct.call(["LLEN", &key]),
            if is_kept { 3 } else { 0 },
            "case {n}"
        );
        assert_eq!(direct.call(["TTL", &key]).int() > 0, is_kept, "case {n}");
    }
}

#[test]
fn a_fill_that_got_tryagain_is_not_let_in_as_a_plain_write() {
    let rig = Rig::start(Flavour::any());
    let (a, b, slot) = ("cache:{tag}:a", "cache:{tag}:b", Cluster::slot("tag"));
    let from = rig.cluster.owner_of_slot(slot);
    let mut holder = rig.sidecars[HERE].client();
    holder.call(["MGET", a, b]);
    rig.sidecars[THERE].client().call(["DEL", a, b]);
    rig.cluster.begin_move(slot, from, (from + 1) % 3);
    let fill = ["MSET", a, "old", b, "old"];
    let first = holder.call(fill);
    rig.cluster.finish_move(slot, from, (from + 1) % 3);
    if first.is_error() {
        holder.ok(fill);
    }
    assert!(!rig.has(a) && !rig.has(b), "after {first:?}");
}

#[test]
fn a_lease_outlives_a_failover() {
    let rig = Rig::around(Cluster::with_replicas(Flavour::any()), ENDLESS, &[]);
    let (kept, voided) = (rig.key_on(0, "kept"), rig.key_on(0, "voided"));
    let mut holders = [&kept, &voided].map(|key| rig.miss(HERE, key));
    let mut waiter = rig.waiter(THERE, &kept);
    rig.cluster.fail_over_to(3);
    rig.sidecars[THERE].client().call(["DEL", &voided]);
    holders[0].ok(["SET", &kept, "value"]);
    holders[1].ok(["SET", &voided, "old"]);
    assert_eq!(waiter.reply(), "value");
    assert!(
        rig.cluster.nodes[3]
            .client()
            .call(["GET", &voided])
            .is_nil()
    );
    rig.assert_one_filler(&rig.key_on(3, "later"));
}

#[test]
fn a_dead_shard_stops_no_other_and_leases_resume_on_its_replica() {
    let mut rig = Rig::around(Cluster::with_replicas(Flavour::any()), ENDLESS, &[]);
    let [on_dead, on_live] = [0, 1].map(|node| rig.key_on(node, "key"));
    rig.assert_one_filler(&rig.key_on(0, "before"));
    rig.cluster.nodes[0].kill();
    for sidecar in &rig.sidecars {
        eventually("it is noticed", || sidecar.log().contains("no connection"));
    }
    rig.assert_one_filler(&on_live);
    rig.cluster.await_election(3);
    let plain = rig.cluster.key_on(3, "plain");
    for sidecar in &rig.sidecars {
        eventually("the replica serves", || {
            sidecar.client().call(["SET", &plain, "x"]) == "OK"
        });
    }
    rig.assert_one_filler(&on_dead);
}

#[test]
fn geo_writes_to_a_cache_key_can_be_pipelined() {
    let rig = Rig::start(Flavour::any());
    let writes = ["GEOADD cache:geo 1 1 a", "ZREM cache:geo a"];
    let replies = rig.sidecars[HERE].client().pipeline(writes.repeat(20));
    assert!(replies.iter().all(|reply| *reply == 1), "{replies:?}");
}
