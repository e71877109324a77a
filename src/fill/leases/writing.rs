//! Sorts the cache keys that some commands write into fills and overwrites.

use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;

use super::{
    CacheRule, Holder, Leases,
    ledger::{ConnectionId, Verdict, Writing},
    scripts,
    table::Handle,
};
use crate::{
    admission::{Charge, footprint},
    clock::Time,
    command::{Store, lookup},
    resp::{Request, write},
};

/// The cache keys written by commands that run as one: a transaction, or the parts of one fill.
#[derive(Default)]
pub struct Writes {
    pub(super) keys: Vec<Written>,
    places: HashMap<Bytes, usize>,
}

pub(super) struct Written {
    pub key: Bytes,
    pub rule: Arc<CacheRule>,
    /// The first command that stores a value.
    pub store: Option<Store>,
    /// What SET NX would store.
    pub value_if_absent: Option<Bytes>,
    pub sets_ttl: bool,
    /// How many items are pushed onto it.
    pub items: usize,
    /// About how much of Redis's memory its value takes.
    pub bytes: u64,
    /// It is deleted before it is stored.
    pub cleared: bool,
    /// Something is done to it that no fill does.
    changed: bool,
}

/// What is to become of the writes.
pub struct Plan {
    pub(super) leases: Arc<Leases>,
    pub(super) connection: ConnectionId,
    /// Whether the user may run the check in Redis.
    pub(super) checks: bool,
    pub(super) fills: Vec<Fill>,
    pub(super) overwritten: Vec<Bytes>,
    pub(super) charge: Charge,
}

pub(super) struct Fill {
    pub written: Written,
    pub refill: Handle,
    pub verdict: Verdict,
}

impl Written {
    pub fn writing(&self) -> Option<Writing> {
        match self.store {
            _ if self.changed => None,
            Some(store) if store.is_partial() && !self.cleared => Some(Writing::Collection),
            Some(_) => Some(Writing::Whole),
            None => (!self.cleared).then_some(Writing::OnlyTtl),
        }
    }

    fn note(&mut self, store: Option<Store>, request: &Request<'_>) {
        match store {
            None => self.changed = true,
            Some(Store::Delete) => {
                (self.changed, self.cleared) = (self.changed || self.store.is_some(), true)
            }
            Some(Store::Ttl) => self.sets_ttl = true,
            Some(store) => {
                let if_absent = matches!(store, Store::StringIfAbsent { .. })
                    && self.store.is_none()
                    && !self.cleared;
                self.value_if_absent = if_absent.then(|| Bytes::copy_from_slice(request.arg(2)));
                self.sets_ttl = matches!(
                    store,
                    Store::String { with_ttl: true } | Store::StringIfAbsent { with_ttl: true, .. }
                );
                self.items += if let Store::Items(items) = store { items } else { 0 };
                self.store.get_or_insert(store);
            }
        }
    }
}

impl Writes {
    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    /// In a cluster they all share its slot.
    pub fn first_key(&self) -> &[u8] {
        self.keys.first().map_or(&[], |written| &written.key)
    }

    pub fn note(&mut self, leases: &Leases, request: &Request<'_>) {
        let command = lookup(request);
        if !command.kind_of(request).writes() {
            return;
        }
        let keys = command.keys.places(request).count().max(1) as u64;
        for key in command.keys.of(request) {
            let Some(rule) = leases.rule_for(key) else { continue };
            let place = *self.places.entry(Bytes::copy_from_slice(key)).or_insert_with_key(|key| {
                let (key, rule) = (key.clone(), Arc::clone(rule));
                let (store, value_if_absent, sets_ttl, cleared, changed) = Default::default();
                self.keys.push(Written {
                    key,
                    rule,
                    store,
                    value_if_absent,
                    sets_ttl,
                    items: 0,
                    bytes: 0,
                    cleared,
                    changed,
                });
                self.keys.len() - 1
            });
            self.keys[place].bytes += footprint(request.wire_len(), request.count()) / keys;
            self.keys[place].note(command.store(request), request);
        }
    }

    /// Makes all of them overwrites, as under WATCH.
    pub fn rule_out_fills(&mut self) {
        self.keys.iter_mut().for_each(|written| written.changed = true);
    }

    /// The keys that [`Self::judge`] would find overwritten, were it called now.
    pub fn overwritten(&self, holder: &Holder, db: u32) -> Vec<Bytes> {
        let is_fill = |written: &&Written| {
            let found = holder.leases.table.find(db, &written.key).zip(written.writing());
            found.is_some_and(|(refill, writing)| {
                refill.ledger(Time::now()).would_fill(holder.id, writing)
            })
        };
        self.keys
            .iter()
            .filter(|written| !is_fill(written))
            .map(|written| written.key.clone())
            .collect()
    }

    pub fn has_fills(&self, holder: &Holder, db: u32) -> bool {
        self.overwritten(holder, db).len() < self.keys.len()
            || self
                .keys
                .iter()
                .any(|written| holder.leases.overflow.may_be_fill(written, Time::now()))
    }

    pub fn are_all_fills(&self, holder: &Holder, db: u32) -> bool {
        let is_unrecorded = |key: &Bytes| {
            holder.leases.overflow.may_be_fill(&self.keys[self.places[key]], Time::now())
        };
        !self.is_empty() && self.overwritten(holder, db).iter().all(is_unrecorded)
    }

    /// Call only when the commands are sure to be sent: each fill uses up a miss.
    pub fn judge(self, holder: &Holder, db: u32, checks: bool) -> Plan {
        let (leases, now) = (Arc::clone(&holder.leases), Time::now());
        let mut plan = Plan {
            charge: leases.admission(self.first_key()).charge(),
            leases,
            connection: holder.id,
            checks,
            fills: Vec::new(),
            overwritten: Vec::new(),
        };
        for written in self.keys {
            let refill = plan.leases.table.find(db, &written.key);
            let verdict = refill.as_ref().and_then(|refill| {
                let (mut ledger, lease) = (refill.ledger(now), written.rule.settings.lease);
                let verdict = written.writing().and_then(|writing| {
                    ledger.fill(holder.id, writing, written.sets_ttl, now, lease)
                });
                if verdict.is_none() {
                    ledger.void();
                }
                verdict
            });
            match refill.zip(verdict) {
                Some((refill, verdict)) => plan.admit(Fill { written, refill, verdict }, now),
                None if plan.leases.overflow.may_be_fill(&written, now) => {
                    plan.overwritten.push(written.key.clone());
                    plan.admit_unrecorded(written, db, now);
                }
                None => plan.overwritten.push(written.key),
            }
        }
        plan
    }
}

impl Plan {
    pub fn has_fills(&self) -> bool {
        !self.fills.is_empty()
    }

    pub(super) fn voiding_command(&self) -> Option<Bytes> {
        let names: Vec<_> =
            self.overwritten.iter().flat_map(|key| scripts::companions(key)).collect();
        let command: Vec<_> =
            [&b"UNLINK"[..]].into_iter().chain(names.iter().map(|name| &name[..])).collect();
        (self.checks && !names.is_empty()).then(|| write::encoded(&command))
    }

    /// The cluster has turned the commands away, and whoever sends them again must not get them in
    /// as plain writes.
    pub(super) fn expect_again(&self) {
        let now = Time::now();
        for Fill { refill, .. } in self.fills.iter().filter(|fill| fill.written.store.is_some()) {
            let mut ledger = refill.ledger(now);
            ledger.give_miss(self.connection, now + refill.rule.memory(), None);
            ledger.void();
        }
    }

    /// Ends the leases that these fills answer. `kept` is `None` for one that Redis refused.
    pub(super) fn settle(&self, kept: impl Iterator<Item = Option<bool>>) {
        for (Fill { written, refill, verdict }, kept) in self.fills.iter().zip(kept) {
            let metrics = &written.rule.metrics;
            match kept {
                Some(true) if !verdict.continues => metrics.fills.increment(1),
                Some(false) if verdict.shed => metrics.shed_fills.increment(1),
                Some(false) if !(verdict.continues && verdict.dropped) => {
                    metrics.voided_fills.increment(1)
                }
                _ => {}
            }
            if kept == Some(true) {
                written.rule.note_stored(&written.key);
            }
            let ended = refill.ledger(Time::now()).settle(self.connection, kept == Some(true));
            // A later part must not end the lease of whoever has missed since.
            if let Some(holder) = ended.filter(|_| !verdict.continues) {
                refill.release(holder, &self.leases.upstream);
            }
        }
    }
}
