//! A rule with `cache = true`, as leases use it.

use std::{
    sync::{Arc, atomic::AtomicU32},
    time::Duration,
};

use bytes::Bytes;
use metrics::Counter;

use super::origin::{LEASE_MARGIN, OriginRule};
use crate::{
    config::{CacheSettings, Rule, Settings},
    control::Router,
    events::Combinations,
    origin::SetupError,
    telemetry,
};

/// A miss counts as a possible late filler for at least this long.
const MIN_MEMORY: Duration = Duration::from_secs(10);

pub struct CacheRule {
    pub settings: CacheSettings,
    /// Among all the rules.
    pub(super) position: usize,
    /// What all its keys start with.
    pub(super) prefix: Bytes,
    pub(super) origin: Option<OriginRule>,
    /// Set if events invalidate its keys.
    combinations: Option<Arc<Combinations>>,
    /// How many reads in a row have missed L1 and found their value in Redis.
    pub(super) found_in_a_row: AtomicU32,
    pub(super) metrics: RuleMetrics,
}

pub(super) struct RuleMetrics {
    pub leases_won: Counter,
    pub waits: Counter,
    pub wait_timeouts: Counter,
    pub lapses: Counter,
    pub fallbacks: Counter,
    pub fills: Counter,
    pub voided_fills: Counter,
    pub shed_fills: Counter,
    pub early_refreshes: Counter,
    pub stale_served: Counter,
}

impl CacheRule {
    /// `None` for a rule whose keys are not cache keys.
    pub(super) fn new(
        position: usize,
        rule: &Rule,
        all: &Settings,
        router: &Router,
    ) -> Result<Option<Arc<Self>>, SetupError> {
        let Some(mut settings) = rule.cache.clone() else { return Ok(None) };
        if let Some(origin) = &rule.origin {
            // No longer, or a holder that dies would outlast those who wait for it.
            settings.lease = origin.timeout + LEASE_MARGIN;
        }
        Ok(Some(Arc::new(Self {
            settings,
            position,
            prefix: Bytes::copy_from_slice(rule.keys.prefix()),
            origin: rule.origin.as_ref().map(|origin| OriginRule::new(rule, origin)).transpose()?,
            combinations: Combinations::for_rule(&rule.name, &all.events, router),
            found_in_a_row: 0.into(),
            metrics: RuleMetrics::new(&rule.name),
        })))
    }

    /// How long after a miss its fill may still come.
    pub(super) fn memory(&self) -> Duration {
        MIN_MEMORY.max(self.settings.lease * 2)
    }

    /// A key with less than this left to live is due for a refill.
    pub(super) fn lead(&self, key: &[u8]) -> Duration {
        // The slack is for the time between L1's reading of the TTL and the claim.
        let for_clients = || self.settings.longest_lead() + Duration::from_millis(50);
        self.origin.as_ref().map_or_else(for_clients, |origin| origin.lead(key))
    }

    /// Makes the key known to events before it is computed. If they could not delete it, it must
    /// not be cached, and this gives `false`.
    pub(super) async fn register(&self, key: &[u8]) -> bool {
        let not_found = self.origin.as_ref().map_or(Duration::ZERO, |it| it.settings.not_found_ttl);
        match &self.combinations {
            Some(combinations) => combinations.register(key, self.memory() + not_found).await,
            None => true,
        }
    }

    pub(super) fn has_events(&self) -> bool {
        self.combinations.is_some()
    }

    /// Keeps the key known to events for as long as its value may live.
    pub(super) fn note_stored(&self, key: &[u8]) {
        self.combinations.iter().for_each(|combinations| combinations.note_stored(key));
    }
}

impl RuleMetrics {
    fn new(rule: &str) -> Self {
        let counter = |metric, help| telemetry::counter(metric, help, &[("rule", rule.to_owned())]);
        Self {
            leases_won: counter("leases_won", "Leases won, by a client or for an origin."),
            waits: counter("lease_waits", "Reads that waited for another's fill."),
            wait_timeouts: counter("lease_wait_timeouts", "Waits that reached their cap."),
            lapses: counter("lease_lapses", "Leases that ended with no fill."),
            fallbacks: counter("lease_fallbacks", "Leases that held for this sidecar only."),
            fills: counter("fills", "Fills that were kept."),
            voided_fills: counter("voided_fills", "Fills not kept, for a delete or an overwrite."),
            shed_fills: counter("shed_fills", "Fills not kept, to spare Redis's memory."),
            early_refreshes: counter("early_refreshes", "Misses given before a hot key expired."),
            stale_served: counter("stale_served", "Old values served in a refill or an outage."),
        }
    }
}
