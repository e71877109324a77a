//! Slots that change owner, or are on their way.

use harness::{Cluster, Flavour, Protocol, Redis, eventually, on_every_flavour, within};

use super::{begin_moving, clustered, move_away};
use crate::support::{nearside, warm};

#[test]
fn a_moved_slot_drops_its_entries_and_its_cached_nils() {
    on_every_flavour(|flavour| {
        let (cluster, sidecar) = clustered(flavour);
        let mut client = sidecar.client();
        client.ok("SET {k}present old");
        assert_eq!(warm(&mut client, "GET {k}present"), "old");
        assert!(warm(&mut client, "GET {k}missing").is_nil());
        move_away(&cluster, "k");
        cluster
            .client_for("k")
            .ok("MSET {k}present new {k}missing new");
        within(
            std::time::Duration::from_secs(2),
            "both writes show",
            || client.call("GET {k}missing") == "new" && client.call("GET {k}present") == "new",
        );
        assert_eq!(warm(&mut client, "GET {k}missing"), "new");
    });
}

#[test]
fn a_pipeline_keeps_its_order_through_moved() {
    let (cluster, sidecar) = clustered(Flavour::any());
    let mut client = sidecar.client();
    for round in 0..3 {
        assert_eq!(client.call("STRLEN k").int(), 40 * round);
        move_away(&cluster, "k");
        let replies = client.pipeline([["APPEND k x", "STRLEN k"]; 40].concat());
        let expected = (1..=40).flat_map(|length| [40 * round + length; 2]);
        assert!(
            replies.iter().map(|reply| reply.int()).eq(expected),
            "{replies:?}"
        );
    }
}

#[test]
fn a_half_moved_slot_is_served_from_both_nodes() {
    on_every_flavour(|flavour| {
        let (cluster, sidecar) = clustered(flavour);
        let mut client = sidecar.client();
        client.ok("SET {k}stays 1");
        let (from, to) = begin_moving(&cluster, "k");
        let commands = [
            "INCR {k}new",
            "INCR {k}stays",
            "INCR {k}new",
            "GET {k}new",
            "GET {k}stays",
        ];
        let replies = client.pipeline(commands);
        assert_eq!(
            [replies[0].int(), replies[1].int(), replies[2].int()],
            [1, 2, 2]
        );
        assert_eq!(replies[3..], ["2", "2"]);
        let script = ["EVAL", "return redis.call('INCR', KEYS[1])", "1", "{k}new"];
        assert_eq!(client.call(script).int(), 3);
        let block = client.pipeline(["MULTI", "INCR {k}new", "EXEC"]);
        assert_eq!(block[2].items()[0].int(), 4);
        assert_eq!(cluster.nodes[to].client().call("DBSIZE").int(), 1);
        cluster.finish_move(Cluster::slot("k"), from, to);
        assert_eq!(client.call("MGET {k}new {k}stays").items(), ["4", "2"]);
    });
}

#[test]
fn a_nil_in_l1_does_not_hide_a_write_that_went_to_the_importing_node() {
    let (cluster, sidecar) = clustered(Flavour::any());
    let (mut reader, mut writer) = (sidecar.client(), sidecar.client());
    assert!(warm(&mut reader, "GET {k}own").is_nil());
    assert!(warm(&mut reader, "GET {k}undeclared").is_nil());
    assert!(warm(&mut reader, "GET {k}other").is_nil());
    let (_, to) = begin_moving(&cluster, "k");
    writer.ok("SET {k}own new");
    assert_eq!(reader.call("GET {k}own"), "new");

    writer.ok([
        "EVAL",
        "return redis.call('SET', '{k}undeclared', 'new')",
        "1",
        "{k}own",
    ]);
    assert_eq!(reader.call("GET {k}undeclared"), "new");

    cluster.nodes[to]
        .client()
        .pipeline(["ASKING", "SET {k}other new"]);
    within(std::time::Duration::from_secs(2), "the write shows", || {
        reader.call("GET {k}other") == "new"
    });
}

#[test]
fn keys_on_both_nodes_wait_for_the_move_to_end() {
    let (cluster, sidecar) = clustered(Flavour::any());
    let mut client = sidecar.client();
    client.ok("MSET {k}a 1 {k}b 2");
    let (from, to) = begin_moving(&cluster, "k");
    cluster.move_keys(Cluster::slot("k"), from, to, 1);
    client.send("MSET {k}a 3 {k}b 4");
    eventually("the write is turned away", || {
        cluster.nodes[from]
            .client()
            .info("errorstats")
            .get("errorstat_TRYAGAIN")
            .is_some()
    });
    cluster.finish_move(Cluster::slot("k"), from, to);
    assert_eq!(client.reply(), "OK");
    assert_eq!(client.call("MGET {k}a {k}b").items(), ["3", "4"]);
}

#[test]
fn a_write_that_a_later_one_has_overtaken_is_refused_and_not_run() {
    let (cluster, sidecar) = clustered(Flavour::any());
    let mut client = sidecar.client();
    client.ok("SET {k}a 0");
    let (from, to) = begin_moving(&cluster, "k");
    let replies = client.pipeline(["MSET {k}a first {k}missing first", "SET {k}a second"]);
    assert!(replies[0].error().starts_with("TRYAGAIN"));
    cluster.finish_move(Cluster::slot("k"), from, to);
    assert_eq!(client.call("GET {k}a"), "second");
}

#[test]
fn a_blocked_client_follows_its_slot() {
    on_every_flavour(|flavour| {
        let (cluster, sidecar) = clustered(flavour);
        let mut client = sidecar.client();
        let is_blocked = |node: usize| cluster.nodes[node].info().number("blocked_clients") == 1;
        let from = cluster.owner("queue");
        client.send("BLPOP queue 0");
        eventually("it blocks", || is_blocked(from));
        let to = move_away(&cluster, "queue");
        eventually("it blocks on the new owner", || is_blocked(to));
        sidecar.client().call("RPUSH queue job");
        assert_eq!(client.reply().items(), ["queue", "job"]);

        let (_, next) = begin_moving(&cluster, "queue");
        client.send("BLPOP queue 0");
        eventually("it blocks on the importing node", || is_blocked(next));
        drop(client);
        eventually("a client that has gone waits for nothing", || {
            !is_blocked(next)
        });
    });
}

#[test]
fn a_redirect_that_a_script_makes_up_is_not_followed() {
    let (_cluster, sidecar) = clustered(Flavour::any());
    let bystander = Redis::start(Flavour::any());
    let connections = || bystander.info().number("total_connections_received");
    let (mut client, before) = (sidecar.client(), connections());
    let text = format!("MOVED {} {}", Cluster::slot("k"), bystander.addr());
    let script = "redis.call('INCR', KEYS[1]) return redis.error_reply(ARGV[1])";
    assert_eq!(client.call(["EVAL", script, "1", "k", &text]).error(), text);
    assert_eq!(client.call("GET k"), "1");
    assert_eq!(connections(), before + 1);
}

#[test]
fn a_new_node_is_used_once_it_has_a_slot() {
    let (mut cluster, sidecar) = clustered(Flavour::any());
    let mut client = sidecar.client();
    client.ok("SET k 1");
    let new = cluster.add_node();
    cluster.move_slot(Cluster::slot("k"), new);
    assert_eq!(client.call("INCR k").int(), 2);
    assert_eq!(client.call("DBSIZE").int(), 1);
}

#[test]
fn a_read_that_got_ahead_of_a_redirected_write_does_not_miss_it() {
    let (cluster, sidecar) = clustered(Flavour::any());
    let mut client = sidecar.client();
    client.ok("MSET {k}1 old {k}3 old");
    let (from, to) = begin_moving(&cluster, "k");
    client.send_all([
        "MSET {k}1 new {k}2 new",
        "MGET {k}1 {k}3",
        "SET {k}3 last",
        "GET {k}1",
    ]);
    eventually("the last write has run", || {
        cluster.nodes[from].client().call("GET {k}3") == "last"
    });
    cluster.finish_move(Cluster::slot("k"), from, to);
    assert_eq!(client.reply(), "OK");
    assert!(client.reply().error().starts_with("TRYAGAIN"));
    assert_eq!([client.reply(), client.reply()], ["OK", "new"]);
}

#[test]
fn redirected_reads_wait_for_a_client_that_is_slow_to_read() {
    let cluster = Cluster::start(Flavour::any());
    let sidecar = nearside()
        .upstream(cluster.url())
        .config("limits.unread_replies = '4MiB'")
        .start();
    let (mut client, value) = (sidecar.client(), "x".repeat(300_000));
    begin_moving(&cluster, "k");
    client.ok(["SET", "k", &value]);
    assert!(
        client
            .pipeline(["GET k"; 40])
            .iter()
            .all(|reply| reply.text() == value)
    );
}

#[test]
fn a_node_that_is_importing_its_first_slot_is_counted_and_flushed() {
    let (mut cluster, sidecar) = clustered(Flavour::any());
    let (mut client, slot) = (sidecar.client(), Cluster::slot("k"));
    client.ok("SET k 1");
    let (from, new) = (cluster.owner("k"), cluster.add_node());
    cluster.begin_move(slot, from, new);
    cluster.move_keys(slot, from, new, 1);
    eventually("the key is counted", || client.call("DBSIZE") == 1);
    client.ok("FLUSHALL");
    assert!(client.call("GET k").is_nil());
}

#[test]
fn strict_mode_sees_a_write_straight_after_an_atomic_migration() {
    let cluster = Cluster::start(Flavour::Redis8);
    let sidecar = nearside()
        .upstream(cluster.url())
        .args(["--consistency", "strict"])
        .start();
    let mut client = sidecar.client();
    for round in 0..4 {
        let key = cluster.key_on(0, &format!("round{round}:"));
        let (slot, mut source) = (Cluster::slot(&key), cluster.nodes[0].client());
        client.ok(["SET", &key, "old"]);
        assert_eq!(warm(&mut client, ["GET", &key]), "old");
        let mut target = cluster.nodes[1].client();
        eventually("the move begins", || {
            !target
                .call(format!("CLUSTER MIGRATION IMPORT {slot} {slot}"))
                .is_error()
        });
        eventually("the slot has moved", || {
            source.call(["GET", &key]).is_error()
        });
        target.ok(["SET", &key, "new"]);
        assert_eq!(client.call(["GET", &key]), "new");
    }
}

#[test]
fn a_subscriber_that_is_blocked_on_a_moved_slot_still_gets_messages() {
    let (cluster, sidecar) = clustered(Flavour::any());
    let mut client = sidecar.client().speaking(Protocol::Resp3);
    client.send_all(["SUBSCRIBE news", "BLPOP queue 0"]);
    client.push();
    let to = move_away(&cluster, "queue");
    eventually("it blocks on the new owner", || {
        cluster.nodes[to].info().number("blocked_clients") == 1
    });
    sidecar.client().call("PUBLISH news hello");
    assert_eq!(client.push().items()[2], "hello");
}
