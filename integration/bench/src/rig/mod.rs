//! The servers that stand for one peer during one row.

mod distance;
mod floor;
mod twemproxy;

use std::net::SocketAddr;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::ValueEnum;
use harness::{Flavour, Redis, Sidecar};
use socket2::SockAddr;

use crate::load::{self, Route};
use crate::machine::{Machine, process_cpu};
use crate::options::Options;
use crate::workload::Workload;
use distance::Distance;
use floor::Floor;
use twemproxy::Twemproxy;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Peer {
    Redis,
    Twemproxy,
    Floor,
    Nearside,
}

impl Peer {
    pub fn name(self) -> &'static str {
        match self {
            Self::Redis => "Redis",
            Self::Twemproxy => "twemproxy",
            Self::Floor => "Floor",
            Self::Nearside => "Nearside",
        }
    }

    /// What its executable calls itself. The floor has none.
    pub fn version(self, options: &Options) -> Result<Option<String>> {
        Ok(match self {
            Self::Redis => {
                let info = Redis::start(Flavour::Redis8).info();
                Some(format!("Redis {}", info.text("redis_version")))
            }
            Self::Twemproxy => Some(format!("twemproxy {}", twemproxy::version()?)),
            Self::Floor => None,
            Self::Nearside => {
                let output = (Command::new(&options.sidecar).arg("--version").output())
                    .with_context(|| format!("cannot run {}", options.sidecar.display()))?;
                Some(String::from_utf8(output.stdout)?.trim().to_owned())
            }
        })
    }
}

/// Each peer has a Redis of its own, so that one's writes cost another no invalidations.
/// Fields are in the order in which they stop.
pub struct Rig {
    pub route: Route,
    pub sidecars: Vec<Sidecar>,
    twemproxy: Option<Twemproxy>,
    floor: Option<Floor>,
    pub distance: Option<Distance>,
    pub redis: Option<Redis>,
}

impl Rig {
    /// Starts the servers and stores the workload's data. L1 is left empty.
    pub fn start(
        peer: Peer,
        workload: &Workload,
        options: &Options,
        machine: &Machine,
    ) -> Result<Self> {
        let mut rig = Self {
            route: Route::default(),
            sidecars: Vec::new(),
            twemproxy: None,
            floor: None,
            distance: None,
            redis: None,
        };
        let layout = &workload.layout;
        match peer {
            Peer::Floor => {
                let floor =
                    machine.on_server_core(|| Floor::start(workload.typical_reply.clone()))?;
                rig.route.addresses.push(floor.addr.into());
                rig.floor = Some(floor);
            }
            Peer::Redis => {
                let redis = start_redis(workload, machine)?;
                rig.route.addresses.push(match layout.unix {
                    true => SockAddr::unix(redis.socket_path())?,
                    false => redis.addr().into(),
                });
                if let Some(round_trip) = layout.round_trip {
                    let distance = Distance::in_generator(redis.addr(), round_trip);
                    rig.route.delay = distance.generator_delay;
                    rig.distance = Some(distance);
                }
                rig.redis = Some(redis);
            }
            Peer::Twemproxy => {
                let upstream = rig.put_behind(start_redis(workload, machine)?, workload);
                let twemproxy = machine.on_server_core(|| Twemproxy::start(upstream))?;
                rig.route.addresses.push(twemproxy.port.addr().into());
                rig.twemproxy = Some(twemproxy);
            }
            Peer::Nearside => {
                let redis = start_redis(workload, machine)?;
                if layout.change_feed {
                    redis.client().ok("CONFIG SET notify-keyspace-events KA");
                }
                let upstream = rig.put_behind(redis, workload);
                for _ in 0..layout.sidecars {
                    let builder = Sidecar::builder(&options.sidecar)
                        .upstream(format!("redis://{upstream}"))
                        .args(layout.sidecar_flags);
                    let builder = if layout.unix {
                        builder.unix_socket()
                    } else {
                        builder
                    };
                    let sidecar = machine.on_server_core(|| builder.start());
                    rig.route.addresses.push(match layout.unix {
                        true => SockAddr::unix(sidecar.socket_path())?,
                        false => sidecar.addr().into(),
                    });
                    rig.sidecars.push(sidecar);
                }
            }
        }
        Ok(rig)
    }

    /// Keeps a proxy's Redis, and gives the address at which the proxy reaches it.
    fn put_behind(&mut self, redis: Redis, workload: &Workload) -> SocketAddr {
        let addr = self.redis.insert(redis).addr();
        match workload.layout.round_trip {
            Some(round_trip) => {
                (self.distance.insert(Distance::by_relay(addr, round_trip))).upstream
            }
            None => addr,
        }
    }

    /// The CPU used so far by whatever stands between the clients and Redis, or by the floor.
    pub fn proxy_cpu(&self) -> Result<Duration> {
        let sidecars = self.sidecars.iter().map(Sidecar::pid);
        let twemproxy = self.twemproxy.iter().map(|proxy| proxy.process.pid());
        let processes = sidecars.chain(twemproxy).map(process_cpu);
        processes.chain(self.floor.iter().map(Floor::cpu)).sum()
    }

    pub fn redis_cpu(&self) -> Result<Duration> {
        self.redis.iter().map(Redis::pid).map(process_cpu).sum()
    }

    /// Fields of `INFO nearside`, each summed over the sidecars.
    pub fn counters<const N: usize>(&self, fields: [&str; N]) -> [u64; N] {
        let infos: Vec<_> = self.sidecars.iter().map(Sidecar::info).collect();
        fields.map(|field| infos.iter().map(|info| info.number(field)).sum())
    }

    /// Adds what the sidecars have logged to a failure.
    pub fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        let logs: String = self.sidecars.iter().map(Sidecar::log).collect();
        let lines: Vec<_> = logs.lines().collect();
        match lines[lines.len().saturating_sub(20)..].join("\n") {
            tail if tail.is_empty() => error,
            tail => anyhow::anyhow!("{error:#}\nThe sidecar's log ends:\n{tail}"),
        }
    }
}

fn start_redis(workload: &Workload, machine: &Machine) -> Result<Redis> {
    let redis = machine.on_server_core(|| Redis::builder(Flavour::Redis8).unix_socket().start());
    for command in &workload.layout.redis_setup {
        redis.client().ok(command);
    }
    load::play(&workload.data, &Route::to(redis.addr().into())).context("cannot store the data")?;
    Ok(redis)
}
