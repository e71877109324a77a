//! Recomputations of a cold or expiring key, with and without leases.

use std::time::Duration;

use anyhow::Result;
use harness::SidecarBuilder;

use super::{Group, Row};
use crate::data::keys::{OK, USUAL, key};
use crate::load::{Script, Stream, Tally};
use crate::machine::Machine;
use crate::options::Options;
use crate::report::Target::Rate;
use crate::report::{Figure, Goal};
use crate::rig::Peer::Redis;
use crate::stampede::app::App;
use crate::stampede::{Fleet, RECOMPUTATION};
use crate::workload::Workload;

const COLD_KEYS: usize = 5;
const INTERVAL: Duration = Duration::from_millis(100);
const DURATION: Duration = Duration::from_secs(4);

#[rustfmt::skip]
pub const GROUP: Group = Group {
    name: "stampede",
    title: "Stampedes",
    by_default: true,
    rows: &[
        Row::compare("cache-get-16", "GET of cache keys, depth 16", &[Rate(1.7, Redis)], |_| hits()).beside_redis(),
        Row::measure("cold-key", "1,000 clients and a cold key", cold_key),
        Row::measure("expiries", "1,000 clients over repeated expiries", expiries),
        Row::measure("apps", "redis-py, Django and ioredis over repeated expiries", apps),
    ],
};

/// The row `get-16`, on cache keys that have a TTL.
fn hits() -> Workload {
    let mut store = Script::default();
    let stored = store.exactly(OK);
    for id in 0..USUAL.keys {
        store.push(&[b"SETEX", &key(id), b"3600", &USUAL.value(id)], stored);
    }
    let workload = Workload {
        data: Stream::sweep(store),
        ..USUAL.get(16)
    };
    workload.with_layout(|layout| layout.sidecar_flags = &["--cache-keys", "key:*"])
}

fn by_default(sidecar: SidecarBuilder) -> SidecarBuilder {
    sidecar.args(["--cache-keys", "cache:*"])
}

fn without_early_refresh(sidecar: SidecarBuilder) -> SidecarBuilder {
    sidecar.config("[[rule]]\nkeys = 'cache:*'\ncache = true\nearly_refresh = false")
}

fn cold_key(options: &Options, machine: &Machine) -> Result<Vec<Figure>> {
    let direct = Fleet::direct(machine).read_cold_keys(COLD_KEYS, machine)?;
    let leased =
        Fleet::with_sidecars(options, machine, by_default).read_cold_keys(COLD_KEYS, machine)?;
    let name = "Cold key";
    let mut figures = vec![
        Figure::new(
            format!("{name}: recomputations"),
            mean(&leased.recomputations),
            "",
        )
        .beside(mean(&direct.recomputations))
        .aiming(Goal::Exactly(1.0)),
    ];
    figures.extend(waking(name, &leased.waiters));
    Ok(figures)
}

fn expiries(options: &Options, machine: &Machine) -> Result<Vec<Figure>> {
    let run = |fleet: Fleet| fleet.read_hot_key(INTERVAL, DURATION, machine);
    let direct = run(Fleet::direct(machine))?.recomputations;
    let early = run(Fleet::with_sidecars(options, machine, by_default))?;
    let waiting = run(Fleet::with_sidecars(
        options,
        machine,
        without_early_refresh,
    ))?;

    let mut figures = Vec::from(recomputing("Hot key", &early.recomputations, &direct));
    let name = "Hot key, no early refresh";
    figures.extend(recomputing(name, &waiting.recomputations, &direct));
    figures.extend(waking(name, &waiting.waiters));
    Ok(figures)
}

fn apps(options: &Options, machine: &Machine) -> Result<Vec<Figure>> {
    let mut figures = Vec::new();
    for (name, app) in [
        ("redis-py", App::RedisPy),
        ("Django", App::Django),
        ("ioredis", App::Ioredis),
    ] {
        let start = |fleet: &Fleet| {
            let urls: Vec<_> = fleet
                .addresses()
                .iter()
                .map(|addr| format!("redis://{addr}"))
                .collect();
            app.start(&urls, RECOMPUTATION, DURATION)
        };
        let fleets = (
            Fleet::with_sidecars(options, machine, by_default),
            Fleet::direct(machine),
        );
        let leased = start(&fleets.0);
        let direct = machine.on_server_core(|| start(&fleets.1));
        figures.extend(recomputing(
            name,
            &leased.recomputations(),
            &direct.recomputations(),
        ));
    }
    Ok(figures)
}

/// Early refresh renews a key more often than it would expire, which only the total shows.
fn recomputing(name: &str, leased: &[usize], direct: &[usize]) -> [Figure; 2] {
    let total = |counts: &[usize]| counts.iter().sum::<usize>() as f64;
    [
        Figure::new(
            format!("{name}: recomputations for each expiry"),
            mean(leased),
            "",
        )
        .beside(mean(direct))
        .aiming(Goal::Exactly(1.0)),
        Figure::new(
            format!("{name}: recomputations in {} s", DURATION.as_secs()),
            total(leased),
            "",
        )
        .beside(total(direct)),
    ]
}

fn waking(name: &str, waiters: &Tally) -> [Figure; 3] {
    let figure = |label, quantile| {
        let ms = (waiters.requests > 0).then(|| waiters.quantile(quantile).as_secs_f64() * 1e3);
        Figure::new(
            format!("{name}: fill to waiters' answers, {label}"),
            ms,
            "ms",
        )
    };
    let count = Figure::new(
        format!("{name}: waiters timed"),
        waiters.requests as f64,
        "",
    );
    [count, figure("median", 0.5).under(5.0), figure("p99", 0.99)]
}

fn mean(counts: &[usize]) -> Option<f64> {
    (!counts.is_empty()).then(|| counts.iter().sum::<usize>() as f64 / counts.len() as f64)
}
