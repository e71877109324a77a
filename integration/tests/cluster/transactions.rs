//! MULTI and WATCH, sent whole or a command at a time.

use harness::{Client, Cluster, Flavour, Value, on_every_flavour};

use super::{begin_moving, clustered, move_away, spread_keys};

/// The replies when the commands are sent in one write, and when they are sent in turn.
fn both_ways(client: &mut Client, commands: &[&str]) -> [Vec<Value>; 2] {
    [
        client.pipeline(commands),
        commands
            .iter()
            .map(|command| client.call(command))
            .collect(),
    ]
}

#[test]
fn a_transaction_runs_on_the_owner_of_its_slot() {
    on_every_flavour(|flavour| {
        let (cluster, sidecar) = clustered(flavour);
        let mut client = sidecar.client();
        for key in spread_keys(&cluster, "key") {
            let (set, get) = (format!("SET {key} 1"), format!("GET {key}"));
            for commands in [
                &["MULTI", "PING", &set, &get, "EXEC"][..],
                &["MULTI", "SET", &set, "EXEC"],
                &["MULTI", &set, "MULTI", "DISCARD", "EXEC"],
                &["MULTI", "EXEC"],
            ] {
                let expected = cluster.client_for(&key).pipeline(commands);
                assert_eq!(
                    both_ways(&mut client, commands),
                    [expected.clone(), expected]
                );
            }
        }
    });
}

#[test]
fn a_transaction_across_slots_runs_nothing() {
    let (cluster, sidecar) = clustered(Flavour::any());
    let (mut client, [first, second, _]) = (sidecar.client(), spread_keys(&cluster, "key"));
    let (one, other) = (format!("SET {first} 1"), format!("SET {second} 1"));
    for last in [&other, "DBSIZE"] {
        for replies in both_ways(&mut client, &["MULTI", &one, last, "EXEC"]) {
            assert_eq!(replies[..3], ["OK", "QUEUED", "QUEUED"]);
            assert!(replies[3].error().starts_with("CROSSSLOT"));
        }
    }
    client.ok(["WATCH", &first]);
    assert!(
        client
            .call(["WATCH", &second])
            .error()
            .starts_with("CROSSSLOT")
    );
    assert!(
        client.pipeline(["MULTI", &other, "EXEC"])[2]
            .error()
            .starts_with("CROSSSLOT")
    );
    assert_eq!(client.call("DBSIZE").int(), 0);
}

#[test]
fn a_watched_key_that_changes_or_moves_aborts_the_transaction() {
    let (cluster, sidecar) = clustered(Flavour::any());
    let mut client = sidecar.client();
    let mut attempt = |meanwhile: &dyn Fn()| {
        client.ok("WATCH k");
        meanwhile();
        client
            .pipeline(["MULTI", "INCR {k}count", "EXEC"])
            .remove(2)
    };
    assert!(attempt(&|| sidecar.client().ok("SET k 1")).is_nil());
    assert_eq!(attempt(&|| ()).items()[0].int(), 1);
    sidecar.client().call("DEL k");
    assert!(attempt(&|| _ = move_away(&cluster, "k")).is_nil());
    assert_eq!(attempt(&|| ()).items()[0].int(), 2);
}

#[test]
fn a_transaction_follows_a_slot_that_moves_while_it_is_open() {
    let (cluster, sidecar) = clustered(Flavour::any());
    let mut client = sidecar.client();
    for (round, rest) in [&["INCR k", "EXEC"][..], &["EXEC"]].into_iter().enumerate() {
        assert_eq!(client.pipeline(["MULTI", "INCR k"]), ["OK", "QUEUED"]);
        move_away(&cluster, "k");
        let results = client.pipeline(rest).remove(rest.len() - 1);
        assert_eq!(
            results.items().last().map(Value::int),
            Some(2 + round as i64)
        );
    }
}

#[test]
fn watch_works_on_the_node_that_is_importing_the_slot() {
    let (cluster, sidecar) = clustered(Flavour::any());
    let mut client = sidecar.client();
    let (from, to) = begin_moving(&cluster, "k");
    client.ok("WATCH k");
    assert_eq!(
        client.pipeline(["MULTI", "SET k 1", "EXEC"])[2].items(),
        ["OK"]
    );
    cluster.finish_move(Cluster::slot("k"), from, to);
    assert_eq!(client.call("GET k"), "1");
}

#[test]
fn a_watch_on_the_importing_node_makes_no_second_copy_of_a_key_that_has_not_moved() {
    let (cluster, sidecar) = clustered(Flavour::any());
    let mut client = sidecar.client();
    client.ok("SET {k}count 5");
    let (from, to) = begin_moving(&cluster, "k");
    let attempt = ["WATCH k", "MULTI", "INCR {k}count", "EXEC"];
    assert!(client.pipeline(attempt)[3].is_nil());
    cluster.move_keys(Cluster::slot("k"), from, to, 10);
    assert_eq!(client.pipeline(attempt)[3].items(), [6]);
}

#[test]
fn a_client_whose_transaction_is_lost_with_its_node_is_closed() {
    let (mut cluster, sidecar) = clustered(Flavour::any());
    let (mut client, key) = (sidecar.client(), cluster.key_on(2, "key"));
    client.pipeline(["DBSIZE", "MULTI", &format!("INCR {key}")]);
    cluster.nodes[2].kill();
    assert_eq!(client.read_until_closed(), b"");
}
