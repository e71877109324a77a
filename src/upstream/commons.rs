//! What the links to every node have in common.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::RwLock;

use super::{Peers, SlotMap, rights::Lacks};
use crate::{
    cache::Budget,
    config::{Limits, Settings},
};

pub struct Commons {
    pub peers: Peers,
    pub slots: SlotMap,
    pub budget: Arc<Budget>,
    pub(super) lacks: Lacks,
    pub(super) tracked_keys: usize,
    pub(super) pinned_links: AtomicUsize,
    limits: RwLock<Limits>,
    /// One of the limits again, since every request that is sent reads it.
    queued_requests: AtomicUsize,
    keeps_reserves: AtomicBool,
}

impl Commons {
    pub fn new(settings: &Settings) -> Arc<Self> {
        let commons = Self {
            peers: Peers::default(),
            slots: SlotMap::default(),
            budget: Budget::new(settings.l1.size),
            lacks: Lacks::default(),
            tracked_keys: settings.l1.tracked_keys,
            pinned_links: 0.into(),
            limits: RwLock::default(),
            queued_requests: 0.into(),
            keeps_reserves: false.into(),
        };
        commons.apply(settings);
        Arc::new(commons)
    }

    /// Takes on those settings that can change while the sidecar runs.
    pub fn apply(&self, settings: &Settings) {
        let mut cache_rules = settings.rules.iter().filter_map(|rule| rule.cache.as_ref());
        self.keeps_reserves.store(cache_rules.any(|rule| rule.stale_if_error.is_some()), Relaxed);
        self.queued_requests.store(settings.limits.queued_requests, Relaxed);
        self.limits.write().clone_from(&settings.limits);
    }

    pub(super) fn limits(&self) -> Limits {
        self.limits.read().clone()
    }

    /// How long a link may be silent.
    pub fn timeout(&self) -> Duration {
        self.limits.read().timeout
    }

    #[inline]
    pub(super) fn queued_requests(&self) -> usize {
        self.queued_requests.load(Relaxed)
    }

    /// Whether some rule wants what L1 held before an outage.
    pub(super) fn keeps_reserves(&self) -> bool {
        self.keeps_reserves.load(Relaxed)
    }
}
