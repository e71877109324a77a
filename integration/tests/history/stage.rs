//! The servers and sidecars of a run, and the relays between them.

use std::env;

use harness::{
    Client, Cluster, Flavour, Redis, RedisBuilder, Relay, Sentinels, Sidecar, Value, eventually,
};

use super::record::{Door, Kind};
use crate::support::nearside;

/// The consistency and the threads of each sidecar.
const SIDECARS: [(Kind, &str); 3] = [
    (Kind::Ordered, "1"),
    (Kind::Ordered, "2"),
    (Kind::Strict, "1"),
];
/// A killed server keeps every write, and a second user has links of its own.
const SERVER: &str = "--appendonly yes --appendfsync no --auto-aof-rewrite-min-size 4mb \
                      --user other on >other ~* &* +@all";
const COUNTERS: [&str; 5] = ["hits", "coalesced", "barriers", "geo_patches", "fills"];

pub enum Servers {
    One(Redis),
    Cluster(Cluster),
    /// With the index of the primary.
    Sentinels(Box<Sentinels>, usize),
}

pub struct Stage {
    pub sidecars: Vec<Sidecar>,
    /// One for each sidecar, in a cluster one for each node, and with sentinels none.
    pub relays: Vec<Relay>,
    pub servers: Servers,
    /// What sidecars had counted before they were restarted.
    counted: [u64; COUNTERS.len()],
}

pub fn server(flavour: Flavour, has_feed: bool) -> RedisBuilder {
    let events = if has_feed { "KA" } else { "" };
    let server = Redis::builder(flavour).args(["--notify-keyspace-events", events]);
    server.args(SERVER.split_whitespace())
}

impl Stage {
    pub fn single(server: RedisBuilder) -> Self {
        let redis = server.start();
        let relays = SIDECARS
            .iter()
            .map(|_| Relay::start(redis.addr()))
            .collect();
        Self::new(Servers::One(redis), relays)
    }

    /// Replicas take over only when told to, since Redis's own failover may lose writes.
    pub fn cluster(server: RedisBuilder) -> Self {
        let cluster = Cluster::of(
            server.args(["--cluster-replica-no-failover", "yes"]),
            3,
            true,
        );
        let relays: Vec<_> = cluster
            .nodes
            .iter()
            .map(|node| Relay::start(node.addr()))
            .collect();
        cluster
            .nodes
            .iter()
            .zip(&relays)
            .for_each(|(node, relay)| announce(node, relay));
        await_agreement(&cluster);
        Self::new(Servers::Cluster(cluster), relays)
    }

    pub fn sentinels(server: RedisBuilder, flavour: Flavour) -> Self {
        let group = Sentinels::of(server, Redis::builder(flavour));
        Self::new(Servers::Sentinels(Box::new(group), 0), Vec::new())
    }

    fn new(servers: Servers, relays: Vec<Relay>) -> Self {
        let (sidecars, counted) = Default::default();
        let mut stage = Self {
            sidecars,
            relays,
            servers,
            counted,
        };
        stage.sidecars = (0..SIDECARS.len())
            .map(|index| stage.launch(index))
            .collect();
        stage
    }

    /// `TEST_SIDECAR` names another build to check.
    fn launch(&self, index: usize) -> Sidecar {
        let (kind, threads) = SIDECARS[index];
        let consistency = if kind == Kind::Strict {
            "strict"
        } else {
            "ordered"
        };
        let url = match &self.servers {
            Servers::Sentinels(group, _) => group.url(),
            _ => self.relays[index].url(),
        };
        env::var_os("TEST_SIDECAR")
            .map_or_else(nearside, Sidecar::builder)
            .upstream(url)
            .args(["--consistency", consistency, "--threads", threads])
            .args(["--cache-keys", "cache:*"])
            .env("NEARSIDE_LIMITS_TIMEOUT", "2s")
            .start()
    }

    pub fn restart_sidecar(&mut self, index: usize) {
        let info = self.sidecars[index].info();
        for (sum, name) in self.counted.iter_mut().zip(COUNTERS) {
            *sum += info.number(name);
        }
        self.sidecars[index] = self.launch(index);
    }

    pub fn counters(&self) -> Vec<(&'static str, u64)> {
        let infos: Vec<_> = self.sidecars.iter().map(Sidecar::info).collect();
        let sum = |name| infos.iter().map(|info| info.number(name)).sum::<u64>();
        let counters = COUNTERS.into_iter().zip(self.counted);
        counters
            .map(|(name, before)| (name, before + sum(name)))
            .collect()
    }

    /// The sidecars in order, and then Redis.
    pub fn doors(&self) -> Vec<Door> {
        let nodes = match &self.servers {
            Servers::One(redis) => vec![redis.addr()],
            Servers::Sentinels(group, primary) => vec![group.servers[*primary].addr()],
            Servers::Cluster(cluster) => cluster.nodes.iter().map(Redis::addr).collect(),
        };
        let sidecars = self.sidecars.iter().zip(SIDECARS);
        let doors = sidecars.map(|(sidecar, (kind, _))| Door::new(kind, vec![sidecar.addr()]));
        doors.chain([Door::new(Kind::Direct, nodes)]).collect()
    }

    pub fn client_for(&self, key: &str) -> Client {
        match &self.servers {
            Servers::One(redis) => redis.client(),
            Servers::Sentinels(group, primary) => group.servers[*primary].client(),
            Servers::Cluster(cluster) => cluster.client_for(key),
        }
    }
}

/// Has the cluster send everyone to the node by way of its relay.
pub fn announce(node: &Redis, relay: &Relay) {
    let port = relay.addr().port();
    node.client()
        .ok(format!("CONFIG SET cluster-announce-port {port}"));
}

/// Waits until every node is up and names the same owners. Until then a failover can lose a slot.
pub fn await_agreement(cluster: &Cluster) {
    let view = |node: &Redis| {
        let mut client = node.client();
        let is_up = client
            .call("CLUSTER INFO")
            .text()
            .contains("cluster_state:ok");
        let owner = |range: &Value| (range.items()[0].int(), range.items()[2].items()[1].int());
        let owners: Vec<_> = client
            .call("CLUSTER SLOTS")
            .items()
            .iter()
            .map(owner)
            .collect();
        is_up.then_some(owners)
    };
    eventually("the nodes agree", || {
        let views: Vec<_> = cluster.nodes.iter().map(view).collect();
        views.iter().all(|view| view.is_some() && *view == views[0])
    });
}
