//! Runs one workload on each peer in turn, round after round.

use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::audit;
use crate::load::{self, Generator, Route, Stream, Tally, Until};
use crate::machine::{Machine, THIS_THREAD, thread_cpu};
use crate::options::Options;
use crate::report::{Run, Timing};
use crate::rig::{Peer, Rig};
use crate::workload::{Warm, Workload};

/// Lets servers finish with the last run's connections.
const PAUSE: Duration = Duration::from_millis(20);
/// Unmeasured traffic on a run's own connections, for every peer.
const RUN_UP: Duration = Duration::from_millis(100);
/// Entries expire while other peers have their turn, so after this long L1 is warmed again.
const STAYS_WARM: Duration = Duration::from_secs(10);

/// Gives each peer's runs.
pub fn run(
    workload: &Workload,
    peers: &[Peer],
    options: &Options,
    machine: &Machine,
) -> Result<Vec<(Peer, Vec<Run>)>> {
    let start = |peer| Contender::start(peer, workload, options, machine);
    let mut contenders = (peers.iter().copied().map(start)).collect::<Result<Vec<_>>>()?;
    let mut results: Vec<_> = peers.iter().map(|&peer| (peer, Vec::new())).collect();
    for round in 0..options.rounds {
        for (contender, (peer, runs)) in contenders.iter_mut().zip(&mut results) {
            if round > 0 && matches!(workload.warm, Warm::Cold) {
                *contender = start(*peer)?;
            }
            let run = contender.run(options);
            let run = run.map_err(|error| contender.rig.explain(error));
            runs.push(run.context(peer.name())?);
        }
    }
    Ok(results)
}

/// A peer, and how far it has come through the workload's scripts.
pub struct Contender<'a> {
    pub rig: Rig,
    workload: &'a Workload,
    streams: Vec<Stream>,
    last_run: Option<Instant>,
}

impl<'a> Contender<'a> {
    pub fn start(
        peer: Peer,
        workload: &'a Workload,
        options: &Options,
        machine: &Machine,
    ) -> Result<Self> {
        let mut streams = workload.streams.clone();
        if peer == Peer::Floor {
            let traffic = &mut streams[0];
            traffic.script = traffic.script.answered_with(&workload.typical_reply).into();
            traffic.once_only = false;
        }
        Ok(Self {
            rig: Rig::start(peer, workload, options, machine).context(peer.name())?,
            workload,
            streams,
            last_run: None,
        })
    }

    /// Brings every sidecar's L1 to its steady state, for each way of opening a connection.
    pub fn warm(&mut self) -> Result<()> {
        let traffic = &mut self.streams[0];
        for address in self
            .rig
            .route
            .addresses
            .iter()
            .take(self.rig.sidecars.len())
        {
            let route = self.rig.route.straight_to(address);
            let depth = match &self.workload.warm {
                Warm::Nothing | Warm::Cold => continue,
                Warm::Sweep(sweep) => {
                    sweep_as_each_user(sweep, &traffic.greetings, &route)?;
                    continue;
                }
                Warm::Traffic => traffic.depth,
                Warm::Pipelined => 64,
            };
            let mut streams = [traffic.clone().at_depth(depth)];
            let duration = self.workload.warm_for * traffic.greetings.len().max(1) as u32;
            Generator::connect(&mut streams, &route)?.run(Until::Elapsed(duration))?;
            traffic.cursor = streams[0].cursor;
        }
        Ok(())
    }

    fn run(&mut self, options: &Options) -> Result<Run> {
        if self.last_run.is_none_or(|last| last.elapsed() > STAYS_WARM) {
            self.warm().context("warming up")?;
        }
        thread::sleep(PAUSE);
        let rig = &self.rig;
        let names: Vec<_> = self.streams.iter().map(|stream| stream.name).collect();
        let mut generator = Generator::connect(&mut self.streams, &rig.route)?;
        if !matches!(self.workload.warm, Warm::Cold) {
            generator.run(Until::Elapsed(RUN_UP))?;
        }
        if options.hold {
            for sidecar in &rig.sidecars {
                eprintln!(
                    "holding for {:?}: nearside pid {}",
                    options.seconds,
                    sidecar.pid()
                );
            }
        }
        let run = measure(rig, &mut generator, &names, options.seconds)?;
        drop(generator);

        if let Some(redis) = &rig.redis {
            for sidecar in &rig.sidecars {
                let mut peer = sidecar.client();
                audit::compare_searches(&self.workload.audit, &mut peer, &mut redis.client())?;
            }
        }
        self.last_run = Some(Instant::now());
        Ok(run)
    }
}

fn sweep_as_each_user(sweep: &Stream, greetings: &[String], route: &Route) -> Result<()> {
    let mut sweep = sweep.clone();
    for user in 0..greetings.len().max(1) {
        if let Some(greeting) = greetings.get(user) {
            sweep.greetings = vec![greeting.clone()];
        }
        load::read_into_l1(&sweep, route)?;
    }
    Ok(())
}

fn measure(
    rig: &Rig,
    generator: &mut Generator,
    names: &[&'static str],
    duration: Duration,
) -> Result<Run> {
    let counters = || rig.counters(["hits", "misses", "forwarded"]);
    let cpu = || -> Result<_> {
        let generator = thread_cpu(Path::new(THIS_THREAD))?;
        Ok([rig.proxy_cpu()?, rig.redis_cpu()?, generator])
    };
    let mut run = || generator.run(Until::Elapsed(duration));

    let (counters_before, cpu_before) = (counters(), cpu()?);
    let (outcome, probe) = match &rig.distance {
        Some(distance) => {
            let (outcome, probe) = distance.probe_during(run);
            (outcome, Some(("round trip to Redis", probe)))
        }
        None => (run(), None),
    };
    let (elapsed, tallies) = outcome?;
    let [proxy_cpu, redis_cpu, generator_cpu] = since(cpu_before, cpu()?);
    let [hits, misses, forwarded] = since(counters_before, counters());

    let requests = tallies[0].requests;
    let alongside: u64 = tallies[1..].iter().map(|tally| tally.requests).sum();
    // The counters can exceed the requests, since an MGET is looked up key by key.
    let lookups = requests.max((hits + misses + forwarded).saturating_sub(alongside));
    let per_request =
        |cpu: Duration| (!cpu.is_zero()).then(|| cpu.as_secs_f64() * 1e6 / requests as f64);
    let timing = |(name, tally): (&'static str, Tally)| Timing {
        name,
        rate: tally.requests as f64 / elapsed.as_secs_f64(),
        p50_ms: tally.quantile(0.5).as_secs_f64() * 1e3,
        p99_ms: tally.quantile(0.99).as_secs_f64() * 1e3,
    };
    Ok(Run {
        timings: (names.iter().copied().zip(tallies).chain(probe).map(timing)).collect(),
        proxy_cpu_us: per_request(proxy_cpu),
        redis_cpu_us: per_request(redis_cpu),
        hit_share: (!rig.sidecars.is_empty()).then(|| hits as f64 / lookups as f64),
        generator_share: generator_cpu.div_duration_f64(elapsed),
    })
}

fn since<T: Copy + std::ops::Sub<Output = T>, const N: usize>(
    before: [T; N],
    after: [T; N],
) -> [T; N] {
    std::array::from_fn(|index| after[index] - before[index])
}
