//! Tiles and their feed on Redis Cluster.

use harness::{Client, Cluster, Flavour, RedisBuilder, Sidecar, eventually, on_every_flavour};

use super::feed::{await_patches, nearby_now};
use super::{Mode, NEARBY, counter, in_both_modes, is_answered_by_tiles, load_tiles, nearby, seed};
use crate::support::sidecar;

struct Scene {
    reader: Client,
    writer: Client,
    _sidecars: [Sidecar; 2],
    cluster: Cluster,
    slot: u16,
    /// The node that had the set at first.
    owner: usize,
}

impl Scene {
    /// The sidecars know only the other node at first.
    fn start(server: RedisBuilder, with_replicas: bool) -> Self {
        let cluster = Cluster::of(server, 2, with_replicas);
        let (slot, owner) = (Cluster::slot("places"), cluster.owner("places"));
        seed(&mut cluster.nodes[owner].client());
        let sidecars = [(); 2].map(|()| sidecar(cluster.nodes[1 - owner].url()));
        let [mut reader, writer] = sidecars.each_ref().map(Sidecar::client);
        load_tiles(&mut reader);
        Self {
            reader,
            writer,
            _sidecars: sidecars,
            cluster,
            slot,
            owner,
        }
    }

    fn await_patches(&mut self) {
        await_patches(&mut self.writer, &mut self.reader);
    }
}

#[test]
fn a_write_patches_tiles_and_is_announced_to_its_own_shard_alone() {
    on_every_flavour(|flavour| {
        let mut scene = Scene::start(Mode::Feed.server(flavour), false);
        scene.await_patches();
        let node = &scene.cluster.nodes[scene.owner];
        let loads = node.calls("zrangebyscore");
        let writes = [
            "GEOADD places 13.404 52.5 a 13.4 52.5 d",
            "GEOADD places 2 48 c",
            "ZREM places b x",
        ];
        assert_eq!(scene.writer.pipeline(writes), [1, 0, 1]);
        assert_eq!(nearby_now(&mut scene.reader), "d a");
        assert_eq!(node.calls("zrangebyscore"), loads);
        assert!(node.calls("spublish") > 0 && node.calls("publish") == 0);

        let mut direct = node.client();
        direct.ok("SET places text");
        for write in writes {
            assert_eq!(scene.writer.call(write), direct.call(write));
        }
    });
}

#[test]
fn a_set_that_moves_loses_its_tiles_and_gets_new_ones_only_when_its_slot_has_moved() {
    in_both_modes(|mode| {
        on_every_flavour(|flavour| {
            let mut scene = Scene::start(mode.server(flavour), false);
            let (slot, from, to) = (scene.slot, scene.owner, 1 - scene.owner);
            scene.cluster.begin_move(slot, from, to);
            assert_eq!(scene.writer.call("GEOADD places 13.404 52.5 a"), 0);
            assert_eq!(nearby_now(&mut scene.reader), "b c a");

            scene.cluster.move_keys(slot, from, to, 10);
            for (write, expected) in [
                ("ZREM places b", "c a"),
                ("GEOADD places 13.4 52.5 d", "d c a"),
            ] {
                assert_eq!(scene.writer.call(write), 1);
                assert_eq!(nearby_now(&mut scene.reader), expected);
                assert!(!(0..10).any(|_| is_answered_by_tiles(&mut scene.reader)));
                assert_eq!(counter(&mut scene.reader, "geo_members"), 0);
            }

            scene.cluster.finish_move(slot, from, to);
            load_tiles(&mut scene.reader);
            if mode == Mode::Feed {
                scene.await_patches();
            }
            assert_eq!(scene.cluster.nodes[to].client().call("ZREM places c"), 1);
            assert_eq!(nearby_now(&mut scene.reader), "d a");
        });
    });
}

#[test]
fn a_missing_set_has_no_tiles_since_it_may_be_made_on_another_node() {
    let mut scene = Scene::start(Mode::Feed.server(Flavour::any()), false);
    assert_eq!(scene.reader.call("DEL places"), 1);
    assert!(!(0..10).any(|_| is_answered_by_tiles(&mut scene.reader)));
    scene
        .cluster
        .begin_move(scene.slot, scene.owner, 1 - scene.owner);
    seed(&mut scene.writer);
    assert_eq!(nearby_now(&mut scene.reader), "a b c");
}

#[test]
fn tiles_and_the_feed_follow_a_failover() {
    let mut scene = Scene::start(Mode::Feed.server(Flavour::any()), true);
    scene.await_patches();
    let heir = scene.owner + 2;
    scene.cluster.fail_over_to(heir);
    // From here on, the old primary hears nothing of the set.
    scene.cluster.nodes[scene.owner].pause();
    scene.cluster.nodes[heir].client().call("ZREM places b");
    eventually("the write shows", || {
        let reply = scene.reader.call(NEARBY);
        !reply.is_error() && super::names(&reply) == "a c"
    });
    scene.cluster.nodes[scene.owner].resume();
    scene.await_patches();
}

#[test]
fn without_config_a_test_key_on_the_sets_node_shows_that_events_are_on() {
    let hosted = ["--rename-command", "CONFIG", "PROVIDER"];
    Scene::start(Mode::Feed.server(Flavour::any()).args(hosted), false).await_patches();
}

#[test]
fn a_write_that_may_not_be_announced_runs_once_without() {
    for missing in ["-eval", "-spublish", "-ssubscribe"] {
        let user = format!("--user default on nopass ~* &* +@all {missing}");
        let server = Mode::Feed.server(Flavour::any()).args(user.split(' '));
        let Scene { reader: app, .. } = &mut Scene::start(server, false);
        let replies = app.pipeline(["GEOADD places 13.4 52.5 d", "ZREM places a"]);
        assert_eq!(replies, [1, 1], "{missing}");
        assert_eq!(nearby(app), "d b c", "{missing}");
    }
}
