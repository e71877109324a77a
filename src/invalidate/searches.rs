//! Finds the keys whose search could include a position: in the census, or where that may lack some,
//! by naming every cell of every combination in use.

use std::sync::Arc;

use bytes::Bytes;

use super::{Eraser, KEYS_AT_ONCE, census::Census};
use crate::{
    clock::Time,
    config::{EventsSettings, Settings},
    control::{ControlError, Router},
    events::{Coverage, Slots},
    geo::Position,
    topology::Topology,
};

pub(super) struct SearchKeys {
    census: Census,
    coverage: Coverage,
    slots: Slots,
    max_combinations: usize,
}

/// Keys that are out of the census. Whichever are left when it is dropped go back.
struct Taken<'a> {
    census: &'a Census,
    keys: Vec<Bytes>,
}

impl Drop for Taken<'_> {
    fn drop(&mut self) {
        self.census.put_back(&self.keys);
    }
}

impl SearchKeys {
    pub fn new(
        settings: &Settings,
        events: &EventsSettings,
        topology: &Arc<Topology>,
    ) -> Option<Self> {
        let searches = events.searches.as_ref()?;
        Some(Self {
            census: Census::new(settings, events, topology)?,
            coverage: Coverage::new(searches),
            slots: Slots::new(searches, &Router::Upstream(Arc::clone(topology))),
            max_combinations: searches.max_combinations,
        })
    }

    /// Deletes all that it can, whatever fails.
    pub async fn delete(
        &self,
        positions: &[Position],
        eraser: &Eraser,
    ) -> Result<(), ControlError> {
        let (census, standing) = (&self.census, self.census.catch_up().await);
        let mut outcome = standing.gap.map_or(Ok(()), Err);
        let mut taken = Taken { census, keys: Vec::new() };
        // Redis knows nothing of a miss that got no marker.
        let has_unmarked = eraser.leases.as_ref().is_some_and(|it| it.has_unmarked(Time::now()));
        let is_partial = standing.is_partial || has_unmarked;
        if is_partial || census.keys().has_too_many_combinations() {
            let (in_use, read) = self.slots.in_use().await;
            taken.keys = census.keys().take_surplus(&in_use);
            if is_partial {
                outcome =
                    read.and(self.delete_every_cell(in_use, positions, eraser).await).and(outcome);
            }
        }
        taken.keys.extend(census.keys().take(positions));
        eraser.erase(&mut taken.keys).await.and(outcome)
    }

    async fn delete_every_cell(
        &self,
        mut combinations: Vec<Bytes>,
        positions: &[Position],
        eraser: &Eraser,
    ) -> Result<(), ControlError> {
        let most = combinations.len() + self.max_combinations;
        combinations.extend(self.census.keys().combinations().take(most).cloned());
        combinations.sort_unstable();
        combinations.dedup();
        let mut outcome = Ok(());
        for combination in &combinations {
            let keys = self.coverage.keys(combination, positions);
            let mut keys = keys.filter(|key| self.census.may_delete(key)).peekable();
            while keys.peek().is_some() {
                let mut some = keys.by_ref().take(KEYS_AT_ONCE).collect();
                outcome = outcome.and(eraser.erase(&mut some).await);
            }
        }
        outcome
    }
}
