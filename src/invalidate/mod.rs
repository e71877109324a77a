//! Carries events' deletes to Redis, whose tracking then clears every L1.

#[cfg(feature = "kafka")]
mod consumers;
mod places;

use std::sync::Arc;

use bytes::Bytes;
#[cfg(feature = "kafka")]
pub use consumers::Consumers;
use places::Places;

use crate::{
    config::{EventsSettings, Rules},
    control::{ControlError, Pool},
    events::{Sink, Slots},
    fill::leases::{self, Leases},
    geo::Position,
};

/// Names in one command. Redis serves nobody else meanwhile, and this many take it under 1 ms.
const NAMES_PER_COMMAND: usize = 1024;

pub struct RedisSink {
    pool: Arc<Pool>,
    leases: Option<Arc<Leases>>,
    rules: Rules,
    db: u32,
    slots: Option<Slots>,
    places: Places,
}

impl RedisSink {
    pub fn new(
        events: &EventsSettings,
        rules: &Rules,
        pool: &Arc<Pool>,
        leases: Option<Arc<Leases>>,
    ) -> Self {
        Self {
            pool: Arc::clone(pool),
            leases,
            rules: rules.clone(),
            db: events.db,
            slots: events.searches.as_ref().map(|searches| Slots::new(searches, pool)),
            places: Places::new(events, pool),
        }
    }

    /// A key goes in one command with its companions, so no fill can come between them.
    fn unlink(&self, keys: &[Bytes], pipeline: &mut redis::Pipeline) {
        let mut names = NAMES_PER_COMMAND;
        for key in keys {
            if names >= NAMES_PER_COMMAND {
                pipeline.cmd("UNLINK");
                names = 0;
            }
            let cache = self.rules.find(key).and_then(|(_, rule)| rule.cache.as_ref());
            let mut companions = cache.map_or_else(Vec::new, |_| leases::companions(key));
            // The stale copy comes last. Where none is made, Redis is spared a third of the names.
            if cache.is_some_and(|cache| cache.stale.is_none()) {
                companions.pop();
            }
            for name in companions.iter().chain([key]) {
                pipeline.arg(&name[..]);
                names += 1;
            }
        }
    }

    /// The pool's connection is shared, and must be left in db 0.
    async fn in_db(&self, add: impl FnOnce(&mut redis::Pipeline)) -> Result<(), ControlError> {
        let mut pipeline = redis::pipe();
        add(pipeline.cmd("SELECT").arg(self.db));
        self.pool.pipeline(pipeline.cmd("SELECT").arg(0)).await
    }
}

impl Sink for RedisSink {
    type Error = ControlError;

    async fn delete(&self, keys: &[Bytes]) -> Result<(), ControlError> {
        if let Some(leases) = &self.leases {
            leases.void_locally(self.db, keys);
        }
        if self.db == 0 {
            let mut pipeline = redis::pipe();
            self.unlink(keys, &mut pipeline);
            return self.pool.pipeline(&pipeline).await;
        }
        // Behind a refused SELECT, the deletes would run in db 0.
        self.in_db(|_| {}).await?;
        self.in_db(|pipeline| self.unlink(keys, pipeline)).await
    }

    async fn combinations(&self) -> Result<Vec<Bytes>, ControlError> {
        let Some(slots) = &self.slots else { return Ok(Vec::new()) };
        let mut combinations: Vec<_> = slots.read().await?.into_iter().flatten().collect();
        // Two sidecars may have raced one into two slots.
        combinations.sort_unstable();
        combinations.dedup();
        Ok(combinations)
    }

    async fn recall(&self, ids: &[&str]) -> Result<Vec<Option<Position>>, ControlError> {
        self.places.recall(ids).await
    }

    async fn remember(&self, places: &[(&str, Option<Position>)]) -> Result<(), ControlError> {
        self.places.remember(places).await
    }
}
