//! Loads one key from its origin: once for this sidecar's readers, and under the fleet's lease.

use std::{
    future::poll_fn,
    sync::{Arc, LazyLock, atomic::Ordering::SeqCst},
    time::Duration,
};

use bytes::Bytes;
use redis::Script;
use tokio::{
    sync::oneshot,
    task::JoinHandle,
    time::{Instant, timeout, timeout_at},
};

use super::{LEASE_MARGIN, OriginRule};
use crate::{
    admission::footprint,
    cache::KeyHash,
    clock::Time,
    control::Call,
    fill::leases::{
        Claim, Leases,
        claim::{Grant, Purpose},
        ledger::ConnectionId,
        reread::Watch,
        rewrite::TTL_SPREAD,
        scripts,
        table::Handle,
    },
    resp::{Frame, write},
    upstream::Link,
};

/// The holder of leases that the sidecar takes for itself.
pub(super) const SIDECAR: ConnectionId = ConnectionId::MAX;

static STORE: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("store.lua")));

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Found {
    /// Someone has stored it, so the reader reads again.
    InRedis,
    Value(Bytes),
    /// The origin has no such key.
    Absent,
    /// The origin failed, or the wait for it ended.
    Nothing,
}

/// The last load of a key, for the readers who were waiting behind it.
pub struct Flight {
    number: u64,
    found: Found,
    reach: Reach,
    /// The ledger's count of deletes when it began.
    voids: u64,
}

/// What a load is good for, to a reader who came after it began and so perhaps after a delete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reach {
    /// No delete through another sidecar can have come in between.
    AsFound,
    /// Redis has it, unless it has been deleted since.
    Stored,
    None,
}

impl Leases {
    /// A task, so that the load ends well even if its reader hangs up. With no `link`, Redis is not
    /// to be asked anything.
    pub(in crate::fill::leases) fn load_from_origin(
        self: &Arc<Self>,
        refill: Handle,
        link: Option<Arc<Link>>,
    ) -> JoinHandle<Found> {
        let leases = Arc::clone(self);
        let (began_before, ended_before) =
            (refill.flights_begun.load(SeqCst), refill.flights_ended.load(SeqCst));
        tokio::spawn(async move {
            let Some(origin) =
                refill.rule.origin.as_ref().filter(|origin| origin.client.accepts(&refill.key))
            else {
                return Found::Nothing;
            };
            // Enough to outlast a dead holder's lease, after which a whole call is still to make.
            let patience = refill.rule.settings.lease + LEASE_MARGIN;
            let Ok(mut last) =
                timeout(patience + origin.settings.timeout, refill.flight.lock()).await
            else {
                return Found::Nothing;
            };
            let voids = refill.ledger(Time::now()).voids();
            match last.as_ref().filter(|flight| flight.number > ended_before) {
                Some(flight) if flight.number > began_before => return flight.found.clone(),
                Some(flight) if flight.voids != voids => {}
                Some(Flight { reach: Reach::AsFound, found, .. }) => return found.clone(),
                Some(Flight { reach: Reach::Stored, .. }) => return Found::InRedis,
                _ => {}
            }
            let number = refill.flights_begun.fetch_add(1, SeqCst) + 1;
            let (found, reach) = match link {
                Some(link) => {
                    leases.load_under_lease(origin, &refill, &link, Instant::now() + patience).await
                }
                None => load_alone(origin, &refill).await,
            };
            *last = Some(Flight { number, found: found.clone(), reach, voids });
            refill.flights_ended.store(number, SeqCst);
            found
        })
    }

    async fn load_under_lease(
        self: &Arc<Self>,
        origin: &OriginRule,
        refill: &Handle,
        link: &Arc<Link>,
        deadline: Instant,
    ) -> (Found, Reach) {
        let mut watch: Option<Watch> = None;
        loop {
            if refill.ledger(Time::now()).is_known_missing() {
                return (Found::Absent, Reach::AsFound);
            }
            let claim = Arc::clone(self).claim(refill.clone(), SIDECAR, Purpose::Fill);
            let lease_ends = match tokio::join!(claim, self.learn_rights(link)).0 {
                Claim::Present => return (Found::InRedis, Reach::Stored),
                Claim::NotFound => return (Found::Absent, Reach::AsFound),
                Claim::Won(grant) => {
                    return self.call_and_store(origin, refill, grant, Some(link)).await;
                }
                Claim::Lost { until } => until,
            };
            // Only a watch set before the claim is sure to see what the claim did not.
            if let Some(mut watch) = watch.take() {
                refill.rule.metrics.waits.increment(1);
                let until = deadline
                    .min(Instant::now() + lease_ends.since(Time::now()) + Duration::from_millis(1));
                let _ = timeout_at(until, poll_fn(|cx| watch.poll_change(cx))).await;
            }
            if Instant::now() >= deadline {
                refill.rule.metrics.wait_timeouts.increment(1);
                return (Found::Nothing, Reach::AsFound);
            }
            watch = Some(Watch::set(link, [refill].into_iter()));
            link.caught_up().await;
        }
    }

    /// The lease is released as `grant` is dropped, after the value is stored.
    pub(super) async fn call_and_store(
        &self,
        origin: &OriginRule,
        refill: &Handle,
        grant: Grant,
        link: Option<&Arc<Link>>,
    ) -> (Found, Reach) {
        let (rule, key) = (&refill.rule, &refill.key);
        rule.metrics.leases_won.increment(1);
        let is_cacheable = rule.register(key).await;
        let (voids, generation, has_no_room) = {
            let ledger = refill.ledger(Time::now());
            (ledger.voids(), ledger.generation().cloned(), ledger.forgoes_marker())
        };
        let Some(value) = origin.call(key).await else { return (Found::Nothing, Reach::AsFound) };
        let found = value.clone().map_or(Found::Absent, Found::Value);
        let copies = 1 + u64::from(rule.settings.stale.is_some());
        let bytes = copies * footprint(key.len() + value.as_ref().map_or(0, Bytes::len), 2);
        let admission = self.admission(key);
        admission.await_sample_for(bytes).await;
        if refill.ledger(Time::now()).voids() != voids {
            rule.metrics.voided_fills.increment(1);
            return (found, Reach::None);
        }
        let (mut charge, now) = (admission.charge(), Time::now());
        if has_no_room || !admission.wants(key, bytes, now) || !charge.add(bytes, now) {
            rule.metrics.shed_fills.increment(1);
            return (found, self.reach_unstored(refill, generation.as_deref()).await);
        }
        if !is_cacheable {
            return (found, self.reach_unstored(refill, generation.as_deref()).await);
        }
        let ttl = match value {
            Some(_) => origin.settings.ttl_of(key).mul_f64(1.0 - fastrand::f64() * TTL_SPREAD),
            None => origin.settings.not_found_ttl,
        };
        let store =
            Store { refill, value: value.as_deref(), ttl, replaces: grant.refreshes.is_some() };
        let kept = match &generation {
            Some(generation) => self.store_checked(&store, generation).await,
            None => self.store_unchecked(&store, link).await,
        };
        match kept {
            Some(true) => rule.metrics.fills.increment(value.is_some().into()),
            Some(false) => rule.metrics.voided_fills.increment(1),
            None => {}
        }

        if value.is_some() && kept != Some(false) {
            rule.note_stored(key);
        }
        let reach = match kept {
            Some(true) if value.is_some() => Reach::Stored,
            Some(true) => Reach::AsFound,
            Some(false) => Reach::None,
            None => self.reach_unstored(refill, generation.as_deref()).await,
        };
        (found, reach)
    }

    /// For a value that no store has checked against the marker.
    async fn reach_unstored(&self, refill: &Handle, generation: Option<&str>) -> Reach {
        let stands = match generation {
            Some(generation) => self.marker_stands(refill, generation).await == Some(true),
            None => self.is_alone,
        };
        if stands { Reach::AsFound } else { Reach::None }
    }

    /// Whether it was kept, unless Redis would not say.
    async fn store_checked(&self, store: &Store<'_>, generation: &str) -> Option<bool> {
        let Store { refill, value, ttl, replaces } = *store;
        let window = refill.rule.settings.stale.unwrap_or_default();
        let companions = scripts::companions(&refill.key);
        let mut call = companions
            .iter()
            .fold(Call::script(&STORE, &[&refill.key]), |call, name| call.arg(&name[..]));
        call = call.arg(refill.db).arg(generation).arg(millis(ttl)).arg(window.as_millis() as u64);
        if let Some(value) = value {
            call = call.arg(value).arg(u8::from(replaces));
        }
        self.upstream.ask(call).await.ok()
    }

    /// With no marker, only this sidecar's own ledger can have voided it.
    async fn store_unchecked(&self, store: &Store<'_>, link: Option<&Arc<Link>>) -> Option<bool> {
        let Store { refill, value, ttl, replaces } = *store;
        let Some(value) = value else {
            refill.ledger(Time::now()).remember_missing(Time::now() + ttl);
            return Some(true);
        };
        let ttl = millis(ttl).to_string();
        let set: [&[u8]; 6] = [
            b"SET",
            &refill.key[..],
            value,
            b"PX",
            ttl.as_bytes(),
            if replaces { b"XX" } else { b"NX" },
        ];
        let Some(link) = link else {
            let stored =
                self.upstream.ask_in(refill.db, Call::new("SET", &refill.key).arg(&set[2..]));
            return stored.await.ok().map(|reply: Option<String>| reply.is_some());
        };
        let (answer, answered) = oneshot::channel();
        {
            let mut sender = link.sender(refill.db).ok()?;
            link.void(KeyHash::of(&refill.key));
            sender.send_group(
                1,
                |out| write::command(out, &set),
                move |replies| drop(answer.send(replies)),
            );
        }
        let reply = answered.await.ok()?.ok()?.pop()?;
        (!Frame(&reply).is_error()).then(|| reply == write::OK)
    }
}

struct Store<'a> {
    refill: &'a Handle,
    /// `None` for a 404.
    value: Option<&'a [u8]>,
    ttl: Duration,
    /// The old value is still live.
    replaces: bool,
}

fn millis(ttl: Duration) -> u64 {
    (ttl.as_millis() as u64).max(1)
}

/// While Redis is out of reach nothing is stored, but a 404 is remembered here.
async fn load_alone(origin: &OriginRule, refill: &Handle) -> (Found, Reach) {
    if refill.ledger(Time::now()).is_known_missing() {
        return (Found::Absent, Reach::AsFound);
    }
    let answer = origin.call(&refill.key).await;
    if answer == Some(None) {
        refill.ledger(Time::now()).remember_missing(Time::now() + origin.settings.not_found_ttl);
    }
    (
        answer.map_or(Found::Nothing, |value| value.map_or(Found::Absent, Found::Value)),
        Reach::AsFound,
    )
}
