//! One primary: its links, its control pool, and the tasks that look after them.

use std::sync::{
    Arc,
    atomic::{AtomicU16, Ordering::Relaxed},
};

use tokio::task::AbortHandle;

use super::{METRICS, Topology};
use crate::{
    admission::Admission,
    breaker::Breaker,
    clock::{AtomicTime, Time},
    pool::{Pool, Sampler},
    upstream::{Dialer, KeySlot, Node, NodeId, SlotMap},
};

pub struct Shard {
    pub node: Arc<Node>,
    /// For the sidecar's own commands.
    pub control: Arc<Pool>,
    /// When a view or a redirect last named it.
    pub(super) needed_at: AtomicTime,
    first_slot: AtomicU16,
    upkeep: AbortHandle,
}

impl Shard {
    pub(super) fn open(topology: &Topology, id: NodeId, dialer: Arc<Dialer>) -> Arc<Self> {
        let Topology { ref commons, ref credentials, threads, companions, .. } = *topology;
        let admission = Admission::new(topology.admission, id);
        admission.set_has_cache_keys(topology.has_cache_keys.load(Relaxed));
        let control = Pool::new(Arc::clone(&dialer), credentials.as_ref());
        let node = Node::open(id, dialer, credentials.as_ref(), commons, admission);
        let upkeep = tokio::spawn({
            let (node, control) = (Arc::clone(&node), Arc::clone(&control));
            async move {
                let sampler = Sampler::new(node.admission(), &control, threads);
                tokio::join!(node.tidy(), sampler.run(), node.recover(companions));
            }
        });
        METRICS.nodes.increment(1);
        let needed_at = AtomicTime::default();
        needed_at.set(Time::now());
        let (first_slot, upkeep) = (KeySlot::MAX.into(), upkeep.abort_handle());
        Arc::new(Self { node, control, needed_at, first_slot, upkeep })
    }

    /// `None` if it owns no slot, or there is no cluster.
    pub fn first_slot(&self) -> Option<KeySlot> {
        Some(self.first_slot.load(Relaxed)).filter(|slot| *slot != KeySlot::MAX)
    }

    pub(super) fn note_slots(&self, slots: &SlotMap) {
        self.first_slot
            .store(slots.slots_of(self.node.id()).next().unwrap_or(KeySlot::MAX), Relaxed);
    }

    /// Until the node has been probed and has deleted what it owes.
    pub(super) fn hold_traffic(&self) {
        self.node.health().change(Breaker::open);
    }

    pub(super) fn retire(&self) {
        self.upkeep.abort();
        self.node.retire();
        METRICS.nodes.decrement(1);
    }
}

impl Drop for Shard {
    fn drop(&mut self) {
        self.upkeep.abort();
    }
}
