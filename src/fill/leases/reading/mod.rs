//! A read of cache keys that L1 could not answer: who gets the miss, and who waits for the fill.

mod claiming;
mod waiting;

use std::sync::{Arc, atomic::Ordering::Relaxed};

use bytes::Bytes;
use foldhash::HashSet;
use tokio::{task::JoinHandle, time::Instant};

use super::{CacheRule, Claim, Holder, claim::Purpose, reread::OwnedRead, table::Handle};
use crate::{
    cache::Position,
    clock::Time,
    command::{self, Probe},
    fill::Read,
    resp::Frame,
    upstream::User,
};

pub struct Reading {
    holder: Arc<Holder>,
    user: Arc<User>,
    read: OwnedRead,
    probe: Probe,
    /// What the reply, or a key's item in it, is for a missing key.
    miss: Vec<u8>,
    keys: Vec<Key>,
    keeps_waiting: bool,
    deadline: Instant,
    has_waited: bool,
}

struct Key {
    name: Bytes,
    /// Its place among the arguments.
    place: usize,
    rule: Arc<CacheRule>,
    refill: Option<Handle>,
    /// A claim that set off with the read.
    early: Option<JoinHandle<Claim>>,
    is_due: bool,
}

impl Reading {
    /// For a read that lacks the keys at `places`. `None` if no lease applies.
    pub fn new(
        holder: &Arc<Holder>,
        user: &Arc<User>,
        read: &Read<'_>,
        places: &[usize],
    ) -> Option<Box<Self>> {
        let mut seen = HashSet::default();
        let cache_key = |&place: &usize| {
            let name = read.request.arg(place);
            let rule =
                Arc::clone(holder.leases.rule_for(name).filter(|rule| rule.origin.is_none())?);
            let key = || Key {
                name: Bytes::copy_from_slice(name),
                place,
                rule,
                refill: None,
                early: None,
                is_due: false,
            };
            (places.len() == 1 || seen.insert(name)).then(key)
        };
        let keys: Vec<_> = places.iter().filter_map(cache_key).collect();
        let wait = keys.iter().map(|key| key.rule.settings.wait).min()?;
        let probe = read.command.probe(&read.request)?;
        keys.iter().for_each(|key| user.link().admission().note_read(&key.name));
        Some(Box::new(Self {
            holder: Arc::clone(holder),
            user: Arc::clone(user),
            has_waited: false,
            read: OwnedRead::new(read),
            probe,
            miss: probe.miss(read.protocol),
            keeps_waiting: keys.iter().all(|key| key.rule.settings.keep_waiting),
            keys,
            deadline: Instant::now() + wait,
        }))
    }

    pub(super) fn without_waiting(mut self: Box<Self>) -> Box<Self> {
        self.deadline = Instant::now();
        self
    }

    /// Whether commands behind it run while it waits.
    pub fn keeps_waiting(&self) -> bool {
        self.keeps_waiting
    }

    /// Whether its one key's rule wants the lock around the read itself.
    pub fn locks_the_read(&self) -> bool {
        self.read.reading != command::Reading::PerKey && self.keys[0].rule.settings.lock_reads
    }

    /// Does the read too, once it has the lock or has waited long enough for it.
    pub async fn read_under_lock(mut self: Box<Self>) -> Bytes {
        let (mut watch, mut held) = (None, None);
        while let Some(claiming) = self.start_claim(0, Purpose::Read) {
            match self.claim_in_time(claiming).await {
                Claim::Lost { until } if !self.is_released() => {
                    if let Some(watch) = watch.take()
                        && !self.wait(watch, until).await
                    {
                        break;
                    }
                    if let Some(reply) = self.read.cached(self.user.link()) {
                        return reply;
                    }
                    watch = Some(self.watch([0]));
                    self.user.link().caught_up().await;
                }
                Claim::Lost { .. } | Claim::Present | Claim::NotFound => break,
                won => {
                    held = Some(won);
                    break;
                }
            }
        }
        let reply = self.reread(self.user.link().l1.position() + 1).await;
        self.keys[0].early = held.map(|claim| tokio::spawn(async { claim }));
        self.resolve(reply).await
    }

    /// Turns Redis's reply into the client's: the same, a miss given early, or a value waited for.
    pub async fn resolve(mut self: Box<Self>, reply: Bytes) -> Bytes {
        let mut reply = self.read.follow(&self.holder.leases, &self.user, reply).await;
        let (mut watch, mut lookout, mut has_reread) = (None, None, false);
        loop {
            if Frame(&reply).is_error() {
                return reply;
            }
            let missing = self.missing_in(&reply);
            let claims = self.claim_all(&missing).await;
            let won = claims.iter().any(|(_, claim)| matches!(claim, Claim::Won(_)));
            let lost_until = |(index, claim): &(usize, Claim)| match claim {
                Claim::Lost { until } if missing[*index] => Some((*index, *until)),
                _ => None,
            };
            let lost: Vec<_> = claims.iter().filter_map(lost_until).collect();
            let Some(lease_ends) = lost.iter().map(|(_, until)| *until).min().filter(|_| !won)
            else {
                // The value came between the read and the claim, or the key just lacks these fields.
                let overtaken = !won && claims.iter().any(|(index, _)| missing[*index]);
                if !overtaken || self.is_followed() || std::mem::replace(&mut has_reread, true) {
                    return self.give(reply, claims, &missing);
                }
                reply = self.reread(self.user.link().l1.position() + 1).await;
                continue;
            };
            let lost = lost.iter().map(|(index, _)| *index);
            if let Some(stale) = self.stale_reply(lost.clone()).await {
                return stale;
            }
            let is_hopeless = |index: usize| {
                self.keys[index]
                    .refill
                    .as_ref()
                    .is_none_or(|refill| !refill.ledger(Time::now()).is_worth_waiting_for())
            };
            if self.is_released() || lost.clone().all(is_hopeless) {
                return self.give(reply, claims, &missing);
            }
            if let ([Key { refill: Some(refill), .. }], None) = (&self.keys[..], &lookout) {
                let refill = Arc::clone(refill);
                lookout = refill.post.take();
                if lookout.is_none() {
                    let Some(turn) = self.wait_for(refill.post.stand_by(), self.deadline).await
                    else {
                        return self.give(reply, claims, &missing);
                    };
                    lookout = turn;
                }
                if lookout.is_none() {
                    if let Some(reply) = self.read.cached(self.user.link()) {
                        return reply;
                    }
                    reply = self.reread(self.user.link().l1.position() + 1).await;
                    continue;
                }
            }
            // Only a watch set before the read and the claim is sure to see what they did not.
            if let Some(watch) = watch.take() {
                if !self.wait(watch, lease_ends).await {
                    return self.give(reply, claims, &missing);
                }
                // Nearly always it was the fill, and no new watch is needed.
                reply = self.reread(self.user.link().l1.position() + 1).await;
                continue;
            }
            let next = self.watch(lost);
            reply = self.reread(next.position).await;
            watch = Some(next);
        }
    }

    /// For each cache key, whether the reply shows it missing.
    fn missing_in(&self, reply: &[u8]) -> Vec<bool> {
        let items = self.read.items(reply);
        let is_missing = |key: &Key| {
            let missing = items.get(key.place - 1).is_some_and(|item| item.0 == self.miss);
            let run = &key.rule.found_in_a_row;
            run.store(if missing { 0 } else { run.load(Relaxed).saturating_add(1) }, Relaxed);
            if !missing
                && let Some(refill) = self.holder.leases.table.find(self.read.db(), &key.name)
            {
                refill.ledger(Time::now()).value_found();
                refill.post.announce_value();
            }
            missing
        };
        self.keys.iter().map(is_missing).collect()
    }

    /// Answers the client, and remembers each miss in the answer.
    fn give(&self, reply: Bytes, claims: Vec<(usize, Claim)>, missing: &[bool]) -> Bytes {
        let (now, mut early) = (Time::now(), HashSet::default());
        for (key, _) in
            self.keys.iter().zip(missing).filter(|(key, is)| **is && key.refill.is_none())
        {
            self.holder.leases.overflow.note_miss(&key.name, now + key.rule.memory());
        }
        for (index, claim) in claims {
            let Key { refill: Some(refill), rule, place, .. } = &self.keys[index] else { continue };
            let (with_lease, live_value) = match claim {
                Claim::Won(grant) => (true, grant.hand_over()),
                Claim::Lost { .. } if missing[index] => (false, None),
                _ => continue,
            };
            if !missing[index] {
                early.insert(place - 1);
                rule.metrics.early_refreshes.increment(1);
            }
            rule.metrics.leases_won.increment(with_lease.into());
            rule.metrics.wait_timeouts.increment((!with_lease && self.has_timed_out()).into());
            self.holder.give_miss(refill, with_lease, live_value, now);
            if !refill.is_cacheable.load(Relaxed) {
                refill.ledger(now).void();
            }
        }
        if early.is_empty() {
            return reply;
        }
        let items = self.read.items(&reply);
        self.read.assemble(items.len(), |index, out| {
            out.extend_from_slice(if early.contains(&index) { &self.miss } else { items[index].0 })
        })
    }

    async fn reread(&self, after: Position) -> Bytes {
        self.read.fetch(&self.holder.leases, &self.user, after).await
    }

    async fn stale_reply(&self, lost: impl Iterator<Item = usize>) -> Option<Bytes> {
        let window =
            |index: usize| Some((self.keys[index].place, self.keys[index].rule.settings.stale?));
        let windows = lost.map(window).collect::<Option<Vec<_>>>()?;
        // The other keys would be read again, and after a later command.
        if self.read.reading == command::Reading::PerKey && self.is_followed() {
            return None;
        }
        let reply = self.read.fetch_stale(self.user.link(), &windows).await?;
        self.keys[0].rule.metrics.stale_served.increment(1);
        Some(reply)
    }
}
