//! Where an entry stands in its store's tables.

use std::hash::{Hash, Hasher};

use super::KeyHash;

/// Enough that growing one shard of a full L1 takes well under a millisecond.
pub(super) const SHARDS: usize = 64;

/// Five bytes of a key's hash. Two keys that share them take turns in one entry, and a write to
/// either empties it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Place {
    shard: u8,
    bits: [u8; 4],
}

impl From<KeyHash> for Place {
    /// The last shard gets twice the keys of the first. Even shards would all double at once, and
    /// leave the tables more than half empty at some sizes of L1.
    #[inline]
    fn from(KeyHash(hash): KeyHash) -> Self {
        const ONE: u64 = 1 << 16;
        let x = hash >> 48;
        // A parabola whose slope falls from 4/3 to 2/3.
        let skewed = x * (4 * ONE - x) / 3;
        Self {
            shard: (skewed * SHARDS as u64 / (ONE * ONE)) as u8,
            bits: (hash as u32).to_ne_bytes(),
        }
    }
}

impl Place {
    #[inline]
    pub fn shard(self) -> usize {
        self.shard.into()
    }

    /// A table takes its tag from the top seven bits and its bucket from the lowest. The map takes
    /// the shard from those below the tag.
    #[inline]
    pub fn table_hash(self) -> u64 {
        let bits = u64::from(u32::from_ne_bytes(self.bits));
        (bits >> 25) << 57 | u64::from(self.shard) << (57 - SHARDS.ilog2()) | bits
    }
}

impl Hash for Place {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.table_hash());
    }
}
