//! Invalidation from Kafka, against librdkafka's mock cluster on the generator's core.

#[path = "../../../tests/events/kafka.rs"]
mod kafka;

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use harness::{Flavour, PATIENCE, Redis, Sidecar, eventually};
use kafka::{Kafka, TOPIC};

use super::{Group, Row};
use crate::machine::Machine;
use crate::options::Options;
use crate::report::Figure;

const CONSUMER_GROUP: &str = "bench";
const TARGET_RATE: f64 = 5000.0;
/// A geohash of the searches in use, and how many moves are timed.
const SEARCHES: [(&str, usize); 2] = [("u09tvw", 15_000), ("u09tvw0", 15_000)];
/// Cached searches that reach each end of a move, out of about 12 cells or 210.
const LIVE_SEARCHES: usize = 5;
const PACE: Duration = Duration::from_millis(1);
const PACED_EVENTS: usize = 3000;

#[rustfmt::skip]
pub const GROUP: Group = Group {
    name: "events",
    title: "Events from Kafka",
    by_default: true,
    rows: &[
        Row::measure("event-rate", "Moves a second on one sidecar", rate),
        Row::measure("event-delay", "From the broker to two L1s, at 1,000 moves a second", delay),
    ],
};

struct Fleet {
    sidecars: Vec<Sidecar>,
    redis: Redis,
    kafka: Kafka,
}

impl Fleet {
    /// The searches in use have the precision of `geohash`, and a radius of 1 km.
    fn start(sidecars: usize, geohash: &str, options: &Options, machine: &Machine) -> Self {
        let kafka = Kafka::start(CONSUMER_GROUP);
        // A real broker answers a waiting fetch as soon as an event comes, but the mock holds it
        // for the whole wait. Settling and commits are quick so that the second delete is timed too.
        let config = format!(
            "[[rule]]
            name = 'nearby'
            keys = 'geo:{{geohash}}:{{radius}}:{{limit}}'
            cache = true
            [[events]]
            brokers = '{}'
            topic = '{TOPIC}'
            group = '{CONSUMER_GROUP}'
            rule = 'nearby'
            keys = 'place:{{id}}'
            settle = '20ms'
            properties = ['fetch.wait.max.ms=5', 'auto.commit.interval.ms=20']",
            kafka.cluster.bootstrap_servers()
        );
        let redis = machine.on_server_core(|| Redis::start(Flavour::Redis8));
        let start = |_| {
            let builder = Sidecar::builder(&options.sidecar).upstream(redis.url());
            machine.on_server_core(|| builder.config(&config).start())
        };
        let sidecars: Vec<_> = (0..sidecars).map(start).collect();
        sidecars[0]
            .client()
            .call(format!("GET geo:{geohash}:1000:100"));
        Self {
            sidecars,
            redis,
            kafka,
        }
    }

    /// Stores searches around both ends of each of the first `moves`.
    fn cache_searches(&self, moves: usize, precision: usize) -> Result<()> {
        let mut stores = Vec::new();
        for ([from, to], lon) in (0..moves).map(route) {
            for (lat, step) in [from, to]
                .into_iter()
                .flat_map(|lat| (0..LIVE_SEARCHES).map(move |step| (lat, step as f64 - 2.0)))
            {
                let (x, y) = (lon + step % 2.0 * 0.008, lat + step * 0.004);
                let cell = geohash::encode(geohash::Coord { x, y }, precision)?;
                stores.push(format!("SET geo:{cell}:1000:100 old"));
            }
        }
        let mut client = self.redis.client();
        stores
            .chunks(1000)
            .for_each(|some| _ = client.pipeline(some));
        Ok(())
    }

    fn send_move(&self, id: usize) {
        let ([from, to], lon) = route(id);
        let row = |lat| format!(r#"{{"id":{id},"lat":{lat},"lon":{lon}}}"#);
        let (before, after) = (row(from), row(to));
        let event = format!(r#"{{"before":{before},"after":{after},"source":{{}},"op":"u"}}"#);
        self.kafka.send(&id.to_string(), Some(&event));
    }

    /// Waits for the group to form, which takes the mock 3 s, and for the keys to be listed.
    fn await_group(&self) {
        self.kafka
            .send("ready", Some(r#"{"id":"ready","lat":0,"lon":0}"#));
        self.kafka.await_committed(1);
    }
}

/// The two latitudes and the longitude of a move of 3 km. Places lie too far apart for their
/// deletes to be shared.
fn route(id: usize) -> ([f64; 2], f64) {
    let lat = 25.0 + (id % 200) as f64 * 0.15;
    ([lat, lat + 0.027], (id / 200) as f64 * 0.5)
}

fn rate(options: &Options, machine: &Machine) -> Result<Vec<Figure>> {
    let fleets = SEARCHES.map(|(geohash, _)| Fleet::start(1, geohash, options, machine));
    let mut figures = Vec::new();
    for (fleet, (geohash, events)) in fleets.into_iter().zip(SEARCHES) {
        fleet.cache_searches(events, geohash.len())?;
        fleet.await_group();
        let start = Instant::now();
        (0..events).for_each(|id| fleet.send_move(id));
        fleet.kafka.await_committed(1 + events);
        let rate = events as f64 / start.elapsed().as_secs_f64();
        let deletes = fleet.sidecars[0].metric("nearside_events_deletes_total") / events as f64;
        let left = fleet.redis.client().call("KEYS geo:*").items().len();
        ensure!(left == 0, "{left} searches outlived their events");
        let name = |what| format!("Precision {}, 1 km: {what}", geohash.len());
        figures.extend([
            Figure::new(name("keys deleted for each move"), deletes, ""),
            Figure::new(name("moves a second"), rate, ""),
            Figure::new(name("time for each move"), 1e6 / rate, "µs").under(1e6 / TARGET_RATE),
        ]);
    }
    Ok(figures)
}

/// Times each event from before it is sent until neither sidecar has the key that it names.
fn delay(options: &Options, machine: &Machine) -> Result<Vec<Figure>> {
    let fleet = Fleet::start(2, SEARCHES[0].0, options, machine);
    let (ids, get) = (0..PACED_EVENTS, |id| format!("GET place:{id}"));
    let stores = ids.clone().map(|id| format!("SET place:{id} old"));
    fleet.redis.client().pipeline(stores);
    let mut clients: Vec<_> = fleet.sidecars.iter().map(Sidecar::client).collect();
    for (sidecar, client) in fleet.sidecars.iter().zip(&mut clients) {
        eventually("every key is in L1", || {
            let before = sidecar.hits();
            client.pipeline(ids.clone().map(get));
            sidecar.hits() - before == PACED_EVENTS as u64
        });
    }
    fleet.await_group();

    let (start, mut sent) = (Instant::now(), 0);
    let (mut waiting, mut delays) = (Vec::new(), Vec::new());
    while delays.len() < PACED_EVENTS {
        ensure!(start.elapsed() < PATIENCE, "some keys were never deleted");
        while sent < PACED_EVENTS && PACE * sent as u32 <= start.elapsed() {
            fleet.send_move(sent);
            waiting.push(sent);
            sent += 1;
        }
        let mut is_gone = vec![true; waiting.len()];
        for client in &mut clients {
            let replies = client.pipeline(waiting.iter().copied().map(get));
            for (is_gone, reply) in is_gone.iter_mut().zip(replies) {
                *is_gone &= reply.is_nil();
            }
        }
        let (mut is_gone, now) = (is_gone.into_iter(), start.elapsed());
        let gone = waiting.extract_if(.., |_| is_gone.next() == Some(true));
        delays.extend(gone.map(|id| now - PACE * id as u32));
        thread::sleep(PACE);
    }
    delays.sort_unstable();
    let figure = |label, percent: usize| {
        let ms = delays[PACED_EVENTS * percent / 100].as_secs_f64() * 1e3;
        Figure::new(
            format!("1,000 moves a second: to both L1s, {label}"),
            ms,
            "ms",
        )
    };
    Ok(vec![figure("median", 50), figure("p99", 99).under(50.0)])
}
