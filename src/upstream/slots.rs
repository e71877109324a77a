//! Which node owns each slot of a cluster.

use std::sync::{
    LazyLock,
    atomic::{AtomicBool, AtomicU16, Ordering::Relaxed},
};

use bytes::Bytes;
use redis_protocol::redis_keyslot;
use tokio::sync::Notify;

use super::crc::crc16;

pub const SLOTS: usize = 16384;
const UNKNOWN: NodeId = NodeId::MAX;

/// Small, since the number of a node that has gone is given to the next.
pub type NodeId = u16;
pub type KeySlot = u16;

#[inline]
pub fn slot_of(key: &[u8]) -> KeySlot {
    if key.contains(&b'{') { redis_keyslot(key) } else { crc16(key) % SLOTS as KeySlot }
}

/// The smallest number whose digits fall in `slot`, as a hash tag for the sidecar's own keys.
pub fn tag_for_slot(slot: KeySlot) -> u32 {
    static TAGS: LazyLock<Vec<u32>> = LazyLock::new(|| {
        let (mut tags, mut missing) = (vec![u32::MAX; SLOTS], SLOTS);
        for number in 0.. {
            let tag =
                &mut tags[usize::from(slot_of(itoa::Buffer::new().format(number).as_bytes()))];
            missing -= usize::from(*tag == u32::MAX);
            *tag = number.min(*tag);
            if missing == 0 {
                break;
            }
        }
        tags
    });
    TAGS[usize::from(slot)]
}

pub struct SlotMap {
    owners: Box<[AtomicU16]>,
    is_cluster: AtomicBool,
    doubted: Notify,
}

impl Default for SlotMap {
    fn default() -> Self {
        let owners = (0..SLOTS).map(|_| UNKNOWN.into()).collect();
        Self { owners, is_cluster: false.into(), doubted: Notify::new() }
    }
}

impl SlotMap {
    #[inline]
    pub fn is_cluster(&self) -> bool {
        self.is_cluster.load(Relaxed)
    }

    /// A server has shown that it is part of a cluster, and the map may be out of date.
    pub fn doubt(&self) {
        self.is_cluster.store(true, Relaxed);
        self.doubted.notify_one();
    }

    /// For the one task that keeps the map.
    pub async fn doubted(&self) {
        self.doubted.notified().await;
    }

    #[inline]
    pub fn owner(&self, slot: KeySlot) -> Option<NodeId> {
        Some(self.owners.get(usize::from(slot))?.load(Relaxed)).filter(|id| *id != UNKNOWN)
    }

    /// Gives the slot's last owner.
    pub fn assign(&self, slot: KeySlot, owner: Option<NodeId>) -> Option<NodeId> {
        let last = self.owners.get(usize::from(slot))?.swap(owner.unwrap_or(UNKNOWN), Relaxed);
        Some(last).filter(|id| *id != UNKNOWN)
    }

    pub fn slots_of(&self, node: NodeId) -> impl Iterator<Item = KeySlot> {
        (0..SLOTS as KeySlot).filter(move |slot| self.owner(*slot) == Some(node))
    }

    /// Whether the key is not known to be another node's.
    pub fn may_own(&self, node: NodeId, key: &[u8]) -> bool {
        !self.is_cluster() || self.owner(slot_of(key)).is_none_or(|owner| owner == node)
    }

    /// `name`, with a tag in a cluster that puts it on `node`.
    pub fn key_on(&self, node: NodeId, name: &str) -> Bytes {
        match self.is_cluster().then(|| self.slots_of(node).next()).flatten() {
            Some(slot) => format!("{name}:{{{}}}", tag_for_slot(slot)).into(),
            None => Bytes::copy_from_slice(name.as_bytes()),
        }
    }
}
