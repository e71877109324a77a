//! Cache keys while Redis cannot be reached: reads are misses, and fills are answered here.

use std::{pin::Pin, sync::Arc, time::UNIX_EPOCH};

use bytes::Bytes;

use super::{Holder, Writes, read_through::Loads, rewrite::StandIns};
use crate::{
    cache::{KeyHash, Slot, Tag},
    clock::Time,
    command::{Kind, Probe, Reading, Store, lookup},
    fill::Read,
    resp::{Protocol, Request, RequestLimits, RequestScanner, write},
    upstream::{Link, Node, Profile, User},
};

/// Why writes that came while the breaker was open were not answered as fills.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unanswered {
    NotFills,
    /// Redis has not said that the user may write these keys.
    RightUnknown,
    TooManyDeferred,
}

pub enum AbsentReply {
    Ready(Bytes),
    Loading(Pin<Box<dyn Future<Output = Bytes> + Send>>),
}

/// One client's view of cache keys during an outage.
pub struct Absent<'a> {
    pub holder: &'a Arc<Holder>,
    pub node: &'a Node,
    pub user: &'a User,
    pub profile: &'a Profile,
    pub now: Time,
}

impl Absent<'_> {
    /// The stale reply where the rule allows, or else the origin's, or else a miss.
    /// `None` unless all its keys are cache keys.
    pub fn read(&self, read: &Read<'_>) -> Option<AbsentReply> {
        let (leases, probe) = (self.holder.leases(), read.command.probe(&read.request));
        let slots: Vec<_> = read
            .slots()
            .map(|(_, slot)| Some((slot, leases.rule_for(slot.key)?)))
            .collect::<Option<_>>()?;
        let (mut reply, mut from_origin, mut offsets) = (Vec::new(), Vec::new(), Vec::new());
        if read.reading == Reading::PerKey {
            write::header(&mut reply, b'*', slots.len());
        } else if slots.len() > 1 {
            return None;
        }
        for (slot, rule) in slots {
            if let Some(stale) =
                self.reserve_link(slot.key).and_then(|link| self.stale(link, &slot, probe))
            {
                rule.metrics.stale_served.increment(1);
                reply.extend_from_slice(&stale);
                continue;
            }
            if probe == Some(Probe::Value)
                && self.user.link().may_read_rule(rule.position) == Some(true)
            {
                from_origin.push((slot.key, rule));
                offsets.push(reply.len());
                continue;
            }
            reply.extend_from_slice(&probe?.miss(read.protocol));
            if let Some(refill) = leases.table.enter(self.profile.db, slot.key, rule) {
                refill.ledger(self.now).forgo_marker(true);
                self.holder.give_miss(&refill, false, None, self.now);
            }
        }
        if from_origin.is_empty() {
            return Some(AbsentReply::Ready(reply.into()));
        }
        let loads = Loads::start(self.holder, None, self.profile.db, from_origin.into_iter());
        Some(AbsentReply::Loading(Box::pin(loads.fill_in(reply, offsets, read.protocol))))
    }

    /// The user's link, while the key's rule lets its reserve be used.
    fn reserve_link(&self, key: &[u8]) -> Option<&Link> {
        let (window, link) =
            (self.holder.leases().rule_for(key)?.settings.stale_if_error?, self.user.link());
        (self.now < link.reserve.as_of() + window).then_some(&**link)
    }

    fn stale(&self, link: &Link, slot: &Slot<'_>, probe: Option<Probe>) -> Option<Bytes> {
        let filled = || link.reserve.get(&self.slot_of_fill(slot.key)?, self.now);
        match probe {
            Some(Probe::Value) => link.reserve.get(slot, self.now).or_else(filled),
            Some(Probe::Existence) => {
                link.reserve.get(slot, self.now).or_else(|| filled().map(|_| ":1\r\n".into()))
            }
            _ => link.reserve.get(slot, self.now),
        }
    }

    /// A string is the same bytes for every command and protocol that reads it.
    fn slot_of_fill<'k>(&self, key: &'k [u8]) -> Option<Slot<'k>> {
        Some(Slot::new(key, Tag::new(Tag::NO_COMMAND, Protocol::Resp2, self.profile.db)?, &[]))
    }

    /// Answers `requests`, which are one fill or a whole transaction, if they are nothing but fills.
    /// Either way this user is served no older value of their keys afterwards, nor is any other if
    /// this one may write them.
    pub fn write(&self, mut writes: Writes, requests: &[u8]) -> Result<Vec<u8>, Unanswered> {
        let (leases, db) = (self.holder.leases(), self.profile.db);
        let mut only_fills = !writes.is_empty() && writes.overwritten(self.holder, db).is_empty();
        let (mut replaced, mut given_ttls) = (Vec::new(), Vec::new());
        RequestScanner::for_each(requests, RequestLimits::NONE, |request, _| {
            let command = lookup(request);
            let (store, mut keys) = (command.store(request), command.keys.of(request));
            if command.kind_of(request).writes()
                && !matches!(store, Some(Store::StringIfAbsent { .. } | Store::Ttl))
            {
                replaced.extend(keys.clone().map(Bytes::copy_from_slice));
            }
            // The value may have been stored before the outage, and must not stay without its TTL.
            if store == Some(Store::Ttl) {
                given_ttls.extend(keys.clone().map(Bytes::copy_from_slice));
            }
            let is_frame = matches!(command.kind, Kind::Multi | Kind::Exec);
            only_fills &=
                is_frame || (store.is_some() && keys.all(|key| leases.rule_for(key).is_some()));
            true
        });
        if !writes.keys.iter().all(|written| written.rule.is_writable_by(self.user.link())) {
            replaced.iter().for_each(|key| self.user.link().reserve.void(KeyHash::of(key)));
            return Err(Unanswered::RightUnknown);
        }
        replaced.iter().for_each(|key| self.node.peers().void_reserves(KeyHash::of(key)));
        if !only_fills {
            writes.rule_out_fills();
        }
        let plan = writes.judge(self.holder, db, false);
        plan.settle(std::iter::repeat(None));
        let keys: Vec<_> = replaced.iter().chain(&given_ttls).map(|key| &key[..]).collect();
        match only_fills {
            false => Err(Unanswered::NotFills),
            true if !self.node.defer_deletes(self.user.credentials(), db, &keys) => {
                Err(Unanswered::TooManyDeferred)
            }
            true => Ok(self.answer(
                requests,
                plan.fills.iter().all(|fill| !fill.verdict.dropped || fill.verdict.shed),
            )),
        }
    }

    fn answer(&self, requests: &[u8], keeps: bool) -> Vec<u8> {
        let (mut queued, mut results, mut count) = (None::<Vec<u8>>, Vec::new(), 0);
        let mut stand_ins = StandIns::new(self.profile.protocol);
        RequestScanner::for_each(requests, RequestLimits::NONE, |request, _| {
            match lookup(request).store(request) {
                Some(store) => {
                    results.extend(stand_ins.reply_to(store));
                    count += 1;
                    queued.iter_mut().for_each(|queued| queued.extend_from_slice(write::QUEUED));
                    if keeps || store == Store::Ttl {
                        self.keep(request, store);
                    }
                }
                None => _ = queued.get_or_insert_with(|| write::OK.to_vec()),
            }
            true
        });
        let Some(mut replies) = queued else { return results };
        write::header(&mut replies, b'*', count);
        [replies, results].concat()
    }

    fn keep(&self, request: &Request<'_>, store: Store) {
        let command = lookup(request);
        let unix_now = UNIX_EPOCH.elapsed().unwrap_or_default();
        let deadline =
            command.ttl_given(request, unix_now).map_or(Time::NEVER, |ttl| self.now + ttl);
        let place_of = |key| Some((&self.reserve_link(key)?.reserve, self.slot_of_fill(key)?));
        if store == Store::Ttl {
            let place = place_of(request.arg(1));
            let filled = place.and_then(|(reserve, slot)| reserve.get(&slot, self.now));
            // Whatever else is held of the key would outlive its new TTL.
            self.node.peers().void_reserves(KeyHash::of(request.arg(1)));
            if let Some(((reserve, slot), body)) = place.zip(filled) {
                reserve.keep(&slot, &body, deadline);
            }
        }
        for (key, value) in command.strings_stored(request, store) {
            let Some((reserve, slot)) = place_of(key) else { continue };
            if matches!(store, Store::String { .. }) || reserve.get(&slot, self.now).is_none() {
                let mut body = Vec::new();
                write::bulk(&mut body, value);
                reserve.keep(&slot, &body, deadline);
            }
        }
    }
}
