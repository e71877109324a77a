//! What the log says, and how little.

use harness::{Flavour, Redis, Signal, eventually};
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
