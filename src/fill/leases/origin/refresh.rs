//! Loads keys that nobody is waiting for: the warm list, and popular keys about to expire.
//!
//! Every sidecar looks at its own most read keys, and the lease lets one of them make the call.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use tokio::{task::JoinSet, time::sleep};

use super::{Found, OriginRule, load::SIDECAR};
use crate::{
    clock::Time,
    fill::leases::{CacheRule, Claim, Leases, claim::Purpose},
    resp::RequestScanner,
    topology::Shard,
};

const ROUND: Duration = Duration::from_millis(100);
const WARM_AGAIN_AFTER: Duration = Duration::from_secs(2);
/// A key is looked at this many times in the stretch before it expires.
const LOOKS_IN_LEAD: u32 = 3;

impl Leases {
    /// Counts reads of a key, if its rule has an origin.
    #[inline]
    pub fn note_reads(&self, db: u32, key: &[u8], reads: u64) {
        if self.has_origins
            && let Some(origin) = self.rule_for(key).and_then(|rule| rule.origin.as_ref())
        {
            origin.popularity.note(db, key, reads);
        }
    }

    /// Counts a run of hits, all for the key of its first request. That is a fair sample.
    #[inline]
    pub fn note_hits(&self, db: u32, requests: &[u8], hits: u64) {
        if self.has_origins {
            RequestScanner::with_first(requests, |request| {
                self.note_reads(db, request.arg(1), hits)
            });
        }
    }

    /// Runs for as long as the sidecar does.
    pub(in crate::fill::leases) async fn keep_fresh(self: &Arc<Self>) {
        let origins: Vec<_> = self
            .rules
            .iter()
            .flatten()
            .filter_map(|rule| Some((rule, rule.origin.as_ref()?)))
            .collect();
        let warm = |(_, origin): &(_, &OriginRule)| {
            origin.settings.warm.iter().map(|key| (0, Bytes::from(key.clone()))).collect()
        };
        let mut cold: Vec<Vec<_>> = origins.iter().map(warm).collect();
        let mut loads: Vec<_> = origins.iter().map(|_| JoinSet::<Vec<_>>::new()).collect();
        while !origins.is_empty() {
            sleep(ROUND).await;
            let mut shards = self.topology.shards();
            shards.retain(|shard| shard.node.health().is_closed());
            for link in self.topology.commons.peers.links() {
                if shards.iter().any(|shard| shard.node.id() == link.node_id()) {
                    origins.iter().for_each(|(rule, _)| rule.learn_reading_rights(&link));
                }
            }
            shards.retain(|shard| !shard.control.is_down());
            if shards.is_empty() {
                continue;
            }
            for (((rule, origin), cold), loads) in origins.iter().zip(&mut cold).zip(&mut loads) {
                while let Some(failed) = loads.try_join_next() {
                    cold.extend(failed.unwrap_or_default());
                }
                let now = Time::now();
                let mut due =
                    origin.popularity.take_due(now, |key| origin.lead(key) / LOOKS_IN_LEAD);
                // Half of the origin's calls stay free for readers.
                let room = origin.settings.concurrency.div_ceil(2).saturating_sub(loads.len());
                let warming = take_allowed(cold, room, &shards, now);
                let room = room - warming.len();
                for key in warming {
                    loads.spawn(Arc::clone(self).load_ahead(
                        Arc::clone(rule),
                        vec![key],
                        Purpose::Fill,
                    ));
                }
                let due = take_allowed(&mut due, usize::MAX, &shards, now);
                for keys in due.chunks(due.len().div_ceil(room.max(1)).max(1)) {
                    loads.spawn(Arc::clone(self).load_ahead(
                        Arc::clone(rule),
                        keys.to_vec(),
                        Purpose::Refresh,
                    ));
                }
            }
        }
    }

    /// Gives back, after a pause, the warm keys that the origin failed to give.
    async fn load_ahead(
        self: Arc<Self>,
        rule: Arc<CacheRule>,
        keys: Vec<(u32, Bytes)>,
        purpose: Purpose,
    ) -> Vec<(u32, Bytes)> {
        let mut failed = Vec::new();
        let Some(origin) = &rule.origin else { return failed };
        for (db, key) in keys.into_iter().filter(|(_, key)| origin.client.accepts(key)) {
            let Some(refill) = self.table.enter(db, &key, &rule) else { continue };
            // A popular key that is gone was deleted or shed, and is left to its next reader.
            if let Claim::Won(grant) =
                Arc::clone(&self).claim(refill.clone(), SIDECAR, purpose).await
                && (purpose == Purpose::Fill || grant.refreshes.is_some())
            {
                origin.refreshes.increment(1);
                let (found, _) = self.call_and_store(origin, &refill, grant, None).await;
                failed.extend(
                    (found == Found::Nothing && purpose == Purpose::Fill).then_some((db, key)),
                );
            }
        }
        if !failed.is_empty() {
            sleep(WARM_AGAIN_AFTER).await;
        }
        failed
    }
}

/// Takes out up to `most` keys: of those on each of `shards`, as many as it can bear.
fn take_allowed(
    keys: &mut Vec<(u32, Bytes)>,
    most: usize,
    shards: &[Arc<Shard>],
    now: Time,
) -> Vec<(u32, Bytes)> {
    let mut taken = Vec::new();
    for Shard { node, .. } in shards.iter().map(Arc::as_ref) {
        let usual = keys.iter().filter(|(_, key)| node.may_own(key)).take(most - taken.len());
        let allowed = node.admission().background_allowance(usual.count(), now);
        taken.extend(keys.extract_if(.., |(_, key)| node.may_own(key)).take(allowed));
    }
    taken
}
