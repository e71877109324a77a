//! A throwaway Redis Cluster.

use std::ops::RangeInclusive;

use crate::{Client, Flavour, Port, Redis, RedisBuilder, Value, eventually, eventually_some};

const SLOTS: usize = 16384;

/// Failover takes a second or two, and one dead shard leaves the others serving.
const DEFAULTS: &str = "--cluster-enabled yes --cluster-node-timeout 1000 \
                        --cluster-require-full-coverage no --cluster-replica-validity-factor 0 \
                        --cluster-allow-replica-migration no";

#[derive(Debug)]
pub struct Cluster {
    /// The first primaries, then their replicas in the same order, then any added later.
    pub nodes: Vec<Redis>,
    buses: Vec<Port>,
    template: RedisBuilder,
}

impl Cluster {
    /// Three primaries with a third of the slots each, and no replicas.
    pub fn start(flavour: Flavour) -> Self {
        Self::of(Redis::builder(flavour), 3, false)
    }

    /// Likewise, where node `n + 3` is the replica of node `n`.
    pub fn with_replicas(flavour: Flavour) -> Self {
        Self::of(Redis::builder(flavour), 3, true)
    }

    pub fn of(template: RedisBuilder, primaries: usize, with_replicas: bool) -> Self {
        let mut cluster = Self {
            nodes: Vec::new(),
            buses: Vec::new(),
            template: template.args(DEFAULTS.split_whitespace()),
        };
        for index in 0..primaries {
            let mut client = cluster.launch().client();
            let [first, end] = [index, index + 1].map(|at| at * SLOTS / primaries);
            client.ok(format!("CLUSTER ADDSLOTSRANGE {first} {}", end - 1));
            client.ok(format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
        }
        let replicas = if with_replicas { primaries } else { 0 };
        (0..replicas).for_each(|_| _ = cluster.launch());
        cluster.introduce();
        for index in 0..replicas {
            let mut replica = cluster.nodes[primaries + index].client();
            replica.ok(["CLUSTER", "REPLICATE", &cluster.id(index)]);
        }
        for replica in &cluster.nodes[primaries..] {
            eventually("the replica has its copy", || {
                replica.info().get("master_link_status") == Some("up")
            });
        }
        cluster.await_view(|nodes| nodes.matches("slave").count() == replicas);
        cluster.await_service();
        cluster
    }

    fn await_service(&self) {
        for node in &self.nodes {
            eventually("the cluster is up", || {
                text(node.client().call("CLUSTER INFO")).contains("cluster_state:ok")
            });
        }
    }

    /// Adds a primary with no slots, and gives its index.
    pub fn add_node(&mut self) -> usize {
        self.launch();
        self.introduce();
        self.await_service();
        self.nodes.len() - 1
    }

    fn launch(&mut self) -> &Redis {
        let bus = Port::reserve();
        let port = ["--cluster-port".to_owned(), bus.number().to_string()];
        self.nodes.push(self.template.clone().args(port).start());
        self.buses.push(bus);
        &self.nodes[self.nodes.len() - 1]
    }

    /// Every pair meets, which is quicker than gossip.
    fn introduce(&self) {
        for (index, node) in self.nodes.iter().enumerate() {
            for (other, bus) in self.nodes[..index].iter().zip(&self.buses) {
                let (port, bus) = (other.addr().port(), bus.number());
                node.client()
                    .ok(format!("CLUSTER MEET 127.0.0.1 {port} {bus}"));
            }
        }
        self.await_view(|nodes| {
            nodes.lines().count() == self.nodes.len() && !nodes.contains("handshake")
        });
    }

    fn await_view(&self, is_wanted: impl Fn(&str) -> bool) {
        for node in &self.nodes {
            eventually("the nodes agree", || {
                is_wanted(&text(node.client().call("CLUSTER NODES")))
            });
        }
    }

    /// Until every node names the same owner for each slot.
    pub fn await_agreement(&self) {
        let view = |node: &Redis| {
            let slots = node.client().call("CLUSTER SLOTS");
            let owned = slots
                .items()
                .iter()
                .map(|range| range.items()[..3].to_vec());
            owned.collect::<Vec<_>>()
        };
        eventually("the nodes agree", || {
            let first = view(&self.nodes[0]);
            self.nodes.iter().all(|node| view(node) == first)
        });
    }

    /// The first node's URL.
    pub fn url(&self) -> String {
        self.nodes[0].url()
    }

    pub fn id(&self, node: usize) -> String {
        text(self.nodes[node].client().call("CLUSTER MYID"))
    }

    /// The index of the running node that claims the slot.
    pub fn owner_of_slot(&self, slot: u16) -> usize {
        let claims = |node: &Redis| {
            Client::try_connect(node.addr()).is_ok()
                && own_slots(node).iter().any(|range| range.contains(&slot))
        };
        eventually_some("the slot has an owner", || {
            self.nodes.iter().position(claims)
        })
    }

    pub fn owner(&self, key: &str) -> usize {
        self.owner_of_slot(Self::slot(key))
    }

    pub fn slot(key: &str) -> u16 {
        redis_protocol::redis_keyslot(key.as_bytes())
    }

    /// A connection straight to the key's owner.
    pub fn client_for(&self, key: &str) -> Client {
        self.nodes[self.owner(key)].client()
    }

    /// A key that starts with `prefix` and belongs to `node` now.
    pub fn key_on(&self, node: usize, prefix: &str) -> String {
        let ranges = own_slots(&self.nodes[node]);
        let is_there = |key: &String| ranges.iter().any(|one| one.contains(&Self::slot(key)));
        let mut keys = (0..1_000_000).map(|number| format!("{prefix}{number}"));
        keys.find(is_there).expect("the node has slots")
    }

    /// Marks the slot as on its way, so that its missing keys get ASK.
    pub fn begin_move(&self, slot: u16, from: usize, to: usize) {
        let set = |node: usize, state, other| {
            let command = format!("CLUSTER SETSLOT {slot} {state} {}", self.id(other));
            self.nodes[node].client().ok(command);
        };
        set(to, "IMPORTING", from);
        set(from, "MIGRATING", to);
    }

    /// Moves up to `count` of the slot's keys, and tells whether there were any.
    pub fn move_keys(&self, slot: u16, from: usize, to: usize, count: usize) -> bool {
        let mut source = self.nodes[from].client();
        let keys = source.call(format!("CLUSTER GETKEYSINSLOT {slot} {count}"));
        let port = self.nodes[to].addr().port().to_string();
        let head = ["MIGRATE", "127.0.0.1", &port, "", "0", "5000", "KEYS"].map(str::to_owned);
        let names = keys.items().iter().map(|key| text(key.clone()));
        let migrate: Vec<_> = head.into_iter().chain(names).collect();
        if !keys.items().is_empty() {
            let reply = source.call(migrate);
            assert!(reply == "OK" || reply == "NOKEY", "{reply:?}");
        }
        !keys.items().is_empty()
    }

    /// Moves the rest of its keys, and then the slot.
    pub fn finish_move(&self, slot: u16, from: usize, to: usize) {
        while self.move_keys(slot, from, to, 10) {}
        for node in [to, from] {
            let command = format!("CLUSTER SETSLOT {slot} NODE {}", self.id(to));
            self.nodes[node].client().ok(command);
        }
    }

    pub fn move_slot(&self, slot: u16, to: usize) {
        let from = self.owner_of_slot(slot);
        if from != to {
            self.begin_move(slot, from, to);
            self.finish_move(slot, from, to);
        }
    }

    /// Has a replica take over from its primary, with no write lost.
    pub fn fail_over_to(&self, replica: usize) {
        self.nodes[replica].client().ok("CLUSTER FAILOVER");
        self.await_election(replica);
    }

    pub fn await_election(&self, replica: usize) {
        eventually("the replica is elected", || {
            self.nodes[replica]
                .client()
                .info("replication")
                .text("role")
                == "master"
        });
    }
}

fn own_slots(node: &Redis) -> Vec<RangeInclusive<u16>> {
    let nodes = text(node.client().call("CLUSTER NODES"));
    let own = nodes.lines().find(|line| line.contains("myself"));
    let range = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    own.into_iter()
        .flat_map(|line| line.split(' ').skip(8))
        .filter_map(range)
        .collect()
}

fn text(value: Value) -> String {
    value.text().to_owned()
}
