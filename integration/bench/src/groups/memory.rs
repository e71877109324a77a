//! What the sidecar costs in memory, and in CPU while nothing happens.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::{Group, Row, lru};
use crate::compare::Contender;
use crate::data::keys::{Strings, key};
use crate::data::places::Searches;
use crate::load::{self, Generator, Stream, Until};
use crate::machine::{Machine, peak_resident_bytes, resident_bytes};
use crate::options::Options;
use crate::report::Figure;
use crate::rig::{Peer, Rig};

const MIB: f64 = (1 << 20) as f64;
/// The default `--l1-size`.
const BUDGET_MIB: f64 = 256.0;

pub const GROUP: Group = Group {
    name: "memory",
    title: "Memory and idle cost",
    by_default: true,
    rows: &[
        Row::measure("idle", "Idle, with and without clients", idle),
        Row::measure("entries", "Overhead of an entry", entries),
        Row::measure("lru", "Hit ratio beside exact LRU", lru::compare),
        Row::measure("full", "A full L1 that evicts", full),
        Row::measure("members", "Bytes for a resident GEO member", members),
    ],
};

fn idle(options: &Options, machine: &Machine) -> Result<Vec<Figure>> {
    const CONNECTIONS: usize = 5000;
    let set = Strings::new(1, 100);
    let rig = start(set, options, machine)?;
    let pid = rig.sidecars[0].pid();
    let get = Stream::new(set.script(0..1, 0.0));
    load::read_into_l1(&get.clone().over(1), &rig.route)?;
    let cpu_alone = idle_cpu_percent(&rig)?;
    let alone = resident_bytes(pid)? as f64;

    // Each connection makes one request, so that it has allocated whatever it keeps.
    let mut streams = [get.over(CONNECTIONS)];
    let mut clients = Generator::connect(&mut streams, &rig.route)?;
    clients.run(Until::Sent(CONNECTIONS))?;
    let cpu_with_clients = idle_cpu_percent(&rig)?;
    let per_connection = (resident_bytes(pid)? as f64 - alone) / CONNECTIONS as f64;
    Ok(vec![
        Figure::new("Idle memory", alone / MIB, "MiB").under(15.0),
        Figure::new("Idle CPU", cpu_alone, "%").under(0.5),
        Figure::new("Idle CPU, 5,000 connections", cpu_with_clients, "%").under(0.5),
        Figure::new("Memory per idle connection", per_connection / 1024.0, "KiB").under(8.0),
    ])
}

fn idle_cpu_percent(rig: &Rig) -> Result<f64> {
    let (start, before) = (Instant::now(), rig.proxy_cpu()?);
    thread::sleep(Duration::from_secs(2));
    Ok((rig.proxy_cpu()? - before).div_duration_f64(start.elapsed()) * 100.0)
}

fn entries(options: &Options, machine: &Machine) -> Result<Vec<Figure>> {
    let figure = |name, keys| -> Result<_> {
        let name = format!("Overhead of an entry, among {name}");
        Ok(Figure::new(
            name,
            overhead(keys, options, machine)?,
            "bytes",
        ))
    };
    Ok(vec![
        figure("100,000", 100_000)?.under(100.0),
        figure("500,000", 500_000)?.under(100.0),
        figure("1 million", 1_000_000)?.under(100.0),
    ])
}

/// Nothing unless L1 holds nearly all the keys.
fn overhead(keys: usize, options: &Options, machine: &Machine) -> Result<Option<f64>> {
    let set = Strings::new(keys, 100);
    let rig = start(set, options, machine)?;
    let pid = rig.sidecars[0].pid();
    let before = resident_bytes(pid)? as f64;
    read_all(set, &rig)?;
    let growth = resident_bytes(pid)? as f64 - before;
    let [held] = rig.counters(["l1_keys"]);
    let payload = (key(0).len() + set.size) as f64;
    Ok((held as usize > keys * 9 / 10).then(|| growth / held as f64 - payload))
}

fn full(options: &Options, machine: &Machine) -> Result<Vec<Figure>> {
    // Twice the budget, in few enough keys for Redis to track them all.
    let set = Strings::new(512 << 10, 1 << 10);
    let rig = start(set, options, machine)?;
    read_all(set, &rig)?;
    let [bytes] = rig.counters(["l1_bytes"]);
    let held = bytes as f64 / MIB;
    let peak = peak_resident_bytes(rig.sidecars[0].pid())? as f64 / MIB;

    let filled = held > 0.8 * BUDGET_MIB;
    Ok(vec![
        Figure::new("L1 after reading twice its 256 MiB", held, "MiB"),
        Figure::new("Peak memory with a full L1", filled.then_some(peak), "MiB")
            .under(1.25 * BUDGET_MIB + 32.0),
    ])
}

fn members(options: &Options, machine: &Machine) -> Result<Vec<Figure>> {
    let workload = Searches::USUAL.workload(options);
    let mut nearside = Contender::start(Peer::Nearside, &workload, options, machine)?;
    let pid = nearside.rig.sidecars[0].pid();
    let before = resident_bytes(pid)? as f64;
    nearside.warm()?;
    let growth = resident_bytes(pid)? as f64 - before;
    let [members, bytes] = nearside.rig.counters(["geo_members", "geo_bytes"]);
    Ok(vec![
        Figure::new("GEO members held, of 200,000", members as f64, "members"),
        Figure::new("Memory per member, resident", per(growth, members), "bytes").under(200.0),
        Figure::new(
            "Memory per member, as L1 counts it",
            per(bytes as f64, members),
            "bytes",
        )
        .under(200.0),
    ])
}

fn start(set: Strings, options: &Options, machine: &Machine) -> Result<Rig> {
    let workload = set
        .under(Stream::new(set.script(0..1, 0.0)))
        .tracking(set.keys);
    Rig::start(Peer::Nearside, &workload, options, machine)
}

fn read_all(set: Strings, rig: &Rig) -> Result<()> {
    load::read_into_l1(&Stream::sweep(set.script(0..set.keys, 0.0)), &rig.route)
}

fn per(total: f64, count: u64) -> Option<f64> {
    (count > 0).then(|| total / count as f64)
}
