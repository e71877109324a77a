//! Two sidecars in one consumer group, and the searches that the tests cache.

use harness::{Flavour, Redis, Sidecar, SidecarBuilder, eventually};
use nearside::geo::{Position, geohash_of};

use super::kafka::{Kafka, TOPIC};
use crate::support::{nearside, warm};

pub const PARIS: Position = at(48.85, 2.35);
pub const LIMA: Position = at(-12.05, -77.04);
pub const OSLO: Position = at(59.91, 10.75);
pub const QUICKLY: &str = "settle = '50ms'";
pub const GROUP: &str = "nearside.places.nearby";

pub const fn at(lat: f64, lon: f64) -> Position {
    Position { lon, lat }
}

pub fn search(from: Position, precision: usize, radius: u32) -> String {
    format!("geo:{}:{radius}:10", geohash_of(from, precision).unwrap())
}

pub fn near(position: Position) -> String {
    search(position, 6, 1000)
}

pub fn flat(id: usize, Position { lon, lat }: Position) -> String {
    format!(r#"{{"id":{id},"lat":{lat},"lon":{lon}}}"#)
}

/// `rule` and `events` are more settings for those tables.
pub fn configured(kafka: &Kafka, rule: &str, events: &str) -> SidecarBuilder {
    // A miss that `wait` cuts short is not registered and its fill is not kept, which a busy machine
    // must not cause.
    let rules = format!(
        "[[rule]]
        name = 'nearby'
        keys = 'geo:{{geohash}}:{{radius}}:{{limit}}'
        cache = true
        wait = '20s'
        {rule}"
    );
    with_rules(kafka, &rules, events)
}

pub fn with_rules(kafka: &Kafka, rules: &str, events: &str) -> SidecarBuilder {
    // The mock makes each rebalance last for most of a session.
    nearside().config(format!(
        "{rules}
        [[events]]
        brokers = '{}'
        topic = '{TOPIC}'
        rule = 'nearby'
        keys = 'place:{{id}}'
        properties = ['session.timeout.ms=3000', 'heartbeat.interval.ms=200', 'auto.commit.interval.ms=50']
        {events}",
        kafka.cluster.bootstrap_servers()
    ))
}

/// Fills `key` as an app would, and tells whether it was kept.
#[track_caller]
pub fn fill(sidecar: &Sidecar, key: &str) -> bool {
    let mut app = sidecar.client();
    assert!(app.call(["GET", key]).is_nil(), "{key}");
    app.ok(["SET", key, "old", "EX", "600"]);
    app.call(["EXISTS", key]) == 1
}

pub struct Fleet {
    pub sidecars: Vec<Sidecar>,
    pub redis: Redis,
    pub kafka: Kafka,
}

impl Fleet {
    pub fn start(rule: &str, events: &str) -> Self {
        let (kafka, redis) = (Kafka::start(GROUP), Redis::start(Flavour::any()));
        let start = |_| {
            configured(&kafka, rule, events)
                .upstream(redis.url())
                .start()
        };
        Self {
            sidecars: (0..2).map(start).collect(),
            redis,
            kafka,
        }
    }

    /// Gets `key` into Redis and into each L1.
    #[track_caller]
    pub fn cache(&self, key: &str) {
        assert!(fill(&self.sidecars[0], key), "{key} is not kept");
        for sidecar in &self.sidecars {
            assert_eq!(warm(&mut sidecar.client(), ["GET", key]), "old");
        }
    }

    pub fn put(&self, id: usize, position: Position) {
        self.kafka.send(&id.to_string(), Some(&flat(id, position)));
    }

    pub fn has(&self, key: &str) -> bool {
        self.redis.client().call(["EXISTS", key]) == 1
    }

    #[track_caller]
    pub fn await_gone(&self, key: &str) {
        eventually(&format!("{key} leaves Redis"), || !self.has(key));
        for sidecar in &self.sidecars {
            let is_gone = || sidecar.client().call(["GET", key]).is_nil();
            eventually(&format!("{key} leaves L1"), is_gone);
        }
    }

    /// The sum over the sidecars.
    pub fn metric(&self, name: &str) -> f64 {
        let name = format!("nearside_{name}");
        self.sidecars.iter().map(|it| it.metric(&name)).sum()
    }

    pub fn log(&self) -> String {
        self.sidecars.iter().map(Sidecar::log).collect()
    }
}
