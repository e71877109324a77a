//! How long GETs take at a fixed rate, while L1 is at rest and while it is in upheaval.

use anyhow::Result;

use super::{Group, Row};
use crate::compare;
use crate::data::keys::{OK, Strings, USUAL};
use crate::load::{Pace, Script, Stream};
use crate::machine::Machine;
use crate::options::Options;
use crate::report::Figure;
use crate::rig::Peer;
use crate::workload::Workload;

const RATE: u32 = 20_000;

#[rustfmt::skip]
pub const GROUP: Group = Group {
    name: "latency",
    title: "Latency at 20,000 GETs a second",
    by_default: false,
    rows: &[
        Row::measure("steady", "At rest", |options, machine| tail("At rest", USUAL.get(1), options, machine)),
        Row::measure("evicting", "While L1 evicts", |options, machine| tail("While L1 evicts", evicting(), options, machine)),
        Row::measure("flush", "While a full L1 is flushed", |options, machine| tail("While a full L1 is flushed", flush(), options, machine)),
        Row::measure("storm", "In a storm of invalidations", |options, machine| tail("In a storm of invalidations", storm(), options, machine)),
    ],
};

fn tail(
    when: &str,
    workload: Workload,
    options: &Options,
    machine: &Machine,
) -> Result<Vec<Figure>> {
    let workload = workload.with_traffic(|traffic| traffic.pace = Pace::Fixed(RATE));
    let peers = [Peer::Redis, Peer::Nearside];
    let results = compare::run(&workload, &peers, &options.in_one_run(), machine)?;
    let [redis, nearside] = [0, 1].map(|peer| &results[peer].1[0].timings[0]);
    Ok(vec![
        Figure::new(format!("{when}, median"), nearside.p50_ms, "ms").beside(redis.p50_ms),
        Figure::new(format!("{when}, p99"), nearside.p99_ms, "ms").beside(redis.p99_ms),
    ])
}

/// Every key has been loaded, and a fifth of them fit.
fn evicting() -> Workload {
    (USUAL.get(1)).with_layout(|layout| layout.sidecar_flags = &["--l1-size", "4MiB"])
}

/// Redis tells trackers to drop everything when any db is flushed, so an empty one will do.
fn flush() -> Workload {
    let mut script = Script::default();
    let [pong, ok] = [&b"+PONG\r\n"[..], OK].map(|reply| script.exactly(reply));
    for step in 0..1000 {
        match step {
            5 => script.push(&[b"FLUSHDB", b"ASYNC"], ok),
            _ => script.push(&[b"PING"], pong),
        }
    }
    let flusher = Stream {
        greetings: vec!["SELECT 1".into()],
        ..behind_the_proxy(Stream::new(script), 10)
    };
    (Strings::new(250_000, 1 << 10).get(1)).alongside([flusher])
}

/// Each key is written once a second.
fn storm() -> Workload {
    let writer = USUAL.store(0..USUAL.keys).at_depth(100);
    USUAL.get(1).alongside([behind_the_proxy(writer, 1000)])
}

fn behind_the_proxy(stream: Stream, batches_a_second: u32) -> Stream {
    Stream {
        direct: true,
        pace: Pace::Fixed(batches_a_second),
        ..stream.over(1)
    }
}
