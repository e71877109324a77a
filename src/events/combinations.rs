//! The combinations that the fleet has in use, which events must know to delete their keys.
//!
//! Each stands in one of `max_combinations` *slots*, keys in db 0 that expire once none of its
//! searches can be alive. `SET NX` on a slot keeps the cap with no script and no shared clock.
//! A miss holds its slot only while its fill may come; a stored value holds it for its whole life.
//! In a cluster they are spread over the shards, and those on a dead one are passed over.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Weak},
    time::Duration,
};

use bytes::Bytes;
use metrics::Counter;
use parking_lot::Mutex;
use redis::Value;

use super::Coverage;
use crate::{
    clock::Time,
    config::{EventsSettings, Searches},
    control::{Call, ControlError, Router},
    telemetry::{self, Throttle},
};

/// Well under the settling time, so that an event's second delete finds a slot that was lost.
const CHECK_EVERY: Duration = Duration::from_secs(1);

/// One rule's slots.
pub struct Slots {
    router: Router,
    names: Vec<String>,
}

impl Slots {
    pub fn new(searches: &Searches, router: &Router) -> Self {
        let name = |slot| format!("nearside:combination:{}:{slot}", searches.rule);
        Self { router: router.clone(), names: (0..searches.max_combinations).map(name).collect() }
    }

    /// The combinations that can be read, each once, and whether that was all of them.
    pub async fn in_use(&self) -> (Vec<Bytes>, Result<(), ControlError>) {
        let (slots, outcome) = self.read().await;
        let mut combinations: Vec<_> = slots.into_iter().filter_map(|(_, slot)| slot).collect();
        // Two sidecars may have raced one into two slots.
        combinations.sort_unstable();
        combinations.dedup();
        (combinations, outcome)
    }

    /// The slots that can be read, by name, and whether that was all of them.
    async fn read(&self) -> (Vec<(&str, Option<Bytes>)>, Result<(), ControlError>) {
        let calls: Vec<_> = self.names.iter().map(|name| Call::new("GET", name)).collect();
        let (mut slots, mut outcome) = (Vec::new(), Ok(()));
        for (name, slot) in
            self.names.iter().zip(self.router.ask_all::<Option<Vec<u8>>>(0, &calls).await)
        {
            match slot {
                Ok(slot) => slots.push((name.as_str(), slot.map(Bytes::from))),
                Err(error) => outcome = Err(error),
            }
        }
        (slots, outcome)
    }

    /// Makes `combination` stand for at least `span` from now. False if there is no room.
    async fn claim(&self, combination: &[u8], span: Duration) -> Result<bool, ControlError> {
        let ((slots, outcome), span) = (self.read().await, span.as_millis() as u64 + 1);
        let holding = |wanted| slots.iter().filter(move |(_, slot)| slot.as_deref() == wanted);
        for (name, _) in holding(Some(combination)).chain(holding(None)) {
            // If another has just taken the slot, its life is renewed a moment early.
            let claim = [
                Call::new("SET", name).arg(combination).arg("NX").arg("PX").arg(span),
                Call::new("PEXPIRE", name).arg(span).arg("GT"),
                Call::new("GET", name),
            ];
            let replies = self.router.ask_all(0, &claim).await.into_iter();
            let replies: Vec<Value> = replies.collect::<Result<_, _>>()?;
            if matches!(replies.last(), Some(Value::BulkString(holder)) if holder == combination) {
                return Ok(true);
            }
        }
        outcome.map(|()| false)
    }
}

/// Decides which of a rule's keys may be cached: those that events will find.
pub struct Combinations {
    rule: String,
    /// One for each table that names the rule.
    coverages: Vec<Coverage>,
    slots: Slots,
    lifetime: Duration,
    known: Mutex<Known>,
    refusals: Counter,
    refusal_log: Throttle,
}

#[derive(Default)]
struct Known {
    /// Until when each combination that this sidecar registered must stand.
    held: HashMap<Bytes, Time>,
    /// Those with a stored value, whose slots have yet to be made to outlive it.
    owed: HashSet<Bytes>,
    /// The slots at the last check, if all were taken.
    full: Option<Vec<Bytes>>,
}

impl Known {
    fn holds(&self, combination: &[u8], need: Duration) -> bool {
        self.held.get(combination).is_some_and(|&until| Time::now() + need <= until)
    }
}

impl Combinations {
    /// `None` if no events name the rule. Needs a Tokio runtime, for a task that ends with the value.
    pub fn for_rule(
        rule_name: &str,
        events: &[EventsSettings],
        router: &Router,
    ) -> Option<Arc<Self>> {
        let tables = events.iter().filter_map(|events| events.searches.as_ref());
        let tables = tables.filter(|searches| searches.rule == rule_name);
        let strictest = tables.clone().min_by_key(|searches| searches.max_combinations)?;
        let help = "Misses whose key is not cached, since events could not have deleted it.";
        let combinations = Arc::new(Self {
            rule: rule_name.to_owned(),
            slots: Slots::new(strictest, router),
            lifetime: tables.clone().map(|searches| searches.lifetime).max()?,
            coverages: tables.map(Coverage::new).collect(),
            known: Mutex::default(),
            refusals: telemetry::counter("events_uncached", help, &[("rule", rule_name.into())]),
            refusal_log: Throttle::default(),
        });
        tokio::spawn(Self::keep(Arc::downgrade(&combinations)));
        Some(combinations)
    }

    /// Call it before `key` is computed, which may take `patience`. If false, it must not be cached.
    pub async fn register(&self, key: &[u8], patience: Duration) -> bool {
        let need = (patience + CHECK_EVERY).min(self.lifetime);
        let Err(cause) = self.try_register(key, need).await else { return true };
        self.refusals.increment(1);
        if self.refusal_log.allows(Time::now()) {
            tracing::warn!(rule = self.rule, cause, "a search is not cached");
        }
        false
    }

    /// Call it once a registered key has a value in Redis.
    pub fn note_stored(self: &Arc<Self>, key: &[u8]) {
        let Some(combination) = self.combination_of(key) else { return };
        let mut known = self.known.lock();
        if !known.holds(&combination, self.lifetime) && known.owed.insert(combination.clone()) {
            let combinations = Arc::clone(self);
            // Ends by itself: each call on a pool has a timeout. If it fails, the next check tries again.
            tokio::spawn(async move { combinations.prolong(combination).await });
        }
    }

    fn combination_of(&self, key: &[u8]) -> Option<Bytes> {
        self.coverages.iter().map(|coverage| coverage.combination_of(key)).reduce(Option::and)?
    }

    async fn try_register(&self, key: &[u8], need: Duration) -> Result<(), String> {
        const NO_ROOM: &str = "the fleet already uses max_combinations";
        let combination =
            self.combination_of(key).ok_or("its key is malformed, or it spans over max_cells")?;
        {
            let known = self.known.lock();
            if known.holds(&combination, need) {
                return Ok(());
            }
            if known.full.as_ref().is_some_and(|slots| !slots.contains(&combination)) {
                return Err(NO_ROOM.into());
            }
        }
        let is_held = self.hold(combination, need).await.map_err(|error| error.to_string())?;
        if is_held { Ok(()) } else { Err(NO_ROOM.into()) }
    }

    /// For a little more than `need`, which spares the next misses their round trip.
    async fn hold(&self, combination: Bytes, need: Duration) -> Result<bool, ControlError> {
        let (now, span) = (Time::now(), need + need / 16);
        let is_claimed = self.slots.claim(&combination, span).await?;
        if is_claimed {
            let mut known = self.known.lock();
            let until = known.held.entry(combination).or_default();
            *until = (now + span).max(*until);
        }
        Ok(is_claimed)
    }

    async fn prolong(&self, combination: Bytes) -> Result<(), ControlError> {
        self.hold(combination.clone(), self.lifetime).await?;
        self.known.lock().owed.remove(&combination);
        Ok(())
    }

    async fn keep(combinations: Weak<Self>) {
        loop {
            tokio::time::sleep(CHECK_EVERY).await;
            let Some(combinations) = combinations.upgrade() else { return };
            // The next check tries again.
            let _ = combinations.check().await;
        }
    }

    /// Puts back what a restart, a flush or an eviction took. Reading also keeps the slots from
    /// looking idle to Redis's eviction.
    async fn check(&self) -> Result<(), ControlError> {
        let (slots, outcome) = self.slots.read().await;
        let slots: Vec<_> = slots.into_iter().map(|(_, slot)| slot).collect();
        let (lost, owed) = {
            let (mut known, now) = (self.known.lock(), Time::now());
            known.full = outcome.ok().and_then(|()| slots.iter().cloned().collect());
            known.held.retain(|_, until| now < *until);
            let mut lost = known.held.clone();
            lost.retain(|held, _| !slots.iter().flatten().any(|slot| slot == held));
            (lost, known.owed.clone())
        };
        for combination in owed {
            self.prolong(combination).await?;
        }
        for (combination, until) in lost {
            if !self.slots.claim(&combination, until.since(Time::now())).await? {
                self.known.lock().held.remove(&combination);
            }
        }
        Ok(())
    }
}
