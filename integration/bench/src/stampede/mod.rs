//! Many clients after one key that is missing or keeps expiring.

pub mod app;
mod crowd;

use std::net::SocketAddr;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use harness::{Flavour, Redis, Sidecar, SidecarBuilder};

use crate::load::Tally;
use crate::machine::Machine;
use crate::options::Options;
use crowd::{Crowd, Plan, Record};

pub const RECOMPUTATION: Duration = Duration::from_millis(200);
const SIDECARS: usize = 8;
const CLIENTS: usize = 1000;
/// Lets both event loops start before the first read is due.
const LEAD: Duration = Duration::from_millis(20);

/// A Redis, alone or behind sidecars of which half are on each core.
pub struct Fleet {
    sidecars: Vec<Sidecar>,
    redis: Redis,
}

impl Fleet {
    pub fn direct(machine: &Machine) -> Self {
        Self {
            sidecars: Vec::new(),
            redis: machine.on_server_core(|| Redis::start(Flavour::Redis8)),
        }
    }

    /// `declare` makes `cache:*` cache keys.
    pub fn with_sidecars(
        options: &Options,
        machine: &Machine,
        declare: fn(SidecarBuilder) -> SidecarBuilder,
    ) -> Self {
        let mut fleet = Self::direct(machine);
        let start =
            || declare(Sidecar::builder(&options.sidecar).upstream(fleet.redis.url())).start();
        let half = || (0..SIDECARS / 2).map(|_| start()).collect::<Vec<_>>();
        fleet.sidecars = half()
            .into_iter()
            .chain(machine.on_server_core(half))
            .collect();
        fleet
    }

    /// Where each server of an app connects. Those with a sidecar on the generator's core are first.
    pub fn addresses(&self) -> Vec<SocketAddr> {
        match self.sidecars.is_empty() {
            true => vec![self.redis.addr(); SIDECARS],
            false => self.sidecars.iter().map(Sidecar::addr).collect(),
        }
    }

    /// Has every client read each of `count` new keys once, all at the same moment.
    pub fn read_cold_keys(&self, count: usize, machine: &Machine) -> Result<Outcome> {
        let mut crowds = self.crowds()?;
        let mut outcome = Outcome::default();
        for number in 0..count {
            let plan = Plan {
                key: format!("cache:{number}"),
                ttl: Duration::from_secs(60),
                start: Instant::now() + LEAD,
                repeat: None,
            };
            let record = run(&mut crowds, &plan, machine)?;
            outcome.recomputations.push(record.recomputations.len());
            outcome.add_waiters(&record);
        }
        Ok(outcome)
    }

    /// Has every client read one short-lived key at each `interval`.
    pub fn read_hot_key(
        &self,
        interval: Duration,
        duration: Duration,
        machine: &Machine,
    ) -> Result<Outcome> {
        let mut crowds = self.crowds()?;
        let plan = Plan {
            key: "cache:hot".to_owned(),
            ttl: app::TTL,
            start: Instant::now() + LEAD,
            repeat: Some((interval, duration)),
        };
        let record = run(&mut crowds, &plan, machine)?;
        let seconds = |moment: Instant| (moment - plan.start).as_secs_f64();
        let spans = record
            .recomputations
            .iter()
            .map(|span| seconds(span.start)..seconds(span.end));
        let mut outcome = Outcome {
            recomputations: app::for_each_expiry(spans.collect()),
            ..Outcome::default()
        };
        outcome.add_waiters(&record);
        Ok(outcome)
    }

    fn crowds(&self) -> Result<[Crowd; 2]> {
        let addresses = self.addresses();
        let (near, far) = addresses.split_at(SIDECARS / 2);
        Ok([
            Crowd::connect(near, CLIENTS / 2)?,
            Crowd::connect(far, CLIENTS / 2)?,
        ])
    }
}

/// Runs one crowd on each core.
fn run([near, far]: &mut [Crowd; 2], plan: &Plan, machine: &Machine) -> Result<Record> {
    thread::scope(|scope| {
        let far = machine.on_server_core(|| scope.spawn(|| far.run(plan)));
        let mut record = near.run(plan)?;
        let far = far.join().expect("the other event loop")?;
        record.recomputations.extend(far.recomputations);
        record.reads.extend(far.reads);
        Ok(record)
    })
}

#[derive(Default)]
pub struct Outcome {
    /// For each cold key or expiry.
    pub recomputations: Vec<usize>,
    /// From the sending of a fill to the answer of each read that was outstanding then.
    pub waiters: Tally,
}

impl Outcome {
    fn add_waiters(&mut self, record: &Record) {
        let mut fills: Vec<_> = record.recomputations.iter().map(|span| span.end).collect();
        fills.sort_unstable();
        for read in &record.reads {
            let first = fills.get(fills.partition_point(|&fill| fill < read.start));
            if let Some(&fill) = first.filter(|fill| read.contains(*fill)) {
                self.waiters.requests += 1;
                self.waiters.record(read.end - fill);
            }
        }
    }
}
