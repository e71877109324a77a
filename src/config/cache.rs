//! What a rule says about keys that can be recomputed.

use std::time::Duration;

use super::{ConfigError, section::Section, values};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CacheSettings {
    /// How long one client has to recompute a value before another may.
    pub lease: Duration,
    /// How long the others wait for it before they get a miss too.
    pub wait: Duration,
    /// Wait even if other commands follow on the connection, or it holds a lease itself.
    pub keep_waiting: bool,
    /// Give one client a miss shortly before a hot key expires.
    pub early_refresh: bool,
    /// How long after its expiry a value is served while someone refills it.
    pub stale: Option<Duration>,
    /// How long into an outage of Redis what L1 held is still served.
    pub stale_if_error: Option<Duration>,
    /// Take the lock around every read from Redis.
    pub lock_reads: bool,
}

impl Default for CacheSettings {
    fn default() -> Self {
        Self {
            lease: Duration::from_secs(5),
            wait: Duration::from_millis(500),
            keep_waiting: false,
            early_refresh: true,
            stale: None,
            stale_if_error: None,
            lock_reads: false,
        }
    }
}

impl CacheSettings {
    /// The earliest, before a key expires, that it is refreshed.
    pub fn longest_lead(&self) -> Duration {
        if self.early_refresh { self.lease / 2 } else { Duration::ZERO }
    }

    /// `None` unless the rule has `cache = true`.
    pub(super) fn read(section: &mut Section) -> Result<Option<Self>, ConfigError> {
        let is_cache = section.get("cache", values::switch)?.unwrap_or(false);
        let mut settings = Self::default();
        section.set(&mut settings.lease, "lease", values::duration)?;
        section.set(&mut settings.wait, "wait", values::duration)?;
        section.set(&mut settings.keep_waiting, "keep_waiting", values::switch)?;
        section.set(&mut settings.early_refresh, "early_refresh", values::switch)?;
        settings.stale = section.get("stale", values::duration)?;
        settings.stale_if_error = section.get("stale_if_error", values::duration)?;
        section.set(&mut settings.lock_reads, "lock_reads", values::switch)?;
        if !is_cache && settings != Self::default() {
            return Err(
                section.error("cache", "must be true, since the rule has settings for cache keys")
            );
        }
        Ok(is_cache.then_some(settings))
    }
}
