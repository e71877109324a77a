//! Cache keys that the sidecar recomputes itself, from the rule's HTTP origin.
//!
//! It takes the same lease that a client would, so the fleet makes one call, and a delete voids
//! the result in the same way. [`load`] does that for a reader, and [`refresh`] ahead of time.

mod load;
mod popularity;
mod refresh;
mod rights;

use std::time::Duration;

use bytes::Bytes;
pub use load::{Flight, Found};
use metrics::Counter;
use parking_lot::Mutex;
use popularity::Popularity;

use crate::{
    breaker::{Breaker, State},
    clock::Time,
    config::{OriginSettings, Rule},
    origin::{Failure, Loaded, Origin, SetupError},
    telemetry::{self, Throttle},
};

const FAILURES_TO_OPEN: u32 = 5;
const PROBE_EVERY: Duration = Duration::from_secs(1);
/// What a call's lease allows for, beyond the call itself.
pub const LEASE_MARGIN: Duration = Duration::from_secs(1);

pub struct OriginRule {
    name: String,
    pub settings: OriginSettings,
    client: Origin,
    health: Mutex<Health>,
    popularity: Popularity,
    failure_log: Throttle,
    calls: Counter,
    failures: Counter,
    refreshes: Counter,
    breaker_opens: Counter,
}

#[derive(Default)]
struct Health {
    breaker: Breaker,
    failures_in_a_row: u32,
    next_probe: Time,
}

impl OriginRule {
    pub fn new(rule: &Rule, settings: &OriginSettings) -> Result<Self, SetupError> {
        let counter =
            |metric, help| telemetry::counter(metric, help, &[("rule", rule.name.clone())]);
        Ok(Self {
            name: rule.name.clone(),
            settings: settings.clone(),
            client: Origin::new(settings)?,
            health: Mutex::default(),
            popularity: Popularity::new(settings.refresh_top),
            failure_log: Throttle::default(),
            calls: counter("origin_calls", "Calls to the origin."),
            failures: counter("origin_failures", "Calls that gave neither a value nor a 404."),
            refreshes: counter("origin_refreshes", "Calls made ahead of any miss."),
            breaker_opens: counter(
                "origin_breaker_opens",
                "Times that the origin's breaker has opened.",
            ),
        })
    }

    /// How long before it expires a popular key is loaded again.
    pub fn lead(&self, key: &[u8]) -> Duration {
        (self.settings.ttl_of(key) / 3).min(self.settings.timeout * 2 + Duration::from_secs(5))
    }

    /// `None` if the origin failed, or its breaker is open.
    async fn call(&self, key: &[u8]) -> Option<Option<Bytes>> {
        if !self.admits(Time::now()) {
            return None;
        }
        let loaded = self.client.load(key).await;
        // A call that never got its turn says nothing about the origin.
        if loaded != Loaded::Failed(Failure::Busy) {
            self.calls.increment(1);
            self.note(
                matches!(&loaded, Loaded::Failed(failure) if failure.is_outage()),
                Time::now(),
            );
        }
        match loaded {
            Loaded::Value(value) => Some(Some(value)),
            Loaded::NotFound => Some(None),
            Loaded::Failed(error) => {
                self.failures.increment(1);
                if self.failure_log.allows(Time::now()) {
                    tracing::warn!(rule = %self.name, %error, "the origin failed, so the read is a miss");
                }
                None
            }
        }
    }

    /// An origin has no call that costs nothing, so while the breaker is open real ones probe it.
    fn admits(&self, now: Time) -> bool {
        let mut health = self.health.lock();
        let probes = health.breaker.state() == State::Open && now >= health.next_probe;
        if probes {
            health.next_probe = now + PROBE_EVERY;
        }
        probes || health.breaker.admit(now)
    }

    fn note(&self, is_outage: bool, now: Time) {
        let mut health = self.health.lock();
        health.failures_in_a_row =
            if is_outage { health.failures_in_a_row.saturating_add(1) } else { 0 };
        if health.failures_in_a_row >= FAILURES_TO_OPEN && health.breaker.open() {
            health.next_probe = now + PROBE_EVERY;
            self.breaker_opens.increment(1);
        } else if !is_outage && health.breaker.state() == State::Open {
            health.breaker.probe_succeeded();
            health.breaker.start_ramp(now);
        }
    }
}
