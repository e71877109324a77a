//! A flood of misses and fills, worth ten times Redis's memory, while durable keys are written.

use std::net::SocketAddr;
use std::thread;
use std::time::Instant;

use anyhow::Result;
use harness::{Client, Flavour, Redis, Sidecar, Value};
use rand::RngExt;
use rand_distr::Zipf;

use super::{Group, Row};
use crate::data::seeded;
use crate::machine::Machine;
use crate::options::Options;
use crate::report::{Figure, Goal};

const MAXMEMORY: usize = 64 << 20;
const VALUE: usize = 4 << 10;
const SIDECARS: usize = 4;
const APPS: usize = 8;
const HOT_KEYS: usize = 2000;
/// Each round of an app reads so many new keys and hot keys, and fills those that it misses.
const COLD_READS: usize = 16;
const HOT_READS: usize = 8;
const ROUNDS: usize = 10 * MAXMEMORY / VALUE / COLD_READS / APPS;
/// One is written with each round.
const DURABLE_KEYS: usize = ROUNDS * APPS;
const DURABLE_VALUE: [u8; 256] = [b'o'; 256];

pub const GROUP: Group = Group {
    name: "overload",
    title: "Fills worth ten times maxmemory, through four sidecars",
    by_default: true,
    rows: &[
        Row::measure("noeviction", "Redis refuses writes when full", noeviction),
        Row::measure("allkeys-lru", "Redis evicts when full", allkeys_lru),
    ],
};

fn noeviction(options: &Options, machine: &Machine) -> Result<Vec<Figure>> {
    let [direct, ours] = [0, SIDECARS].map(|count| flood("noeviction", count, options, machine));
    let figure = |name, unit, of: fn(&Outcome) -> f64| {
        Figure::new(name, of(&ours), unit).beside(of(&direct))
    };
    Ok(vec![
        figure("noeviction: OOM errors", "errors", |one| one.errors).aiming(Goal::Exactly(0.0)),
        figure("noeviction: durable keys missing", "%", |one| one.lost).aiming(Goal::Exactly(0.0)),
        figure("noeviction: hot reads that miss", "%", |one| one.hot_misses),
        figure("noeviction: peak of maxmemory", "%", |one| one.peak),
        figure("noeviction: time taken", "s", |one| one.seconds),
    ])
}

fn allkeys_lru(options: &Options, machine: &Machine) -> Result<Vec<Figure>> {
    let [direct, ours] = [0, SIDECARS].map(|count| flood("allkeys-lru", count, options, machine));
    let figure = |name, unit, of: fn(&Outcome) -> f64| {
        Figure::new(name, of(&ours), unit).beside(of(&direct))
    };
    let rounded = |percent: f64| (percent * 100.0).floor() / 100.0;
    Ok(vec![
        figure("allkeys-lru: durable keys evicted", "%", |one| one.lost)
            .under(rounded(direct.lost / 5.0)),
        figure("allkeys-lru: hot reads that miss", "%", |one| {
            one.hot_misses
        })
        .under(rounded(direct.hot_misses)),
        figure("allkeys-lru: time taken", "s", |one| one.seconds),
    ])
}

/// Shares are in percent.
struct Outcome {
    errors: f64,
    lost: f64,
    hot_misses: f64,
    peak: f64,
    seconds: f64,
}

/// With no sidecars, the apps talk to Redis.
fn flood(policy: &str, sidecars: usize, options: &Options, machine: &Machine) -> Outcome {
    let builder = Redis::builder(Flavour::Redis8)
        .args(["--maxmemory", &MAXMEMORY.to_string()])
        .args(["--maxmemory-policy", policy]);
    let redis = machine.on_server_core(|| builder.start());
    let start_sidecar = |_| {
        let builder = Sidecar::builder(&options.sidecar).upstream(redis.url());
        machine.on_server_core(|| builder.args(["--cache-keys", "cache:*"]).start())
    };
    let sidecars: Vec<_> = (0..sidecars).map(start_sidecar).collect();
    let address = |app: usize| {
        sidecars
            .get(app % SIDECARS)
            .map_or(redis.addr(), Sidecar::addr)
    };

    let hot_keys: Vec<_> = (1..=HOT_KEYS).map(hot_key).collect();
    let mut first = App::connect(address(0));
    hot_keys.chunks(100).for_each(|keys| drop(first.read(keys)));

    let start = Instant::now();
    let apps = thread::scope(|scope| {
        let running: [_; APPS] = std::array::from_fn(|id| {
            let app = App::connect(address(id));
            scope.spawn(move || app.run(id))
        });
        running.map(|app| app.join().expect("an app has failed"))
    });
    let seconds = start.elapsed().as_secs_f64();

    let peak = redis.info().number("used_memory_peak") as usize;
    let present = redis.client().call("KEYS order:*").items().len();
    let percent = |part: usize, whole: usize| 100.0 * part as f64 / whole as f64;
    let hot_misses = apps.iter().map(|app| app.hot_misses).sum();
    Outcome {
        errors: apps.iter().map(|app| app.errors as f64).sum(),
        lost: percent(DURABLE_KEYS - present, DURABLE_KEYS),
        hot_misses: percent(hot_misses, APPS * ROUNDS * HOT_READS),
        peak: percent(peak, MAXMEMORY),
        seconds,
    }
}

fn hot_key(rank: usize) -> String {
    format!("cache:hot:{rank}")
}

/// A cache-aside app, with a second connection for its durable keys.
struct App {
    cache: Client,
    orders: Client,
    errors: usize,
    hot_misses: usize,
}

impl App {
    fn connect(address: SocketAddr) -> Self {
        Self {
            cache: Client::connect(address),
            orders: Client::connect(address),
            errors: 0,
            hot_misses: 0,
        }
    }

    fn run(mut self, id: usize) -> Self {
        let law = Zipf::new(HOT_KEYS as f64, 0.99).expect("there are hot keys");
        let mut ranks = seeded(id as u64).sample_iter(law);
        for round in 0..ROUNDS {
            let hot = ranks.by_ref().take(HOT_READS);
            let keys: Vec<_> = (hot.map(|rank: f64| hot_key(rank as usize)))
                .chain((0..COLD_READS).map(|one| format!("cache:{id}:{round}:{one}")))
                .collect();
            let replies = self.read(&keys);
            self.hot_misses += replies[..HOT_READS]
                .iter()
                .filter(|one| one.is_nil())
                .count();
            let order = format!("order:{id}:{round}");
            let reply = self.orders.call([b"SET", order.as_bytes(), &DURABLE_VALUE]);
            self.count_errors(&[reply]);
        }
        self
    }

    /// Fills the keys that it misses.
    fn read(&mut self, keys: &[String]) -> Vec<Value> {
        const FILL: &[u8] = &[b'v'; VALUE];
        let replies = self.cache.pipeline(keys.iter().map(|key| ["GET", key]));
        assert!(
            replies
                .iter()
                .all(|one| one.is_nil() || one.bytes() == FILL)
        );
        let missed = keys.iter().zip(&replies).filter(|(_, one)| one.is_nil());
        let fills = missed.map(|(key, _)| [b"SETEX", key.as_bytes(), b"600", FILL]);
        let answers = self.cache.pipeline(fills);
        self.count_errors(&answers);
        replies
    }

    fn count_errors(&mut self, replies: &[Value]) {
        for reply in replies.iter().filter(|reply| **reply != "OK") {
            assert!(reply.error().contains("OOM"), "{reply:?}");
            self.errors += 1;
        }
    }
}
