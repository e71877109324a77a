//! Serving with no Redis. Its replies are compared with Redis's in `differential`.

use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{env, thread};

use harness::{Client, Port, Process, Protocol, Sidecar, SidecarBuilder, eventually, tools_dir};

use crate::support::{nearside, warm};

const NOTICE: &str = "nothing is saved";
const LACKS: &str = "standalone mode does not have it";

pub fn standalone() -> SidecarBuilder {
    nearside().args(["--standalone"])
}

/// The commands in the manual's table.
pub fn documented_commands() -> Vec<&'static str> {
    let manual = include_str!("../../docs/standalone.md");
    let (_, section) = manual.split_once("## Commands").expect("the section");
    let rows = section.lines().filter(|line| line.starts_with('|'));
    let cells = rows.filter_map(|row| row.split('`').nth(1));
    cells.flat_map(str::split_whitespace).collect()
}

#[test]
fn it_has_every_documented_command() {
    let sidecar = standalone().start();
    let names = documented_commands();
    assert!(names.len() > 100);
    for name in names {
        let reply = sidecar.client().call(name);
        let is_unknown = reply.is_error() && reply.error().contains("unknown");
        assert!(!is_unknown, "{reply:?}");
    }
}

#[test]
fn another_command_gets_an_error_that_names_it_and_the_connection_goes_on() {
    let sidecar = standalone().start();
    let others = "SADD s a; SMEMBERS s; XADD x * a b; EVAL return 0; BLPOP l 0; SUBSCRIBE news; \
                  PUBLISH news hi; MONITOR; SAVE; CONFIG GET save; ACL WHOAMI; JSON.GET j";
    for protocol in Protocol::BOTH {
        let mut client = sidecar.client().speaking(protocol);
        client.ok("SET key value");
        for command in others.split("; ") {
            let (name, reply) = (command.split(' ').next().unwrap(), client.call(command));
            let error = reply.error();
            assert!(error.contains(name) && error.contains(LACKS), "{error}");
            assert_eq!(client.call("GET key"), "value", "after {command}");
        }
        let replies = client.pipeline(["MULTI", "SET key new", "SADD s a", "EXEC", "GET key"]);
        assert!(replies[3].error().starts_with("EXECABORT"), "{replies:?}");
        assert_eq!(replies[4], "value");
    }
}

#[test]
fn each_way_of_asking_for_it_gives_the_notice() {
    let by_variable = nearside().env("NEARSIDE_STANDALONE", "true");
    let by_file = nearside().config("standalone = true");
    for sidecar in [standalone(), by_variable, by_file].map(SidecarBuilder::start) {
        assert!(sidecar.log().contains(NOTICE), "{}", sidecar.log());
        sidecar.client().ok("SET key value");
    }
}

#[test]
fn it_is_not_entered_for_want_of_an_upstream_or_beside_one() {
    let unused = Port::reserve();
    let url = format!("redis://{}", unused.addr());
    let variable = |name, value: &str| nearside().env(name, value);
    let (required, clash) = ("upstream is required", "must not be set");
    for (command, cause) in [
        (nearside(), required),
        (variable("NEARSIDE_UPSTREAM", ""), required),
        (variable("NEARSIDE_STANDALONE", ""), required),
        (variable("NEARSIDE_STANDALONE", "false"), required),
        (variable("NEARSIDE_STANDALONE_SIZE", "1MiB"), required),
        (standalone().upstream(&url), clash),
        (standalone().env("NEARSIDE_UPSTREAM", &url), clash),
        (standalone().args(["--redlock", &url]), clash),
        (nearside().config("standalone = true").upstream(&url), clash),
    ] {
        let (status, output) = command.run_to_exit();
        assert!(!status.success() && output.contains(cause), "{output}");
    }
}

#[test]
fn it_is_not_entered_when_redis_is_unreachable() {
    let unused = Port::reserve();
    let sidecar = crate::support::sidecar(format!("redis://{}", unused.addr()));
    let reply = sidecar.client().call("SET key value");
    assert!(reply.is_error(), "{reply:?}");
    assert!(!sidecar.log().contains(NOTICE));
}

#[test]
fn at_the_budget_writes_are_refused_and_nothing_is_lost() {
    let sidecar = standalone().env("NEARSIDE_STANDALONE_SIZE", "1MiB").start();
    let mut client = sidecar.client();
    let value = |n: usize| format!("{n:04000}");
    let set = |n| format!("SET key:{n} {} EX 3600", value(n));
    let stored = (0..1000).take_while(|&n| client.call(set(n)) == "OK");
    let stored = stored.count();
    assert!((200..=262).contains(&stored), "{stored} values were stored");

    let large = "x".repeat(10_000);
    for write in ["SET key:0", "APPEND key:1", "RPUSH list", "HSET hash field"] {
        let reply = client.call(format!("{write} {large}"));
        assert!(reply.error().starts_with("OOM"), "{reply:?}");
    }
    let replies = client.pipeline(["MULTI", "DEL key:2", &format!("SET new {large}"), "EXEC"]);
    assert!(replies[3].error().starts_with("EXECABORT"), "{replies:?}");

    assert_eq!(client.call("DBSIZE"), stored as i64);
    for n in 0..stored {
        assert_eq!(client.call(format!("GET key:{n}")), value(n));
    }
    assert_eq!(client.call("DEL key:0 key:1"), 2);
    client.ok(set(stored));
}

#[test]
fn a_hit_ends_with_its_ttl() {
    let sidecar = standalone().start();
    let mut client = sidecar.client();
    client.ok("SET key value");
    assert_eq!(warm(&mut client, "GET key"), "value");
    assert_eq!(client.call("PEXPIRE key 200"), 1);
    client.pipeline(["GET key"; 4]);
    thread::sleep(Duration::from_millis(210));
    assert!(client.call("GET key").is_nil());
    eventually("the key is gone", || client.call("DBSIZE") == 0);
}

fn with_leases() -> Sidecar {
    let rule = "[[rule]]\nkeys = 'cache:*'\ncache = true\nwait = '60s'\nlease = '120s'";
    standalone().config(rule).start()
}

/// A client that has got the miss, and one that waits for its fill.
fn holder_and_waiter(sidecar: &Sidecar) -> (Client, Client) {
    let (mut holder, mut waiter) = (sidecar.client(), sidecar.client());
    assert!(holder.call("GET cache:page").is_nil());
    waiter.send("GET cache:page");
    eventually("it waits", || sidecar.info().number("lease_waits") == 1);
    (holder, waiter)
}

#[test]
fn one_client_fills_a_cache_key_while_another_waits() {
    let sidecar = with_leases();
    let (mut holder, mut waiter) = holder_and_waiter(&sidecar);
    holder.ok("SET cache:page value EX 600");
    assert_eq!(waiter.reply(), "value");
    assert_eq!(warm(&mut holder, "GET cache:page"), "value");
    assert_eq!(holder.call("KEYS *").items(), ["cache:page"]);
    assert_eq!(sidecar.info().number("lease_fallbacks"), 0);
}

#[test]
fn a_waiter_gets_the_lease_of_a_holder_that_leaves() {
    let sidecar = with_leases();
    let (holder, mut waiter) = holder_and_waiter(&sidecar);
    drop(holder);
    assert!(waiter.reply().is_nil());
    waiter.ok("SET cache:page value");
    assert_eq!(sidecar.client().call("GET cache:page"), "value");
}

#[test]
fn a_delete_voids_a_lease() {
    let sidecar = with_leases();
    let mut holder = sidecar.client();
    assert!(holder.call("GET cache:page").is_nil());
    assert_eq!(sidecar.client().call("DEL cache:page"), 0);
    holder.ok("SET cache:page old");
    assert_eq!(holder.call("DBSIZE"), 0);
}

/// Runs a client library's tests, and returns their output.
fn passes(interpreter: &mut Command) -> String {
    let sidecar = standalone().start();
    interpreter
        .current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("integration/clients"))
        .env("REDIS_URL", sidecar.url());
    let mut process = Process::spawn("the client", interpreter);
    assert!(process.wait().success(), "{}", process.log());
    assert!(sidecar.hits() > 0);
    process.log()
}

#[test]
fn redis_py_and_djangos_cache_work() {
    let python = || Command::new(tools_dir().join("python/bin/python"));
    passes(python().args(["-B", "python/django_cache.py"]));
    let tests = ["pipeline", "watch", "databases", "error"].map(|word| format!("-k{word}"));
    let output = passes(python().args(["-B", "python/redis_py.py"]).args(tests));
    assert!(output.contains("Ran 4 tests"), "{output}");
}

#[test]
fn ioredis_and_node_redis_work() {
    let (tools, path) = (tools_dir(), env::var("PATH").unwrap_or_default());
    for script in ["node/ioredis.js", "node/node_redis.js"] {
        let tests = "--test-name-pattern=binary|pipeline|transaction|reconnects|concurrent";
        passes(
            Command::new("node")
                .env("PATH", format!("{}/conda/bin:{path}", tools.display()))
                .env("NODE_PATH", tools.join("node/node_modules"))
                .args([tests, script]),
        );
    }
}

#[test]
fn a_fill_brings_no_warning_about_redis() {
    let sidecar = standalone().args(["--cache-keys", "cache:*"]).start();
    let mut app = sidecar.client();
    assert!(app.call("GET cache:key").is_nil());
    app.ok("SET cache:key value");
    assert!(
        !sidecar.log().contains("Redis refuses"),
        "{}",
        sidecar.log()
    );
}
