//! What the log says, and how little.

use std::io::{BufRead, BufReader, Write};
use std::os::{fd::OwnedFd, unix::net::UnixStream};
use std::process::{Child, Command};

use harness::{Client, Flavour, PATIENCE, Port, Redis, Signal, eventually, eventually_some};
use serde_json::Value;

use super::{Contained, assert_exits_well};
use crate::promises::relayed::Relayed;
use crate::support::{nearside, warm};

#[test]
fn a_life_with_no_trouble_is_two_lines() {
    let redis = Redis::start(Flavour::any());
    let mut sidecar = nearside().upstream(redis.url()).start();
    let mut app = sidecar.client();
    app.ok("SET key value");
    warm(&mut app, "GET key");
    assert!(app.call("LPOP key").is_error());
    sidecar.signal(Signal::TERM);
    assert_exits_well(&mut sidecar);
    assert_eq!(sidecar.log().lines().count(), 2, "{}", sidecar.log());
}

#[test]
fn in_json_each_line_is_an_object_with_its_fields_and_no_password() {
    let mut redis = Redis::builder(Flavour::any()).password("hunter2").start();
    let upstream = format!("redis://:hunter2@{}", redis.addr());
    let mut sidecar = Contained::start(&upstream, &[("NEARSIDE_LOG_FORMAT", "JSON")]);
    sidecar.client().ok("AUTH hunter2");
    redis.kill();
    eventually("a warning", || sidecar.process.log().contains("WARN"));
    sidecar.process.signal(Signal::TERM);
    assert!(sidecar.process.wait().success());

    let log = sidecar.process.log();
    let parse = |line| serde_json::from_str(line).expect(line);
    let lines: Vec<Value> = log.lines().map(parse).collect();
    for field in ["timestamp", "level", "message"] {
        assert!(lines.iter().all(|line| line[field].is_string()), "{log}");
    }
    let listen = sidecar.listen.addr().to_string();
    assert!(lines.iter().any(|line| line["listen"] == *listen), "{log}");
    assert!(!log.contains("hunter2"), "{log}");
}

#[test]
fn a_redis_that_keeps_failing_does_not_flood_it() {
    const OUTAGES: usize = 9;
    let rig = Relayed::start();
    let is_open = || rig.sidecar.http_get("/breaker").0 == 503;
    for _ in 0..OUTAGES {
        rig.relay.refuse();
        rig.relay.cut();
        eventually("the breaker opens", is_open);
        rig.relay.heal();
        eventually("the sidecar is served", || {
            let reply = rig.sidecar.client().try_call("SET key value");
            reply.is_ok_and(|reply| reply == "OK")
        });
    }
    let lines = rig.sidecar.log().matches("the breaker is open").count();
    assert!((5..OUTAGES).contains(&lines), "{}", rig.sidecar.log());
}

/// A sidecar whose standard output and error are full before it starts.
struct Unread {
    child: Child,
    log: UnixStream,
    listen: Port,
}

impl Unread {
    /// Each of the `warnings` is for a variable that names no setting.
    fn start(warnings: usize) -> Self {
        let (log, mut full) = UnixStream::pair().unwrap();
        full.set_nonblocking(true).unwrap();
        while full.write(b"\n").is_ok() {}
        full.set_nonblocking(false).unwrap();
        let (listen, full) = (Port::reserve(), OwnedFd::from(full));
        let child = Command::new(super::BINARY)
            .args(["--standalone", "--threads", "1", "--listen"])
            .arg(listen.addr().to_string())
            .env_clear()
            .envs((0..warnings).map(|number| (format!("NEARSIDE_{number}"), "x")))
            .stdout(full.try_clone().unwrap())
            .stderr(full)
            .spawn()
            .unwrap();
        let sidecar = Self { child, log, listen };
        let connect = || Client::try_connect(sidecar.listen.addr()).ok();
        eventually_some("it listens", connect).ok("SET key value");
        sidecar
    }
}

impl Drop for Unread {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

#[test]
fn a_reader_that_stalls_holds_up_neither_clients_nor_the_stop() {
    for warnings in [0, 2000] {
        let mut sidecar = Unread::start(warnings);
        let stop = format!("kill -TERM {}", sidecar.child.id());
        Command::new("sh").args(["-c", &stop]).status().unwrap();
        let status = eventually_some("it exits", || sidecar.child.try_wait().unwrap());
        assert!(status.success());
    }
}

#[test]
fn a_reader_that_returns_is_told_that_lines_were_lost() {
    let sidecar = Unread::start(2000);
    sidecar.log.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut lines = BufReader::new(&sidecar.log).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.contains("lost=")));
}
