//! Leases: one client in the fleet recomputes a missing cache key, and a late fill is not kept.
//!
//! A read that may miss [claims](claim) its key: that tries for the RedLock, and makes sure that a
//! *marker* stands beside the key in Redis. The marker's value, its *generation*, lasts until a
//! delete or an overwrite removes it. The [`ledger`] remembers each miss given, so that the write
//! that follows is known for a fill. That goes out in one transaction with a check of the marker.
//!
//! [`reading`] decides who gets the miss and who waits; [`writing`] plans what a write becomes.

mod absent;
mod claim;
mod holder;
mod ledger;
mod names;
mod reading;
mod reread;
mod rewrite;
mod scripts;
mod shedding;
mod table;
mod writing;

use std::{
    sync::{Arc, atomic::AtomicU32},
    time::Duration,
};

pub use absent::{Absent, Unanswered};
use bytes::Bytes;
use claim::Claim;
pub use holder::Holder;
use metrics::Counter;
pub use reading::Reading;
pub use rewrite::Rewrite;
pub use scripts::companions;
use table::Table;
pub use writing::{Plan, Writes};

use super::Loader;
use crate::{
    admission::Admission,
    clock::Time,
    config::{CacheSettings, Rule, Settings},
    control::{Pool, RedLock},
    telemetry::{self, Throttle},
    upstream::Link,
};

/// A miss counts as a possible late filler for at least this long.
const MIN_MEMORY: Duration = Duration::from_secs(10);
const SWEEP_EVERY: Duration = Duration::from_secs(1);

pub struct Leases {
    pub admission: Arc<Admission>,
    loader: Arc<Loader>,
    upstream: Arc<Pool>,
    redlock: RedLock,
    /// Whether the one lock node is the upstream itself.
    locks_upstream: bool,
    /// By the rule's position.
    rules: Vec<Option<Arc<CacheRule>>>,
    table: Arc<Table>,
    overflow: shedding::Overflow,
    exists_told: reading::ExistsTold,
    fallback_log: Throttle,
}

pub struct CacheRule {
    pub settings: CacheSettings,
    /// How many reads in a row have missed L1 and found their value in Redis.
    found_in_a_row: AtomicU32,
    metrics: RuleMetrics,
}

struct RuleMetrics {
    leases_won: Counter,
    waits: Counter,
    wait_timeouts: Counter,
    lapses: Counter,
    fallbacks: Counter,
    fills: Counter,
    voided_fills: Counter,
    shed_fills: Counter,
    early_refreshes: Counter,
    stale_served: Counter,
}

impl CacheRule {
    fn new(name: &str, settings: &CacheSettings) -> Self {
        let counter = |metric, help| telemetry::counter(metric, help, &[("rule", name.to_owned())]);
        let metrics = RuleMetrics {
            leases_won: counter("leases_won", "Misses given with the lease."),
            waits: counter("lease_waits", "Reads that waited for another client's fill."),
            wait_timeouts: counter(
                "lease_wait_timeouts",
                "Waits that reached their cap and gave a miss.",
            ),
            lapses: counter("lease_lapses", "Leases that ended with no fill."),
            fallbacks: counter(
                "lease_fallbacks",
                "Leases that held for this sidecar only, for want of the lock.",
            ),
            fills: counter("fills", "Fills that were kept."),
            voided_fills: counter(
                "voided_fills",
                "Fills not kept, since a delete or overwrite may have come first.",
            ),
            shed_fills: counter("shed_fills", "Fills not kept, to spare Redis's memory."),
            early_refreshes: counter("early_refreshes", "Misses given before a hot key expired."),
            stale_served: counter(
                "stale_served",
                "Old values served during a refill or an outage.",
            ),
        };
        Self { settings: settings.clone(), found_in_a_row: 0.into(), metrics }
    }

    /// How long after a miss its fill may still come.
    fn memory(&self) -> Duration {
        MIN_MEMORY.max(self.settings.lease * 2)
    }
}

impl Leases {
    /// `None` if no key is a cache key.
    pub fn new(
        settings: &Settings,
        loader: Arc<Loader>,
        upstream: Arc<Pool>,
    ) -> Result<Option<Arc<Self>>, redis::RedisError> {
        let cache_rule =
            |rule: &Rule| Some(Arc::new(CacheRule::new(&rule.name, rule.cache.as_ref()?)));
        let rules: Vec<_> = settings.rules.iter().map(cache_rule).collect();
        if rules.iter().all(Option::is_none) {
            return Ok(None);
        }
        let locks_upstream = settings.redlock.iter().all(|node| *node == settings.upstream);
        let nodes = match locks_upstream {
            true => vec![Arc::clone(&upstream)],
            false => settings.redlock.iter().map(Pool::new).collect::<Result<_, _>>()?,
        };
        let (table, exists_told, fallback_log) = Default::default();
        let redlock = RedLock::new(nodes);
        Ok(Some(Arc::new(Self {
            admission: Arc::clone(&loader.admission),
            overflow: shedding::Overflow::default(),
            loader,
            upstream,
            redlock,
            locks_upstream,
            rules,
            table,
            exists_told,
            fallback_log,
        })))
    }

    #[inline]
    pub fn rule_for(&self, key: &[u8]) -> Option<&Arc<CacheRule>> {
        self.rules[self.loader.rules.find(key)?.0].as_ref()
    }

    /// Whether the link's user may handle markers, once that has been tried.
    pub async fn learn_rights(&self, link: &Link) -> bool {
        if let Some(known) = link.may_mark() {
            return known;
        }
        let (commands, count) = scripts::trial();
        let Ok(replies) = link.ask(&commands, count).await else { return false };
        let refusal = scripts::refusal_in_trial(&replies);
        if let Some(cause) = &refusal
            && link.marks_log.allows_once()
        {
            tracing::warn!(
                user = %link.user_name(),
                %cause,
                "a delete through another sidecar cannot void this user's fills, since it may not run scripts on nearside:*"
            );
        }
        link.set_may_mark(refusal.is_none());
        refusal.is_none()
    }

    /// Voids these keys' leases everywhere, for a write that cannot do so on its own link.
    pub async fn void(&self, db: u32, keys: &[Bytes]) {
        // Without the markers there is nothing to void: each sidecar then stands alone.
        let _ = self.upstream.run::<()>(&scripts::void(db, keys)).await;
    }

    pub fn can_void(&self) -> bool {
        !self.upstream.is_down()
    }

    /// Runs for as long as the sidecar does.
    pub async fn tidy(&self) {
        loop {
            tokio::time::sleep(SWEEP_EVERY).await;
            for shard in 0..Table::SHARDS {
                self.table.sweep(shard, Time::now());
                tokio::task::yield_now().await;
            }
        }
    }
}
