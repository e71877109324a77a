//! Tries for a key's lease: first among this sidecar's clients, then across the fleet.

use std::{
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use parking_lot::Mutex;

use super::{
    Leases,
    ledger::ConnectionId,
    names::Companion,
    scripts::{self, ClaimReply, ClaimTerms},
    table::Handle,
};
use crate::{
    clock::Time,
    control::{ControlError, Election, Lock, Pool, new_token},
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
            self.admission.note_oom(Time::now());
        }
        refill.ledger(Time::now()).forgo_marker(false);
        if self.fallback_log.allows(Time::now()) {
            tracing::warn!(%error, "no lock for the fleet, so one client of each sidecar recomputes a missing key");
        }
        if purpose == Purpose::Refresh {
            return Outcome::Present;
        }
        refill.rule.metrics.fallbacks.increment(1);
        Outcome::Won { lock: None, refreshes: None }
    }

    async fn attempt(&self, refill: &Handle, purpose: Purpose) -> Result<Outcome, ControlError> {
        if self.is_alone {
            return self.attempt_alone(refill, purpose).await;
        }
        let (name, lease) =
            (Companion::Lock { db: refill.db }.of(&refill.key), refill.rule.settings.lease);
        let (election, need) = if self.locks_upstream {
            // One script looks at the key and votes, so the attempt takes one round trip.
            let need = Arc::new(Mutex::new(Need::None));
            let vote = |upstream: Arc<Pool>, token: String| {
                let (refill, need) = (refill.clone(), Arc::clone(&need));
                async move {
                    let reply = run_claim(&upstream, &refill, &token, purpose, lease).await?;
                    *need.lock() = Need::of(&reply);
                    Ok((reply.3, reply.4))
                }
            };
            let election = self.redlock.elect(&name, lease, vote).await;
            (
                election.unwrap_or(Election::Lost { until: Time::now() }),
                std::mem::replace(&mut *need.lock(), Need::None),
            )
        } else {
            // Without the upstream's markers the lock still serves, but cannot tell a key that is due.
            let unknown =
                |error| if purpose == Purpose::Refresh { Err(error) } else { Ok(Need::Fill) };
            let need = self.mark(refill, purpose).await.or_else(unknown)?;
            if need == Need::None && purpose != Purpose::Read {
                return Ok(Outcome::Present);
            }
            if need == Need::NotFound {
                return Ok(Outcome::NotFound);
            }
            match self.redlock.acquire(&name, lease).await {
                // The last holder may have filled it and let go in the meantime.
                won @ Election::Won(_) => (won, self.mark(refill, purpose).await.or_else(unknown)?),
                other => (other, need),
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

    async fn attempt_alone(
        &self,
        refill: &Handle,
        purpose: Purpose,
    ) -> Result<Outcome, ControlError> {
        let mut commands = redis::pipe();
        commands
            .atomic()
            .cmd("SELECT")
            .arg(refill.db)
            .ignore()
            .pttl(&refill.key[..])
            .cmd("SELECT")
            .arg(0)
            .ignore();
        let (left,): (i64,) = self.upstream.pipeline(&commands).await?;
        let is_due = purpose == Purpose::Refresh
            && (0..refill.rule.lead(&refill.key).as_millis() as i64).contains(&left);
        Ok(match left == MISSING || is_due || purpose == Purpose::Read {
            true => Outcome::Won { lock: None, refreshes: is_due.then(String::new) },
            false => Outcome::Present,
        })
    }

    /// Makes sure of the marker, and leaves the lock alone.
    async fn mark(&self, refill: &Handle, purpose: Purpose) -> Result<Need, ControlError> {
        run_claim(&self.upstream, refill, &new_token(), purpose, Duration::ZERO)
            .await
            .map(|reply| Need::of(&reply))
    }
}

#[derive(PartialEq, Eq)]
enum Need {
    None,
    NotFound,
    Fill,
    Refresh(String),
}

impl Need {
    fn of((missing, generation, digest, ..): &ClaimReply) -> Self {
        match (missing, generation.is_empty()) {
            _ if generation == scripts::NOT_FOUND => Self::NotFound,
            (true, _) => Self::Fill,
            (false, false) => Self::Refresh(digest.clone()),
            (false, true) => Self::None,
        }
    }
}

async fn run_claim(
    upstream: &Pool,
    refill: &Handle,
    token: &str,
    purpose: Purpose,
    lease: Duration,
) -> Result<ClaimReply, ControlError> {
    let rule = &refill.rule;
    let due_within =
        if purpose == Purpose::Refresh { rule.lead(&refill.key) } else { Duration::ZERO };
    let terms = ClaimTerms {
        lease,
        memory: rule.memory(),
        due_within,
        locks_always: purpose == Purpose::Read,
    };
    let reply: ClaimReply =
        upstream.run(&scripts::claim(refill.db, &refill.key, token, &terms)).await?;
    if !reply.1.is_empty() && reply.1 != scripts::NOT_FOUND {
        refill.ledger(Time::now()).saw_generation(reply.1.clone());
    }
    Ok(reply)
}
