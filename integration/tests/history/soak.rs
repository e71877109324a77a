//! Every feature at once for a long time, with ever new keys and connections. Nothing may grow.

use std::fs;
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use harness::{Client, Flavour, Redis, Relay, Sidecar, Tls};

use super::load::{Load, Plan};
use super::record::{Door, Kind};
use super::stage::server;
use crate::events::fleet::{GROUP, at, configured, flat, near};
use crate::events::kafka::Kafka;
use crate::origin::server::Server;

const SAMPLES: u32 = 120;
const TRACKED_KEYS: u64 = 1000;
/// Two sidecars, with two users each.
const SHARED_LINKS: u64 = 4;

/// What is measured, and by how much it may be higher at the end than midway, besides a tenth.
const LEVELS: [(&str, u64); 10] = [
    ("calm KiB", 512),
    ("calm descriptors", 4),
    ("calm tasks", 4),
    ("troubled KiB", 512),
    ("troubled descriptors", 4),
    ("troubled tasks", 4),
    ("locks", 10),
    ("own keys", 50),
    ("channels", 10),
    ("tracked names", u64::MAX / 2),
];

#[test]
#[ignore = "takes twenty minutes, or TEST_SECONDS"]
fn nothing_grows_with_every_feature_on() {
    let length = Duration::from_secs(super::number_from_env("TEST_SECONDS").unwrap_or(1200));
    let (tls, kafka, origin) = (Tls::generate(), Kafka::start(GROUP), Server::start());
    let redis = server(Flavour::any(), true).tls(&tls).start();
    let relay = Relay::start(redis.addr());
    let rule = format!(
        "origin.url = '{}/nearby?lat={{lat}}&lon={{lon}}'",
        origin.url()
    );
    let sidecars = [(redis.addr(), "ordered"), (relay.addr(), "strict")].map(|(addr, mode)| {
        configured(&kafka, &rule, "")
            .upstream(format!("rediss://{addr}"))
            .upstream_tls(&tls)
            .args([
                "--consistency",
                mode,
                "--cache-keys",
                "cache:*",
                "--l1-size",
                "1MiB",
            ])
            .env("NEARSIDE_L1_TRACKED_KEYS", TRACKED_KEYS.to_string())
            .start()
    });
    let doors = [Kind::Ordered, Kind::Strict].into_iter().zip(&sidecars);
    let doors = doors.map(|(kind, sidecar)| Door::new(kind, vec![sidecar.addr()]));
    let plan = Plan {
        pause: Duration::from_millis(40),
        ..Plan::default()
    };
    let (load, mut rng) = (
        Load::through(doors.collect(), plan),
        Rng::with_seed(plan.seed),
    );

    let (started, mut samples) = (Instant::now(), Vec::new());
    println!("seconds, {}", LEVELS.map(|(name, _)| name).join(", "));
    for sample in 1..=SAMPLES {
        while started.elapsed() < length * sample / SAMPLES {
            for sidecar in &sidecars {
                visit(sidecar.client(), &mut rng);
            }
            let place = at(48.0 + rng.f64() / 10.0, 2.0 + rng.f64() / 10.0);
            kafka.send("place", Some(&flat(rng.usize(..100), place)));
            load.assert_no_fault();
            thread::sleep(Duration::from_millis(100));
        }
        let levels = [
            sidecars.iter().flat_map(resources).collect(),
            in_redis(&redis),
        ]
        .concat();
        println!("{}, {levels:?}", started.elapsed().as_secs());
        samples.push(levels);
        relay.cut();
    }

    let median = |samples: &[Vec<u64>], index: usize| {
        let mut levels: Vec<_> = samples.iter().map(|levels| levels[index]).collect();
        levels.sort_unstable();
        levels[levels.len() / 2]
    };
    let sixths: Vec<_> = samples.chunks(samples.len() / 6).collect();
    for (index, (name, slack)) in LEVELS.into_iter().enumerate() {
        let (midway, end) = (median(sixths[3], index), median(sixths[5], index));
        assert!(
            end <= midway + midway / 10 + slack,
            "{name}: {midway} and then {end}"
        );
    }
    // Each link may have as many again for each hour.
    let allowed = SHARED_LINKS * TRACKED_KEYS * (3600 + length.as_secs()) / 3600;
    assert!(
        samples
            .iter()
            .all(|levels| levels[LEVELS.len() - 1] <= allowed)
    );
    let info = sidecars[0].info();
    for feature in ["hits", "evictions", "geo_patches", "fills", "lease_lapses"] {
        assert!(info.number(feature) > 0, "no {feature}");
    }
    assert!(origin.count() > 0 && kafka.committed() > 0);
    println!("{} operations were checked\n{}", load.operations(), info.0);
    load.finish(&mut redis.client());
}

/// A short-lived client, whose keys nobody has used before. It may leave a lease or a wait behind.
fn visit(mut client: Client, rng: &mut Rng) {
    let (name, value) = (rng.u64(..), "x".repeat(rng.usize(1..20_000)));
    let search = near(at(48.0 + rng.f64() / 10.0, 2.0 + rng.f64() / 10.0));
    let mut commands = vec![format!("SET item:{name} {value} EX 60")];
    for key in [format!("item:{name}"), format!("missing:{name}"), search] {
        commands.extend(vec![format!("GET {key}"); 3]);
    }
    commands.push(format!("GET cache:{name}"));
    if rng.bool() {
        commands.push(format!("SET cache:{name} {value} EX 20"));
    }
    if rng.u8(..20) == 0 {
        commands.extend([
            format!("GEOADD set:{name} 2 48 a"),
            format!("EXPIRE set:{name} 30"),
        ]);
        commands.extend(vec![format!("GEORADIUS set:{name} 2 48 1 km"); 3]);
    }
    // The troubled sidecar may hang up, or answer with errors.
    let _ = commands
        .iter()
        .try_for_each(|command| client.try_call(command).map(drop));
    let last = ["BLPOP never 0", "SUBSCRIBE news", "MULTI", "PING"][rng.usize(..4)];
    let _ = client.try_send_bytes(format!("{last}\r\n").as_bytes());
}

fn resources(sidecar: &Sidecar) -> [u64; 3] {
    let process = format!("/proc/{}", sidecar.pid());
    let status = fs::read_to_string(format!("{process}/status")).expect("Linux's /proc");
    let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
    let resident = resident.and_then(|line| line.split_whitespace().next()?.parse().ok());
    let descriptors = fs::read_dir(format!("{process}/fd")).unwrap().count() as u64;
    [
        resident.unwrap(),
        descriptors,
        sidecar.metric("nearside_tasks") as u64,
    ]
}

fn in_redis(redis: &Redis) -> Vec<u64> {
    let stats = redis.info();
    let count = |pattern| redis.client().call(["KEYS", pattern]).items().len() as u64;
    let numbers = ["pubsub_channels", "tracking_total_keys"].map(|name| stats.number(name));
    [["nearside:lock:*", "nearside:*"].map(count), numbers].concat()
}
