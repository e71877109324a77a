//! Commands that need one node, several, or all.

use std::collections::BTreeSet;

use harness::{Client, Cluster, Flavour, Protocol, Redis, eventually, on_every_flavour};

use super::{clustered, move_away, spread_keys};
use crate::differential::Pair;
use crate::support::{nearside, sidecar, warm};

#[test]
fn each_key_is_kept_on_its_owner_and_read_from_l1() {
    on_every_flavour(|flavour| {
        let (cluster, sidecar) = clustered(flavour);
        let mut client = sidecar.client();
        for key in spread_keys(&cluster, "key") {
            client.ok(["SET", &key, "old"]);
            assert_eq!(warm(&mut client, ["GET", &key]), "old");
            cluster.client_for(&key).ok(["SET", &key, "new"]);
            // The reply comes from the first node, whichever has the key.
            client.call("PING");
            assert_eq!(client.call(["GET", &key]), "new");
        }
    });
}

#[test]
fn commands_across_slots_give_what_one_server_gives() {
    let (_cluster, sidecar) = clustered(Flavour::any());
    let single = Redis::start(Flavour::any());
    for protocol in Protocol::BOTH {
        let mut pair = Pair::connect(sidecar.addr(), single.addr(), protocol);
        let script = [
            "FLUSHALL",
            "RANDOMKEY",
            "MSET a 1 b 2 {a}x 3 c 4 a 5",
            "RPUSH list x",
            "MGET a b missing {a}x list c a",
            "MGET a b missing {a}x list c a",
            "MGET a b missing {a}x list c a",
            "EXISTS a a b missing c",
            "TOUCH a b missing",
            "DBSIZE",
            "KEYS *",
            "DEL a missing c a",
            "UNLINK b {a}x",
            "MGET a b c",
            "RANDOMKEY",
            "MSET a 1 a",
            "MGET",
            "SCAN nonsense",
            "SCAN",
            "FLUSHDB nonsense",
            "SCRIPT FLUSH",
            "SCRIPT LOAD return(7)",
            "SCRIPT EXISTS 0000 3f1f2b1e1b7a5d1b",
            "PUBSUB NUMSUB one two",
            "WAIT 0 0",
            "ECHO end",
        ];
        pair.calls(script);
        pair.pipeline(script);
    }
}

#[test]
fn other_commands_across_slots_get_redis_own_error() {
    let (cluster, sidecar) = clustered(Flavour::any());
    for command in [
        "MSETNX a 1 b 2",
        "RENAME a b",
        "SUNION a b",
        "BLPOP a b 0",
        "EVAL return 2 a b",
    ] {
        let expected = cluster.client_for("a").call(command);
        assert!(expected.error().starts_with("CROSSSLOT"));
        assert_eq!(sidecar.client().call(command), expected);
    }
}

#[test]
fn scripts_and_functions_are_loaded_on_every_primary() {
    let (cluster, sidecar) = clustered(Flavour::any());
    let mut client = sidecar.client();
    let digest = client.call(["SCRIPT", "LOAD", "return redis.call('INCR', KEYS[1])"]);
    let library = "#!lua name=lib\nredis.register_function('get', function(k) return redis.call('GET', k[1]) end)";
    assert_eq!(client.call(["FUNCTION", "LOAD", library]), "lib");
    for key in spread_keys(&cluster, "key") {
        assert_eq!(client.call(["EVALSHA", digest.text(), "1", &key]).int(), 1);
        assert_eq!(client.call(["FCALL", "get", "1", &key]), "1");
    }
    let exists = ["SCRIPT", "EXISTS", digest.text()];
    assert_eq!(client.call(exists).items()[0].int(), 1);
    cluster.nodes[2].client().ok("SCRIPT FLUSH");
    assert_eq!(client.call(exists).items()[0].int(), 0);
}

#[test]
fn a_scan_misses_no_key_although_a_slot_moves_behind_it() {
    on_every_flavour(|flavour| {
        let (cluster, sidecar) = clustered(flavour);
        let mut client = sidecar.client();
        let keys: BTreeSet<_> = (0..300).map(|number| format!("key{number}")).collect();
        client.pipeline(keys.iter().map(|key| format!("SET {key} 1")));
        let late = cluster.key_on(2, "key");
        let (mut cursor, mut seen, mut has_moved) = ("0".to_owned(), BTreeSet::new(), false);
        loop {
            let page = client.call(["SCAN", &cursor, "COUNT", "20"]);
            cursor = page.items()[0].text().to_owned();
            seen.extend(
                page.items()[1]
                    .items()
                    .iter()
                    .map(|key| key.text().to_owned()),
            );
            if seen.len() > 120 && !std::mem::replace(&mut has_moved, true) {
                assert_eq!(move_away(&cluster, &late), 0);
            }
            if cursor == "0" {
                break;
            }
        }
        assert_eq!(seen, keys);
    });
}

#[test]
fn a_pipelines_writes_take_effect_in_order_across_nodes() {
    let (cluster, sidecar) = clustered(Flavour::any());
    let [_, data, flag] = spread_keys(&cluster, "key");
    let (mut client, mut direct) = (sidecar.client(), cluster.client_for(&flag));
    client.pipeline([["SET", &data, "old"], ["SET", &flag, "old"]]);
    cluster.nodes[1].client().ok("CLIENT PAUSE 5000 WRITE");
    client.send_all([["SET", &data, "new"], ["SET", &flag, "new"]]);
    eventually("the first write waits", || {
        cluster.nodes[1].info().number("blocked_clients") > 0
    });
    assert_eq!(direct.call(["GET", &flag]), "old");
    cluster.nodes[1].client().ok("CLIENT UNPAUSE");
    assert_eq!([client.reply(), client.reply()], ["OK", "OK"]);
    assert_eq!(direct.call(["GET", &flag]), "new");
}

#[test]
fn parallel_writes_do_not_wait_for_another_node() {
    let cluster = Cluster::start(Flavour::any());
    let sidecar = nearside()
        .upstream(cluster.url())
        .config("cluster.parallel_writes = true")
        .start();
    let [_, slow, quick] = spread_keys(&cluster, "key");
    let (mut client, mut direct) = (sidecar.client(), cluster.client_for(&quick));
    client.pipeline([["DEL", &slow], ["DEL", &quick]]);
    cluster.nodes[1].client().ok("CLIENT PAUSE 5000 WRITE");
    client.send_all([["APPEND", &slow, "first"], ["APPEND", &quick, "2nd"]]);
    eventually("the second write runs", || {
        direct.call(["GET", &quick]) == "2nd"
    });
    cluster.nodes[1].client().ok("CLIENT UNPAUSE");
    assert_eq!([client.reply().int(), client.reply().int()], [5, 3]);
}

#[test]
fn large_values_and_long_pipelines_come_back_whole() {
    let (cluster, sidecar) = clustered(Flavour::any());
    let (mut client, keys) = (sidecar.client(), spread_keys(&cluster, "key"));
    let values = [2_000_000, 70_000, 3].map(|size| "x".repeat(size));
    let [a, b, c] = &keys;
    client.ok(["MSET", a, &values[0], b, &values[1], c, &values[2]]);
    let order: Vec<_> = (0..900)
        .map(|at| if at % 100 == 0 { 0 } else { 1 + at % 2 })
        .collect();
    let replies = client.pipeline(order.iter().map(|at| ["GET", &keys[*at]]));
    assert!(
        replies
            .iter()
            .zip(order)
            .all(|(reply, at)| reply.text() == values[at])
    );
}

#[test]
fn a_password_and_a_protocol_hold_on_every_node() {
    let cluster = Cluster::of(Redis::builder(Flavour::any()).password("secret"), 3, false);
    let sidecar = sidecar(format!("redis://{}", cluster.nodes[0].addr()));
    let (mut client, keys) = (
        Client::connect(sidecar.addr()),
        spread_keys(&cluster, "key"),
    );
    assert!(client.call("READONLY").error().starts_with("NOAUTH"));
    client.ok("AUTH secret");
    for key in &keys {
        client.call(["HSET", key, "a", "1"]);
    }
    client.call("HELLO 3");
    for key in &keys {
        client.send(["HGETALL", key]);
        assert_eq!(client.read_bytes(), b"%1\r\n$1\r\na\r\n$1\r\n1\r\n");
    }
    assert_eq!(client.call("RESET"), "RESET");
    assert!(
        client
            .call(["HGETALL", &keys[2]])
            .error()
            .starts_with("NOAUTH")
    );
}

#[test]
fn a_node_that_refuses_the_password_runs_nothing_as_its_default_user() {
    let (cluster, sidecar) = clustered(Flavour::any());
    cluster.nodes[0]
        .client()
        .ok("ACL SETUSER app on >secret ~* +@all");
    let (mut client, [near, _, far]) = (sidecar.client(), spread_keys(&cluster, "key"));
    assert_eq!(client.call("DBSIZE").int(), 0);
    client.ok("AUTH app secret");
    client.ok(["SET", &near, "1"]);
    assert!(
        client
            .call(["SET", &far, "1"])
            .error()
            .starts_with("WRONGPASS")
    );
    assert!(cluster.client_for(&far).call(["GET", &far]).is_nil());
}

#[test]
fn a_cluster_client_is_told_that_the_listener_owns_every_slot() {
    let (_cluster, sidecar) = clustered(Flavour::any());
    let (mut client, port) = (sidecar.client(), sidecar.addr().port());
    let slots = client.call("CLUSTER SLOTS");
    let [range] = slots.items() else {
        panic!("{slots:?}")
    };
    let [first, last, node] = range.items() else {
        panic!("{range:?}")
    };
    assert_eq!(
        (first.int(), last.int(), node.items()[1].int()),
        (0, 16383, i64::from(port))
    );
    let shards = client.call("CLUSTER SHARDS");
    assert_eq!(
        shards.items()[0].field("nodes").items()[0]
            .field("port")
            .int(),
        i64::from(port)
    );
    assert!(
        client
            .call("CLUSTER NODES")
            .text()
            .contains(&format!("127.0.0.1:{port}@"))
    );
    assert!(
        client
            .call("CLUSTER INFO")
            .text()
            .contains("cluster_size:1\r\n")
    );
    assert_eq!(
        client.call("CLUSTER KEYSLOT a").int(),
        i64::from(Cluster::slot("a"))
    );
    client.ok("SET a 1");
    assert_eq!(
        client
            .call(format!("CLUSTER COUNTKEYSINSLOT {}", Cluster::slot("a")))
            .int(),
        1
    );
    client.ok("READONLY");
}

#[test]
fn a_command_for_one_node_is_refused_by_name_and_the_connection_carries_on() {
    let (_cluster, sidecar) = clustered(Flavour::any());
    let mut client = sidecar.client();
    for (command, name) in [
        ("cluster reset", "CLUSTER RESET"),
        ("client tracking on", "CLIENT TRACKING"),
        ("acl setuser app >secret", "ACL SETUSER"),
        ("monitor", "MONITOR"),
    ] {
        assert!(
            client
                .call(command)
                .error()
                .starts_with(&format!("ERR nearside: {name} acts"))
        );
    }
    client.send_bytes(b"SET a 1\r\nGET a\r\n*x\r\n");
    let expected = "+OK\r\n$1\r\n1\r\n-ERR Protocol error: invalid multibulk length\r\n";
    assert_eq!(client.read_until_closed(), expected.as_bytes());
}

#[test]
fn requests_sent_before_the_client_finished_still_run() {
    let (_cluster, sidecar) = clustered(Flavour::any());
    let mut client = sidecar.client();
    client.send_all(["SET a 1", "SET b 2", "DBSIZE", "BLPOP empty 0"]);
    client.finish_sending();
    assert_eq!(client.read_until_closed(), b"+OK\r\n+OK\r\n:2\r\n");
}

#[test]
fn the_nodes_are_found_with_the_rights_of_any_client() {
    let cluster = Cluster::start(Flavour::any());
    for node in &cluster.nodes {
        node.client().ok("ACL SETUSER admin on >secret ~* +@all");
        node.client().ok("ACL SETUSER default -cluster");
    }
    let sidecar = sidecar(cluster.url());
    let mut client = sidecar.client();
    client.ok("MSET a 1 b 2");
    assert!(
        client
            .call("DBSIZE")
            .error()
            .contains("may not run CLUSTER SLOTS")
    );
    client.ok("AUTH admin secret");
    eventually("it counts", || client.call("DBSIZE") == 2);
}

#[test]
fn every_key_of_a_split_mget_waits_for_its_fill() {
    let cluster = Cluster::start(Flavour::any());
    let rule =
        "[[rule]]\nname = 'all'\nkeys = 'cache:*'\ncache = true\nwait = '10s'\nlease = '20s'";
    let sidecar = nearside().upstream(cluster.url()).config(rule).start();
    let keys: Vec<_> = (0..12).map(|number| format!("cache:{number}")).collect();
    let mget = format!("MGET {}", keys.join(" "));
    let (mut holder, mut waiter) = (sidecar.client(), sidecar.client());
    holder.call("DBSIZE");
    assert!(holder.call(&mget).items().iter().all(|item| item.is_nil()));
    waiter.send(&mget);
    eventually("it waits", || sidecar.info().number("lease_waits") > 0);
    keys.iter().for_each(|key| holder.ok(["SET", key, "value"]));
    assert_eq!(waiter.reply().items(), ["value"; 12]);
}
