//! The CLIENT family speaks of the app's connection, never of a link that others share.

use std::collections::HashSet;
use std::time::Duration;

use harness::{Client, Flavour, Protocol, Redis, eventually, on_every_flavour};

use super::await_field;
use crate::differential::{Twins, in_every_setting};
use crate::support::{nearside, sidecar, stack};

/// One field of a line of CLIENT INFO or CLIENT LIST.
fn field<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    line.split_whitespace()
        .find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
}

fn own(client: &mut Client, name: &str) -> String {
    let info = client.call("CLIENT INFO");
    field(info.text(), name)
        .unwrap_or_else(|| panic!("no {name} in {info:?}"))
        .to_owned()
}

#[test]
fn settings_are_validated_as_redis_does_and_belong_to_one_connection() {
    in_every_setting(|twins, protocol| {
        let (mut pair, mut other) = (twins.pair(protocol), twins.pair(protocol));
        for setting in [
            &["SETNAME", "app"][..],
            &["SETNAME", "two words"],
            &["SETNAME", "caf\u{e9}"],
            &["SETNAME", ""],
            &["setname", "again"],
            &["SETINFO", "LIB-NAME", "library"],
            &["SETINFO", "lib-ver", "1.2.3"],
            &["SETINFO", "LIB-NAME", "two words"],
            &["SETINFO", "NOSUCH", "x"],
            &["SETINFO", "LIB-NAME"],
            &[
                "MAINT_NOTIFICATIONS",
                "ON",
                "moving-endpoint-type",
                "internal-ip",
            ],
            &["NO-EVICT", "ON"],
            &["NO-TOUCH", "maybe"],
            &["CAPA", "redirect"],
            &["HELP"],
        ] {
            pair.call([&["CLIENT"], setting].concat());
            pair.call("CLIENT GETNAME");
            assert!(other.call("CLIENT GETNAME").is_nil());
        }
    });
}

#[test]
fn client_info_describes_the_apps_connection() {
    in_every_setting(|twins, protocol| {
        let mut pair = twins.pair(protocol);
        pair.calls([
            "CLIENT SETNAME app",
            "CLIENT SETINFO LIB-NAME library",
            "CLIENT SETINFO LIB-VER 1.2",
            "SELECT 3",
        ]);
        let [through, direct] =
            [&mut pair.through, &mut pair.direct].map(|c| c.call("CLIENT INFO"));
        for name in [
            "name", "lib-name", "lib-ver", "db", "resp", "user", "flags", "sub", "redir",
        ] {
            assert_eq!(
                field(through.text(), name),
                field(direct.text(), name),
                "{name}"
            );
        }
    });
}

#[test]
fn each_connection_has_one_id_of_its_own() {
    let (_redis, sidecar) = stack(Flavour::any());
    let mut ids = HashSet::new();
    for _ in 0..5 {
        let mut client = sidecar.client();
        let id = client.call("CLIENT ID").int();
        client.pipeline([
            "SET key value",
            "WATCH key",
            "UNWATCH",
            "BLPOP missing 0.002",
        ]);
        assert_eq!(client.call("CLIENT ID"), id);
        assert_eq!(*client.call("HELLO 3").field("id"), id);
        assert_eq!(own(&mut client, "id"), id.to_string());
        assert!(ids.insert(id), "{id} was given twice");
    }
}

#[test]
fn the_id_in_the_handshake_is_unique_and_names_no_other_connection() {
    let (_redis, sidecar) = stack(Flavour::any());
    let mut clients = [sidecar.client(), sidecar.client()];
    let greeted = clients
        .each_mut()
        .map(|c| c.call("HELLO 3").field("id").int());
    assert_ne!(greeted[0], greeted[1]);
    assert_eq!(clients[0].call(format!("CLIENT KILL ID {}", greeted[1])), 0);
}

/// Job queues find their live workers this way.
#[test]
fn a_named_worker_is_listed_from_its_first_blocking_command_until_it_closes() {
    let (_redis, sidecar) = stack(Flavour::any());
    let (mut worker, mut observer) = (sidecar.client(), sidecar.client());
    let mut listed = || {
        let list = observer.call("CLIENT LIST");
        list.text()
            .lines()
            .filter(|line| field(line, "name") == Some("worker"))
            .count()
    };
    worker.ok("CLIENT SETNAME worker");
    worker.call("BLPOP jobs 0.01");
    assert_eq!(listed(), 1);
    drop(worker);
    eventually("the worker is no longer listed", || listed() == 0);
}

#[test]
fn kill_closes_the_connection_that_it_names_and_no_other() {
    on_every_flavour(|flavour| {
        let (_redis, sidecar) = stack(flavour);
        let (mut killer, mut bystander) = (sidecar.client(), sidecar.client());
        for filter in ["id", "addr"] {
            let mut victim = sidecar.client();
            victim.ok("SET key value");
            let target = own(&mut victim, filter);
            assert_eq!(killer.call(["CLIENT", "KILL", filter, &target]), 1);
            assert_eq!(victim.read_until_closed(), b"");
            assert_eq!(bystander.call("GET key"), "value");
        }
        let id = own(&mut killer, "id");
        assert_eq!(killer.call(format!("CLIENT KILL ID {id}")), 0);
        assert_eq!(killer.call(format!("CLIENT KILL ID {id} SKIPME no")), 1);
        assert_eq!(killer.read_until_closed(), b"");
        bystander.ok("SET key other");
    });
}

#[test]
fn unblock_wakes_the_connection_that_it_names() {
    on_every_flavour(|flavour| {
        let (redis, sidecar) = stack(flavour);
        let (mut waiter, mut waker) = (sidecar.client(), sidecar.client());
        let id = waiter.call("CLIENT ID").int();
        assert_eq!(waker.call(format!("CLIENT UNBLOCK {id}")), 0);
        let mut unblock = |how: &str| {
            waiter.send("BLPOP queue 0");
            await_field(&redis, "blocked_clients", 1);
            assert_eq!(waker.call(format!("CLIENT UNBLOCK {id} {how}")), 1);
            waiter.reply()
        };
        assert!(unblock("TIMEOUT").is_nil());
        assert!(unblock("ERROR").error().starts_with("UNBLOCKED"));
    });
}

#[test]
fn reply_off_and_skip_silence_hits_and_writes_of_one_connection() {
    in_every_setting(|twins, protocol| {
        let (mut pair, mut other) = (twins.pair(protocol), twins.pair(protocol));
        for (commands, replies) in [
            ("CLIENT REPLY SKIP\nGET n\nGET n\n", 1),
            ("CLIENT REPLY SKIP\nINCR n\nGET n\n", 1),
            ("CLIENT REPLY SKIP\nCLIENT REPLY SKIP\nINCR n\nGET n\n", 1),
            (
                "CLIENT REPLY OFF\nGET n\nINCR n\nNOSUCH\nPING\nCLIENT REPLY ON\nGET n\n",
                2,
            ),
            (
                "CLIENT REPLY OFF\nSELECT 1\nINCR n\nCLIENT REPLY ON\nGET n\nSELECT 0\n",
                3,
            ),
            (
                "CLIENT REPLY OFF\nMULTI\nINCR n\nEXEC\nCLIENT REPLY ON\nGET n\n",
                2,
            ),
            ("CLIENT REPLY OFF\nINCR n\nRESET\nGET n\n", 2),
        ] {
            println!("{commands:?}");
            other.calls(["GET n"; 4]);
            pair.send_bytes(commands.as_bytes());
            assert_eq!(pair.drain().len(), replies);
        }
    });
}

#[test]
fn no_touch_keeps_one_connections_reads_from_counting_as_use() {
    on_every_flavour(|flavour| {
        let counting = "--maxmemory-policy allkeys-lfu --lfu-log-factor 0 --lfu-decay-time 0";
        let twins = Twins::with(
            Redis::builder(flavour).args(counting.split(' ')),
            nearside(),
        );
        let (mut quiet, mut other) = (twins.pair(Protocol::Resp2), twins.pair(Protocol::Resp2));
        other.ok("MSET key value other value");
        // Redis 7.0 does not have it.
        let reads = if quiet.call("CLIENT NO-TOUCH ON") == "OK" {
            5
        } else {
            1
        };
        quiet.calls(["GET key"].repeat(reads));
        other.call("GET other");
        twins
            .outsider()
            .calls(["OBJECT FREQ key", "OBJECT FREQ other"]);
    });
}

/// CLIENT ID gives the client a link of its own, which its other commands do not use.
#[test]
fn an_active_client_that_asked_for_its_id_is_not_closed_as_idle() {
    let redis = Redis::builder(Flavour::any()).args(["--timeout", "1"]);
    let redis = redis.start();
    let sidecar = sidecar(redis.url());
    let mut app = sidecar.client();
    let id = app.call("CLIENT ID");
    // When Redis has closed two idle connections in turn, it has had time to close ours.
    for _ in 0..2 {
        let mut idle = redis.client();
        eventually("Redis closes an idle connection", || {
            assert!(app.call("INCR counter").int() > 0);
            !idle.is_quiet_for(Duration::from_millis(20))
        });
    }
    assert_eq!(app.call("CLIENT ID"), id);
}
