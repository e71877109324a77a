//! The servers that stand for one peer during one row.

mod distance;
mod floor;
mod twemproxy;

use std::net::SocketAddr;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::ValueEnum;
use harness::{Cluster, Flavour, Redis, RedisBuilder, Sidecar, Tls};
use socket2::SockAddr;

use crate::load::{self, Route};
use crate::machine::{Machine, process_cpu};
use crate::options::Options;
use crate::workload::{Layout, Upstream, Workload};
use distance::Distance;
use floor::Floor;
use twemproxy::Twemproxy;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Peer {
    Redis,
    Twemproxy,
    Floor,
    /// Nearside in front of one plain Redis, in rows that give it another upstream.
    Plain,
    Nearside,
}

impl Peer {
    pub fn name(self) -> &'static str {
        match self {
            Self::Redis => "Redis",
            Self::Twemproxy => "twemproxy",
            Self::Floor => "Floor",
            Self::Plain => "Plain upstream",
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
            Self::Floor | Self::Plain => None,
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
    cluster: Option<Cluster>,
    tls: Option<Tls>,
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
            cluster: None,
            tls: None,
        };
        let layout = &workload.layout;
        rig.tls = (layout.tls || layout.upstream == Upstream::Tls).then(Tls::generate);
        let clients_tls = rig.tls.clone().filter(|_| layout.tls);
        rig.route.tls = clients_tls.as_ref().map(Tls::client_config);
        match peer {
            Peer::Floor => {
                let floor =
                    machine.on_server_core(|| Floor::start(workload.typical_reply.clone()))?;
                rig.route.addresses.push(floor.addr.into());
                rig.floor = Some(floor);
            }
            Peer::Redis => {
                let redis = start_redis(workload, clients_tls.as_ref(), machine)?;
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
                let upstream = rig.put_behind(start_redis(workload, None, machine)?, workload);
                let twemproxy = machine.on_server_core(|| Twemproxy::start(upstream))?;
                rig.route.addresses.push(twemproxy.port.addr().into());
                rig.twemproxy = Some(twemproxy);
            }
            Peer::Plain | Peer::Nearside => {
                let upstream = match peer {
                    Peer::Plain => Upstream::Plain,
                    _ => layout.upstream,
                };
                let url = rig.start_upstream(upstream, workload, machine)?;
                for _ in 0..layout.sidecars {
                    rig.add_sidecar(&url, layout, options, machine)?;
                }
                if upstream == Upstream::Cluster {
                    let data = workload.data.clone().over(50).at_depth(20);
                    load::play(&data, &rig.route).context("cannot store the data")?;
                }
            }
        }
        rig.route.redis = rig.redis.iter().map(|redis| redis.addr().into()).collect();
        Ok(rig)
    }

    /// Gives its URL.
    fn start_upstream(
        &mut self,
        upstream: Upstream,
        workload: &Workload,
        machine: &Machine,
    ) -> Result<String> {
        if upstream == Upstream::Cluster {
            let cluster = machine.on_server_core(|| Cluster::start(Flavour::Redis8));
            return Ok(self.cluster.insert(cluster).url());
        }
        let tls = self.tls.as_ref().filter(|_| upstream == Upstream::Tls);
        let scheme = tls.map_or("redis", |_| "rediss");
        let redis = start_redis(workload, tls, machine)?;
        if workload.layout.change_feed {
            redis.client().ok("CONFIG SET notify-keyspace-events KA");
        }
        Ok(format!("{scheme}://{}", self.put_behind(redis, workload)))
    }

    fn add_sidecar(
        &mut self,
        url: &str,
        layout: &Layout,
        options: &Options,
        machine: &Machine,
    ) -> Result<()> {
        let mut builder = Sidecar::builder(&options.sidecar)
            .upstream(url)
            .args(layout.sidecar_flags);
        if let Some(config) = &layout.config {
            builder = builder.config(config);
        }
        if layout.unix {
            builder = builder.unix_socket();
        }
        if let Some(tls) = self.tls.as_ref().filter(|_| layout.tls) {
            builder = builder.listen_tls(tls);
        }
        if let Some(tls) = self.tls.as_ref().filter(|_| url.starts_with("rediss:")) {
            builder = builder.upstream_tls(tls);
        }
        let sidecar = machine.on_server_core(|| builder.start());
        self.route.addresses.push(match layout.unix {
            true => SockAddr::unix(sidecar.socket_path())?,
            false => sidecar.addr().into(),
        });
        self.sidecars.push(sidecar);
        Ok(())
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
        let nodes = self.cluster.iter().flat_map(|cluster| &cluster.nodes);
        nodes
            .chain(&self.redis)
            .map(Redis::pid)
            .map(process_cpu)
            .sum()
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

fn start_redis(workload: &Workload, tls: Option<&Tls>, machine: &Machine) -> Result<Redis> {
    let builder = Redis::builder(Flavour::Redis8).unix_socket();
    let builder = tls.into_iter().fold(builder, RedisBuilder::tls);
    let redis = machine.on_server_core(|| builder.start());
    for command in &workload.layout.redis_setup {
        redis.client().ok(command);
    }
    let route = Route::to(SockAddr::unix(redis.socket_path())?);
    load::play(&workload.data, &route).context("cannot store the data")?;
    Ok(redis)
}
