//! The one byte budget that everything in L1 shares.

use std::sync::{
    Arc, Weak,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use parking_lot::RwLock;

use super::{METRICS, doorkeeper::Doorkeeper};

/// Something that holds memory under the budget and can give some back.
pub trait Occupant: Send + Sync {
    fn bytes(&self) -> usize;

    /// Frees about `bytes`, coldest first.
    fn evict(&self, bytes: usize);
}

pub struct Budget {
    limit: usize,
    used: AtomicUsize,
    occupants: RwLock<Vec<Weak<dyn Occupant>>>,
    pub(super) doorkeeper: Doorkeeper,
}

impl Budget {
    pub fn new(limit: usize) -> Arc<Self> {
        METRICS.l1_budget_bytes.set(limit as f64);
        let doorkeeper = Doorkeeper::for_budget(limit);
        Arc::new(Self {
            limit,
            used: AtomicUsize::new(0),
            occupants: RwLock::default(),
            doorkeeper,
        })
    }

    pub fn admit(&self, occupant: Weak<dyn Occupant>) {
        let mut occupants = self.occupants.write();
        occupants.retain(|occupant| occupant.strong_count() > 0);
        occupants.push(occupant);
    }

    /// The most that the replies of one key may take, so that no key can flush the rest.
    pub fn key_share(&self) -> usize {
        self.limit / 8
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// Notes that something of `before` bytes now takes `after`.
    pub fn resize(&self, before: usize, after: usize) {
        self.used.fetch_add(after.wrapping_sub(before), Relaxed);
        METRICS.l1_bytes.increment(after as f64 - before as f64);
    }

    /// Evicts from the largest occupant until all fit. Hold no occupant's lock when calling.
    pub fn enforce(&self) {
        loop {
            let used = self.used();
            if used <= self.limit {
                return;
            }
            let occupants = self.occupants.read();
            let largest = occupants.iter().filter_map(Weak::upgrade).max_by_key(|one| one.bytes());
            drop(occupants);
            if let Some(occupant) = largest {
                occupant.evict(used - self.limit);
            }
            if self.used() >= used {
                return;
            }
        }
    }
}
