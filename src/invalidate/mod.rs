//! Carries events' deletes to Redis, whose tracking then clears every L1.

mod census;
#[cfg(feature = "kafka")]
mod consumers;
mod places;
mod searches;

use std::sync::Arc;

use bytes::Bytes;
#[cfg(feature = "kafka")]
pub use consumers::Consumers;
use metrics::Counter;
use places::Places;
use searches::SearchKeys;

use crate::{
    config::{EventsSettings, Rules, Settings},
    control::{ControlError, Router},
    events::{self, Sink},
    fill::leases::{self, Leases},
    geo::Position,
    telemetry,
    topology::Topology,
};

/// Others get their turn on the control pool after so many keys.
const KEYS_AT_ONCE: usize = 4096;

pub struct RedisSink {
    eraser: Eraser,
    searches: Option<SearchKeys>,
    places: Places,
}

/// Deletes keys, and voids their leases.
struct Eraser {
    router: Router,
    leases: Option<Arc<Leases>>,
    rules: Rules,
    db: u32,
    deletes: Counter,
}

impl RedisSink {
    pub fn new(
        settings: &Settings,
        events: &EventsSettings,
        topology: &Arc<Topology>,
        leases: Option<Arc<Leases>>,
    ) -> Self {
        let router = Router::Upstream(Arc::clone(topology));
        let help = "Events' deletes that Redis confirmed, whether or not the key existed.";
        let deletes = telemetry::counter("events_deletes", help, &events::labels(events));
        Self {
            searches: SearchKeys::new(settings, events, topology),
            places: Places::new(events, &router),
            eraser: Eraser {
                router,
                leases,
                rules: settings.rules.clone(),
                db: events.db,
                deletes,
            },
        }
    }
}

impl Eraser {
    /// Leaves in `keys` those that Redis has not confirmed, and gives the last error.
    async fn erase(&self, keys: &mut Vec<Bytes>) -> Result<(), ControlError> {
        let (mut outcome, mut end) = (Ok(()), keys.len());
        while end > 0 {
            let start = end.saturating_sub(KEYS_AT_ONCE);
            self.leases.iter().for_each(|leases| leases.void_locally(self.db, &keys[start..end]));
            let names: Vec<_> = keys[start..end].iter().map(|key| self.names(key)).collect();
            let mut outcomes = self.router.unlink(self.db, &names).await.into_iter();
            let is_confirmed = |_: &mut Bytes| {
                let failure = outcomes.next().and_then(Result::err);
                failure.map(|error| outcome = Err(error)).is_none()
            };
            self.deletes.increment(keys.extract_if(start..end, is_confirmed).count() as u64);
            end = start;
        }
        outcome
    }

    /// A key goes together with its companions, so no fill can come between them.
    fn names(&self, key: &Bytes) -> Vec<Bytes> {
        let cache = self.rules.find(key).and_then(|(_, rule)| rule.cache.as_ref());
        let mut names = cache.map_or_else(Vec::new, |_| leases::companions(key));
        // The stale copy comes last. Where none is made, Redis is spared a third of the names.
        if cache.is_some_and(|cache| cache.stale.is_none()) {
            names.pop();
        }
        names.push(key.clone());
        names
    }
}

impl Sink for RedisSink {
    type Error = ControlError;

    async fn delete(
        &self,
        mut keys: Vec<Bytes>,
        positions: &[Position],
    ) -> Result<(), ControlError> {
        keys.retain(|key| !key.starts_with(leases::OWN_PREFIX));
        let named = self.eraser.erase(&mut keys).await;
        match self.searches.as_ref().filter(|_| !positions.is_empty()) {
            Some(searches) => named.and(searches.delete(positions, &self.eraser).await),
            None => named,
        }
    }

    async fn recall(&self, ids: &[&str]) -> Vec<Result<Option<Position>, ControlError>> {
        self.places.recall(ids).await
    }

    async fn remember(&self, places: &[(&str, Option<Position>)]) -> Result<(), ControlError> {
        self.places.remember(places).await
    }
}
