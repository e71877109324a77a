//! HELLO, SELECT, RESET, QUIT and MONITOR, and commands that the sidecar has never heard of.

use harness::{Flavour, Protocol, Redis, on_every_flavour};

use crate::differential::{Twins, in_every_setting};
use crate::support::{nearside, stack};

#[test]
fn hello_describes_the_real_server_and_switches_protocol_mid_pipeline() {
    in_every_setting(|twins, protocol| {
        let mut pair = twins.pair(protocol);
        pair.call("HSET hash a 1");
        for hello in [
            "HELLO",
            "hello 3",
            "HELLO",
            "HELLO 2",
            "HELLO 4",
            "HELLO 1",
            "HELLO three",
            "HELLO 3 NOSUCH",
            "HELLO 3 SETNAME",
            "HELLO 3 AUTH default",
            "HELLO 3 AUTH default anything",
            "HELLO 2 SETNAME app",
            "HELLO 3",
        ] {
            pair.pipeline([
                "HGETALL hash",
                "INCR n",
                hello,
                "HGETALL hash",
                "GET missing",
            ]);
            pair.call("CLIENT GETNAME");
        }
    });
}

/// Redis 8.8 sends no reply at all to a failed login while other replies wait to be written.
#[test]
fn a_failed_login_gets_its_error_and_shifts_nobodys_replies() {
    in_every_setting(|twins, protocol| {
        let mut pair = twins.pair(protocol);
        for login in ["AUTH nobody wrong", "HELLO 3 AUTH nobody wrong"] {
            assert!(pair.call(login).error().starts_with("WRONGPASS"));
            pair.call("GET missing");
            twins.pair(protocol).call("HELLO");
        }
    });
}

#[test]
fn select_affects_only_its_own_connection() {
    in_every_setting(|twins, protocol| {
        let mut clients = [0, 1, 15].map(|db| {
            let mut pair = twins.pair(protocol);
            pair.pipeline([
                format!("SELECT {db}"),
                format!("SET key {db}"),
                format!("RPUSH list {db}"),
            ]);
            pair
        });
        for command in [
            "SELECT 16",
            "SELECT -1",
            "SELECT one",
            "SELECT 01",
            "SELECT",
            "BLMOVE list list LEFT LEFT 0",
            "DBSIZE",
        ] {
            for pair in &mut clients {
                pair.pipeline([command, "GET key"]);
            }
        }
    });
}

/// The unknown command pins the connection, so the shared link has not seen that db yet.
#[test]
fn a_strict_read_is_answered_in_a_db_chosen_on_a_pinned_link() {
    let strict = nearside().args(["--consistency", "strict"]);
    let twins = Twins::with(Redis::builder(Flavour::any()), strict);
    twins
        .pair(Protocol::Resp2)
        .calls(["NOSUCH", "SELECT 1", "GET key"]);
}

#[test]
fn reset_returns_a_connection_to_its_first_state() {
    in_every_setting(|twins, protocol| {
        let mut other = twins.pair(protocol);
        other.calls(["HSET hash db 0", "SELECT 1", "HSET hash db 1"]);
        for state in [
            "PING",
            "MULTI",
            "WATCH key",
            "SUBSCRIBE news",
            "CLIENT TRACKING ON",
            "CLIENT NO-EVICT ON",
        ] {
            println!("after {state}");
            let mut pair = twins.pair(protocol);
            pair.pipeline(["SELECT 1", "CLIENT SETNAME app", state]);
            assert_eq!(pair.call("RESET"), "RESET");
            other.calls(["INCR key", "PUBLISH news unheard"]);
            pair.pipeline(["HGETALL hash", "CLIENT GETNAME", "CLIENT GETREDIR", "EXEC"]);
            pair.pipeline(["MULTI", "GET missing", "EXEC"]);
        }
    });
}

#[test]
fn quit_answers_what_came_before_and_runs_nothing_after() {
    in_every_setting(|twins, protocol| {
        for state in [
            "PING",
            "MULTI",
            "WATCH key",
            "SUBSCRIBE news",
            "BLPOP missing 0.002",
        ] {
            println!("after {state}");
            let mut pair = twins.pair(protocol);
            pair.send_bytes(format!("INCR before\r\n{state}\r\nQUIT\r\nINCR after\r\n").as_bytes());
            assert!(pair.last_words().ends_with("+OK\r\n"));
        }
        twins.pair(protocol).call("MGET before after");
    });
}

#[test]
fn monitor_streams_other_clients_commands_until_reset() {
    on_every_flavour(|flavour| {
        let (redis, sidecar) = stack(flavour);
        for protocol in Protocol::BOTH {
            let mut monitor = sidecar.client().speaking(protocol);
            monitor.ok("MONITOR");
            for (mut writer, value) in [(sidecar.client(), "through"), (redis.client(), "direct")] {
                writer.ok(["SET", "key", value]);
                let line = format!("\"SET\" \"key\" \"{value}\"");
                while !monitor.read().text().ends_with(&line) {}
            }
            monitor.send("RESET");
            while monitor.read() != "RESET" {}
            assert_eq!(monitor.call("GET key"), "direct");
        }
    });
}

#[test]
fn unknown_commands_and_wrong_arities_get_redis_errors() {
    in_every_setting(|twins, protocol| {
        let mut pair = twins.pair(protocol);
        let long_name = "x".repeat(300);
        for command in [
            "NOSUCH",
            "nosuch a b",
            &long_name,
            "GET",
            "get a b",
            "MGET",
            "SET key",
            "MSET a",
            "PING a b",
            "ECHO",
            "SELECT 1 2",
            "MULTI x",
            "EXEC x",
            "DISCARD x",
            "WATCH",
            "UNWATCH x",
            "RESET x",
            "AUTH",
            "AUTH a b c",
            "SUBSCRIBE",
            "MONITOR x",
            "BLPOP key",
            "WAIT",
            "EVAL",
            "EVAL x 9",
            "EVAL x -1",
            "CLIENT",
            "CLIENT NOSUCH",
            "CLIENT SETNAME",
            "CLIENT GETNAME x",
            "CLIENT ID x",
            "CLIENT REPLY",
            "CLIENT REPLY maybe",
            "CONFIG",
            "OBJECT NOSUCH key",
            "XREAD STREAMS key",
            "CLUSTER NODES",
            "SENTINEL MASTERS",
            "ASKING",
        ] {
            assert!(
                pair.pipeline([command, "INCR n"])[0].is_error(),
                "{command}"
            );
        }
        pair.calls([[b"".as_slice()], [b"G\0T\r\n\xff"]]);
    });
}

/// A renamed command is one that no table can know, like a module's.
#[test]
fn a_command_that_only_the_server_knows_works_and_its_write_is_seen() {
    on_every_flavour(|flavour| {
        let server = Redis::builder(flavour)
            .args(["--rename-command", "ZADD", "ACME.ADD"])
            .args(["--rename-command", "ZREVRANGE", "ACME.TOP"]);
        let twins = Twins::with(server, nearside());
        for protocol in Protocol::BOTH {
            let mut pair = twins.pair(protocol);
            pair.ok("SELECT 3");
            for score in 0..5 {
                pair.calls(["ZSCORE zset a"; 6]);
                pair.pipeline([
                    &format!("ACME.ADD zset {score}.5 a"),
                    "ZSCORE zset a",
                    "ACME.TOP zset 0 -1 WITHSCORES",
                ]);
            }
        }
    });
}

#[test]
fn a_full_servers_errors_pass_through_and_reads_go_on() {
    let twins = Twins::start(Flavour::any());
    let mut pair = twins.pair(Protocol::Resp2);
    pair.calls(["SET key value", "CONFIG SET maxmemory 1"]);
    assert!(pair.call("SET key other").error().starts_with("OOM"));
    pair.calls(["GET key"; 4]);
    pair.pipeline(["MULTI", "INCR n", "EXEC", "DEL key", "GET key"]);
}
