//! Tries for a key's lease: first among this sidecar's clients, then across the fleet.

use std::{
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use bytes::Bytes;
use parking_lot::Mutex;

use super::{
    Leases,
    ledger::ConnectionId,
    names::Companion,
    scripts::{self, ClaimReply, ClaimTerms},
    table::{Handle, Refill},
};
use crate::{
    clock::Time,
    control::{Call, ControlError, Election, Lock, Router, new_token},
    fill::load::MISSING,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// To fill the key if it is missing.
    Fill,
    /// Also if it is about to expire.
    Refresh,
    /// To read it, missing or not.
    Read,
}

pub enum Claim {
    /// The key needs no fill.
    Present,
    /// Its origin has lately said that there is no such key.
    NotFound,
    Won(Grant),
    Lost {
        until: Time,
    },
}

/// A lease that no client has been told of yet. Dropped so, it is released.
pub struct Grant {
    leases: Arc<Leases>,
    refill: Option<Handle>,
    holder: ConnectionId,
    /// The live value's digest, if the key is only about to expire.
    pub(super) refreshes: Option<String>,
}

impl Grant {
    /// The holder has its miss, and the lease now ends with a fill, a disconnect or time.
    pub(super) fn hand_over(mut self) -> Option<String> {
        self.refill = None;
        self.refreshes.take()
    }
}

impl Drop for Grant {
    fn drop(&mut self) {
        if let Some(refill) = &self.refill {
            refill.release(self.holder, &self.leases.upstream);
        }
    }
}

/// An attempt that did not win, for claims that were already waiting when it began.
pub struct Attempt {
    number: u64,
    purpose: Purpose,
    lost_until: Option<Time>,
}

enum Outcome {
    Present,
    NotFound,
    /// With no lock, the lease holds for this sidecar only.
    Won {
        lock: Option<Lock>,
        refreshes: Option<String>,
    },
    Lost {
        until: Time,
    },
}

impl Leases {
    pub(super) async fn claim(
        self: Arc<Self>,
        refill: Handle,
        holder: ConnectionId,
        purpose: Purpose,
    ) -> Claim {
        let asked_after = refill.attempts.load(SeqCst);
        let mut last = refill.attempt.lock().await;
        let (held_here, is_marked) = {
            let ledger = refill.ledger(Time::now());
            (ledger.holder(), ledger.generation().is_some())
        };
        if let Some((_, until)) = held_here {
            if !is_marked
                && !self.is_alone
                && purpose == Purpose::Fill
                && let Some(_room) = self.room_to_claim(&refill, purpose).await
            {
                // A miss given now needs a marker that a later delete can remove.
                let _ = self.mark(&refill, purpose).await;
            }
            return Claim::Lost { until };
        }
        if let Some(last) =
            last.as_ref().filter(|last| last.number > asked_after && last.purpose == purpose)
        {
            return last.lost_until.map_or(Claim::Present, |until| Claim::Lost { until });
        }
        let number = refill.attempts.fetch_add(1, SeqCst) + 1;
        let outcome = match self.room_to_claim(&refill, purpose).await {
            Some(_room) => self
                .attempt(&refill, purpose)
                .await
                .unwrap_or_else(|error| self.fall_back(&refill, purpose, &error)),
            None if purpose == Purpose::Refresh => Outcome::Present,
            None => Outcome::Won { lock: None, refreshes: None },
        };
        let now = Time::now();
        let mut ledger = refill.ledger(now);
        let (claim, lost_until) = match outcome {
            Outcome::Present => (Claim::Present, None),
            Outcome::NotFound => return Claim::NotFound,
            Outcome::Lost { until } => {
                ledger.held_elsewhere(until);
                (Claim::Lost { until }, Some(until))
            }
            Outcome::Won { lock, refreshes } => {
                let until =
                    lock.as_ref().map_or(now + refill.rule.settings.lease, |lock| lock.valid_until);
                ledger.grant(holder, until, lock);
                return Claim::Won(Grant {
                    leases: Arc::clone(&self),
                    refill: Some(refill.clone()),
                    holder,
                    refreshes,
                });
            }
        };
        *last = Some(Attempt { number, purpose, lost_until });
        claim
    }

    /// One filler for each sidecar. Nothing tells that a key is about to expire, so none is refreshed.
    fn fall_back(&self, refill: &Handle, purpose: Purpose, error: &ControlError) -> Outcome {
        let is_full =
            matches!(error, ControlError::Refused(cause) if cause.contains("'maxmemory'"));
        if is_full && self.locks_upstream {
            self.admission(&refill.key).note_oom(Time::now());
        }
        refill.ledger(Time::now()).forgo_marker(false);
        if self.fallback_log.allows(Time::now()) {
            tracing::warn!(%error, "no lock for the fleet, so one client of each sidecar recomputes a missing key");
        }
        if purpose == Purpose::Refresh {
            return Outcome::Present;
        }
        self.unmarked_until.set(Time::now() + refill.rule.memory());
        refill.rule.metrics.fallbacks.increment(1);
        Outcome::Won { lock: None, refreshes: None }
    }

    async fn attempt(&self, refill: &Handle, purpose: Purpose) -> Result<Outcome, ControlError> {
        if self.is_alone {
            return self.attempt_alone(refill, purpose).await;
        }
        let together = match self.locks_upstream {
            true => Some(self.elect_with_marker(refill, purpose).await),
            false => None,
        };
        let is_split = |election: &_| matches!(election, Election::Failed(why) if why.is_split());
        let (election, need) = match together.filter(|(election, _)| !is_split(election)) {
            Some(together) => together,
            None => {
                // Without the upstream's markers the lock still serves, but cannot tell a key that is due.
                let unknown = |error| {
                    self.unmarked_until.set(Time::now() + refill.rule.memory());
                    if purpose == Purpose::Refresh { Err(error) } else { Ok(Need::Fill) }
                };
                let need = self.mark(refill, purpose).await.or_else(unknown)?;
                if need == Need::None && purpose != Purpose::Read {
                    return Ok(Outcome::Present);
                }
                if need == Need::NotFound {
                    return Ok(Outcome::NotFound);
                }
                match self.redlock.acquire(&refill.lock_name(), refill.rule.settings.lease).await {
                    // The last holder may have filled it and let go in the meantime.
                    won @ Election::Won(_) => {
                        (won, self.mark(refill, purpose).await.or_else(unknown)?)
                    }
                    other => (other, need),
                }
            }
        };
        Ok(match (election, need) {
            (Election::Failed(error), _) => return Err(error),
            (_, Need::NotFound) => Outcome::NotFound,
            (_, Need::None) if purpose != Purpose::Read => Outcome::Present,
            (Election::Lost { until }, _) => Outcome::Lost { until },
            (Election::Won(lock), Need::Refresh(digest)) => {
                Outcome::Won { lock: Some(lock), refreshes: Some(digest) }
            }
            (Election::Won(lock), _) => Outcome::Won { lock: Some(lock), refreshes: None },
        })
    }

    /// One script looks at the key and votes, so the attempt takes one round trip.
    async fn elect_with_marker(&self, refill: &Handle, purpose: Purpose) -> (Election, Need) {
        let (need, lease) = (Arc::new(Mutex::new(Need::None)), refill.rule.settings.lease);
        let vote = |upstream: Router, token: String| {
            let (refill, need) = (refill.clone(), Arc::clone(&need));
            async move {
                let terms = ClaimTerms { lease, ..refill.terms(purpose) };
                let reply = upstream.ask(scripts::claim(refill.db, &refill.key, &token, &terms));
                let reply = reply.await?;
                *need.lock() = refill.take_note(&reply);
                Ok((reply.3, reply.4))
            }
        };
        let election = self.redlock.elect(&refill.lock_name(), lease, vote).await;
        let need = std::mem::replace(&mut *need.lock(), Need::None);
        (election.unwrap_or(Election::Lost { until: Time::now() }), need)
    }

    async fn attempt_alone(
        &self,
        refill: &Handle,
        purpose: Purpose,
    ) -> Result<Outcome, ControlError> {
        let left = self.time_left(refill).await?;
        let is_due = purpose == Purpose::Refresh
            && (0..refill.rule.lead(&refill.key).as_millis() as i64).contains(&left);
        Ok(match left == MISSING || is_due || purpose == Purpose::Read {
            true => Outcome::Won { lock: None, refreshes: is_due.then(String::new) },
            false => Outcome::Present,
        })
    }

    /// Makes sure of the marker, and leaves the lock alone.
    async fn mark(&self, refill: &Handle, purpose: Purpose) -> Result<Need, ControlError> {
        let (db, key, token, terms) = (refill.db, &refill.key, new_token(), refill.terms(purpose));
        let reply = match self.upstream.ask(scripts::claim(db, key, &token, &terms)).await {
            // Only a command on one key is sure to find it in a slot that is being moved.
            Err(error) if error.is_split() => {
                let terms = ClaimTerms { due_within: Duration::ZERO, ..terms };
                let left = self.time_left(refill).await?;
                self.upstream.ask(scripts::claim_marker(db, key, &token, &terms, left)).await?
            }
            reply => reply?,
        };
        Ok(refill.take_note(&reply))
    }

    async fn time_left(&self, refill: &Handle) -> Result<i64, ControlError> {
        self.upstream.ask_in(refill.db, Call::new("PTTL", &refill.key)).await
    }
}

#[derive(PartialEq, Eq)]
enum Need {
    None,
    NotFound,
    Fill,
    Refresh(String),
}

impl Refill {
    fn lock_name(&self) -> Bytes {
        Companion::Lock { db: self.db }.of(&self.key)
    }

    /// For a claim that leaves the lock alone.
    fn terms(&self, purpose: Purpose) -> ClaimTerms {
        let is_early = purpose == Purpose::Refresh;
        ClaimTerms {
            lease: Duration::ZERO,
            memory: self.rule.memory(),
            due_within: if is_early { self.rule.lead(&self.key) } else { Duration::ZERO },
            locks_always: purpose == Purpose::Read,
        }
    }

    fn take_note(&self, (missing, generation, digest, ..): &ClaimReply) -> Need {
        if generation == scripts::NOT_FOUND {
            return Need::NotFound;
        }
        if !generation.is_empty() {
            self.ledger(Time::now()).saw_generation(generation.clone());
        }
        match (missing, generation.is_empty()) {
            (true, _) => Need::Fill,
            (false, false) => Need::Refresh(digest.clone()),
            (false, true) => Need::None,
        }
    }
}
