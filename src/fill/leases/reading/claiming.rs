//! When a read tries for its keys' leases.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use tokio::{task::JoinHandle, time::timeout_at};

use super::Reading;
use crate::{
    cache::KeyHash,
    clock::Time,
    command::Probe,
    fill::leases::claim::{Claim, Purpose},
};

/// After so many reads in a row have found their value in Redis, the lock is tried only once a
/// read has really missed. That costs such a miss a round trip, and spares Redis a script for each read.
const EAGER_UNTIL: u32 = 256;
/// However short a rule's wait, the lock gets this long to answer.
const MIN_CLAIM_TIME: Duration = Duration::from_millis(500);

impl Reading {
    /// Starts the claims that are likely to be needed, so that they share the read's round trip.
    pub fn claim_with_the_read(&mut self, now: Time) {
        for index in 0..self.keys.len() {
            let key = &mut self.keys[index];
            let may_miss_early = match self.probe {
                Probe::Field => false,
                Probe::Existence => true,
                _ => now >= self.holder.leases.exists_told.until(&key.name).get(),
            };
            key.is_due =
                may_miss_early && self.user.link().l1.take_due(KeyHash::of(&key.name), now);
            // Redis has yet to judge the read, and one that it refuses must take no lock or marker.
            let is_eager = key.rule.found_in_a_row.load(Relaxed) < EAGER_UNTIL
                && key.rule.is_writable_by(self.user.link());
            if key.is_due || is_eager {
                let purpose = if key.is_due { Purpose::Refresh } else { Purpose::Fill };
                self.keys[index].early = self.start_claim(index, purpose);
            }
        }
    }

    pub(super) fn start_claim(
        &mut self,
        index: usize,
        purpose: Purpose,
    ) -> Option<JoinHandle<Claim>> {
        let (leases, key) = (Arc::clone(&self.holder.leases), &mut self.keys[index]);
        let refill = key
            .refill
            .take()
            .or_else(|| leases.table.enter(self.read.db(), &key.name, &key.rule))?;
        let (refill, holder, link) =
            (key.refill.insert(refill).clone(), self.holder.id, Arc::clone(self.user.link()));
        // A task, so that it runs before the read's turn comes. A lease that nobody collects is released.
        Some(tokio::spawn(async move {
            let claim = Arc::clone(&leases).claim(refill.clone(), holder, purpose);
            let (claim, _) = tokio::join!(claim, leases.learn_rights(&link));
            refill.is_cacheable.fetch_or(!refill.rule.has_events(), Relaxed);
            claim
        }))
    }

    /// Makes the key known to events, now that Redis has let this user read it.
    fn with_registration(&self, index: usize, claiming: JoinHandle<Claim>) -> JoinHandle<Claim> {
        let refill = self.keys[index].refill.as_ref().filter(|refill| refill.rule.has_events());
        let Some(refill) = refill.cloned() else { return claiming };
        tokio::spawn(async move {
            let (claim, is_registered) = tokio::join!(claiming, refill.rule.register(&refill.key));
            refill.is_cacheable.store(is_registered, Relaxed);
            claim.unwrap_or(Claim::Lost { until: Time::NEVER })
        })
    }

    pub(super) async fn claim_all(&mut self, missing: &[bool]) -> Vec<(usize, Claim)> {
        let mut claiming = Vec::new();
        for (index, &missing) in missing.iter().enumerate() {
            let is_due = std::mem::take(&mut self.keys[index].is_due);
            let early = self.keys[index].early.take().filter(|_| missing || is_due);
            let claim =
                early.or_else(|| missing.then(|| self.start_claim(index, Purpose::Fill))?);
            claiming.extend(claim.map(|claim| (index, self.with_registration(index, claim))));
        }
        let mut claims = Vec::with_capacity(claiming.len());
        for (index, claim) in claiming {
            claims.push((index, self.claim_in_time(claim).await));
        }
        claims
    }

    pub(super) async fn claim_in_time(&self, claiming: JoinHandle<Claim>) -> Claim {
        let wait = self.keys[0].rule.settings.wait;
        let claim = timeout_at(self.deadline + MIN_CLAIM_TIME.saturating_sub(wait), claiming).await;
        claim.ok().and_then(Result::ok).unwrap_or(Claim::Lost { until: Time::NEVER })
    }
}
