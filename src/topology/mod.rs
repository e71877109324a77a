//! Which servers stand behind the sidecar, and which of them has each key.
//!
//! There is one [`Shard`] until a server says that it is part of a cluster. From then on there is one
//! for each primary: [`survey`] keeps them in step, and a [`Redirect`] corrects them in between.

mod census;
mod redirect;
mod shard;
mod survey;
mod view;

use std::sync::{
    Arc, LazyLock,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use census::Findings;
use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
pub use redirect::Redirect;
pub use shard::Shard;
use tokio::sync::watch;
pub use view::View;

use crate::{
    clock::{AtomicTime, Time},
    config::{Address, AdmissionSettings, Credentials, Settings},
    telemetry::declare_metrics,
    upstream::{Commons, Companions, Dialer, KeySlot, NodeId, SlotMap, slot_of},
};

declare_metrics! {
    static METRICS: Metrics {
        counter redirects "MOVED and ASK replies that were followed.",
        counter moved_slots "Cluster slots that were seen to change owner.",
        gauge nodes "Redis primaries that the sidecar keeps links to.",
    }
}

/// A node that has missed its heartbeats for this long is not waited for, if another will do.
const SILENT_SHARD: std::time::Duration = std::time::Duration::from_millis(750);
/// A move that has given no ASK for this long may have been called off and begun again.
const MOVE_MEMORY: std::time::Duration = std::time::Duration::from_secs(1);

pub struct Topology {
    pub commons: Arc<Commons>,
    /// The server in the upstream URL, where a cluster can be found again if every known node is gone.
    seed: Arc<Dialer>,
    credentials: Option<Credentials>,
    admission: AdmissionSettings,
    has_cache_keys: AtomicBool,
    threads: usize,
    companions: Companions,
    /// Never empty.
    shards: RwLock<Vec<Arc<Shard>>>,
    /// When a redirect last changed the slot map, which makes any view from before that stale.
    corrected_at: AtomicTime,
    /// When each last gave ASK.
    moving_slots: Mutex<HashMap<KeySlot, Time>>,
    findings: watch::Sender<Findings>,
}

impl Topology {
    /// Starts connecting, and does not wait for Redis.
    pub fn open(settings: &Settings, companions: Companions) -> Arc<Self> {
        LazyLock::force(&METRICS);
        let topology = Self {
            commons: Commons::new(settings),
            seed: Dialer::new(&settings.upstream, &settings.tls),
            credentials: settings.upstream.credentials.clone(),
            admission: settings.admission,
            has_cache_keys: false.into(),
            threads: settings.threads,
            companions,
            shards: RwLock::default(),
            corrected_at: AtomicTime::default(),
            moving_slots: Mutex::default(),
            findings: watch::Sender::default(),
        };
        let first = Shard::open(&topology, 0, Arc::clone(&topology.seed));
        topology.shards.write().push(first);
        topology.apply(settings);
        Arc::new(topology)
    }

    /// Takes on those settings that can change while the sidecar runs.
    pub fn apply(&self, settings: &Settings) {
        let has_cache_keys = settings.rules.iter().any(|rule| rule.cache.is_some());
        self.commons.apply(settings);
        self.seed.renew(&settings.tls);
        self.has_cache_keys.store(has_cache_keys, Relaxed);
        for shard in self.shards() {
            shard.node.admission().set_has_cache_keys(has_cache_keys);
        }
    }

    /// Runs for as long as the sidecar does.
    pub async fn run(&self) {
        match self.seed.standalone() {
            Some(server) => server.clone().expire_keys().await,
            None => self.survey().await,
        }
    }

    #[inline]
    pub fn slots(&self) -> &SlotMap {
        &self.commons.slots
    }

    #[inline]
    pub fn is_cluster(&self) -> bool {
        self.slots().is_cluster()
    }

    /// Every node with links, those that own no slot included.
    pub fn shards(&self) -> Vec<Arc<Shard>> {
        self.shards.read().clone()
    }

    /// The shards that own slots, each with its first, in that order.
    pub fn primaries(&self) -> Vec<(KeySlot, Arc<Shard>)> {
        let with_first = |shard: Arc<Shard>| Some((shard.first_slot()?, shard));
        let mut primaries: Vec<_> = self.shards().into_iter().filter_map(with_first).collect();
        primaries.sort_by_key(|(first, _)| *first);
        if primaries.is_empty() {
            primaries.push((0, self.home()));
        }
        primaries
    }

    /// Where a command with no key goes: a shard that works, and the same for every sidecar.
    pub fn home(&self) -> Arc<Shard> {
        let (shards, now) = (self.shards.read(), Time::now());
        let rank = |shard: &&Arc<Shard>| {
            let health = shard.node.health();
            let is_silent = now.since(shard.node.heard_at()) > SILENT_SHARD;
            (
                !health.is_closed(),
                !health.has_links(),
                is_silent,
                shard.first_slot().unwrap_or(KeySlot::MAX),
            )
        };
        Arc::clone(shards.iter().min_by_key(rank).unwrap_or(&shards[0]))
    }

    pub fn shard(&self, id: NodeId) -> Option<Arc<Shard>> {
        self.shards.read().iter().find(|shard| shard.node.id() == id).cloned()
    }

    /// The slot's owner, or else a shard that will say who that is.
    pub fn shard_of_slot(&self, slot: KeySlot) -> Arc<Shard> {
        self.slots().owner(slot).and_then(|id| self.shard(id)).unwrap_or_else(|| self.home())
    }

    pub fn shard_of(&self, key: &[u8]) -> Arc<Shard> {
        if self.is_cluster() { self.shard_of_slot(slot_of(key)) } else { self.home() }
    }

    /// The shard that a redirect names. It must be Redis's own, and not text that a script returned:
    /// clients' credentials are going to be sent there.
    pub fn follow(&self, redirect: &Redirect, from: &Dialer) -> Arc<Shard> {
        METRICS.redirects.increment(1);
        let shard = self.shard_at(redirect.address(from));
        if redirect.is_ask {
            self.note_moving(redirect.slot);
        } else if self.slots().owner(redirect.slot) != Some(shard.node.id()) {
            self.corrected_at.set(Time::now());
            self.assign([(redirect.slot, Some(shard.node.id()))]);
            self.slots().doubt();
        }
        shard
    }

    /// The owner will not announce a key that is created on the other node, so its nils are dropped.
    /// It gives no new ones for this slot, so once is enough.
    fn note_moving(&self, slot: KeySlot) {
        let (mut moving, now) = (self.moving_slots.lock(), Time::now());
        if moving.get(&slot).is_none_or(|asked_at| now.since(*asked_at) > MOVE_MEMORY) {
            moving.retain(|_, asked_at| now.since(*asked_at) <= MOVE_MEMORY);
            self.slots().owner(slot).inspect(|owner| self.commons.peers.forget_node(*owner));
        }
        moving.insert(slot, now);
    }

    fn shard_at(&self, address: Address) -> Arc<Shard> {
        let mut shards = self.shards.write();
        let known = shards.iter().find(|shard| shard.node.dialer().address() == address).cloned();
        let shard = known.unwrap_or_else(|| {
            let is_free = |id: &NodeId| shards.iter().all(|shard| shard.node.id() != *id);
            let id = (0..NodeId::MAX).find(is_free).unwrap_or_default();
            let shard = Shard::open(self, id, self.seed.sibling(address));
            shards.push(Arc::clone(&shard));
            shard
        });
        shard.needed_at.set(Time::now());
        shard
    }

    /// A node that loses a slot tells nothing more of its keys, so what L1 has from it is dropped.
    fn assign(&self, owners: impl IntoIterator<Item = (KeySlot, Option<NodeId>)>) {
        let (mut losers, mut has_changed) = (Vec::new(), false);
        let owing: Vec<_> =
            self.shards().into_iter().filter(|one| one.node.owes_deletes()).collect();
        for (slot, owner) in owners {
            let last = self.slots().owner(slot);
            if last == owner {
                continue;
            }
            if owing.iter().any(|shard| Some(shard.node.id()) == last) {
                // First, so that no read finds a value there whose fill was answered and not sent.
                owner.and_then(|id| self.shard(id)).inspect(|heir| heir.hold_traffic());
            }
            self.slots().assign(slot, owner);
            METRICS.moved_slots.increment(last.is_some().into());
            losers.extend(last.filter(|last| !losers.contains(last)));
            has_changed = true;
        }
        for shard in self.shards().iter().filter(|_| has_changed) {
            shard.note_slots(self.slots());
            shard.node.hand_over_deletes(|key| Some(Arc::clone(&self.shard_of(key).node)));
        }
        losers.into_iter().for_each(|node| self.commons.peers.forget_node(node));
    }
}
