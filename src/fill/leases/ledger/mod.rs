//! What this sidecar knows about the refill of one cache key. It is handed the time.
//!
//! A write does not say which miss it answers, and a pooled app may send it on any connection. So
//! misses are counted, and while one from before a delete may be unanswered, any fill could be its.

mod open_fills;
#[cfg(test)]
mod tests;

use std::{collections::VecDeque, time::Duration};

use self::open_fills::{OpenFills, Part};
use crate::clock::Time;

/// After so many leases in a row end unfilled, nobody is likely to fill the key.
const LAPSES_TO_GIVE_UP: u8 = 2;
const MAX_MISSES: usize = 4096;

pub type ConnectionId = u64;

/// `L` is what holds the lock in Redis, for as long as it is kept.
#[derive(Debug)]
pub struct Ledger<L> {
    lease: Option<Lease<L>>,
    lapses: u8,
    /// Misses that no fill has answered, oldest first.
    misses: VecDeque<Miss>,
    /// Misses that a write on another connection was taken to answer. That may have been an update.
    doubts: Vec<Miss>,
    /// The marker's value when the last miss was given.
    generation: Option<String>,
    /// Until then, a fill could be that of a miss from before a delete.
    tainted_until: Time,
    /// Misses are being given with no marker, for want of room in Redis.
    forgoes_marker: bool,
    /// Until then, a fill could be that of such a miss, which no delete elsewhere could void.
    unmarked_until: Time,
    /// How many deletes and overwrites it has heard of.
    voids: u64,
    /// The origin has no such key, and is not asked again before then.
    missing_until: Option<Time>,
    refresh: Option<Refresh>,
    /// A write that may have been an update has passed for a fill, and misses from before it remain.
    is_contested: bool,
    open: OpenFills,
}

#[derive(Debug)]
struct Lease<L> {
    /// `None` if it is held through another sidecar.
    holder: Option<ConnectionId>,
    until: Time,
    lock: Option<L>,
}

#[derive(Clone, Copy, Debug)]
struct Miss {
    connection: ConnectionId,
    until: Time,
}

/// A miss that was given while the value was still live.
#[derive(Debug)]
struct Refresh {
    connection: ConnectionId,
    digest: String,
}

/// What a write, or a run of them, does to the key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Writing {
    /// Stores a string, or deletes the key and then stores.
    Whole,
    /// Adds to a hash or a list.
    Collection,
    OnlyTtl,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    pub dropped: bool,
    /// It is dropped for want of room, and was not voided.
    pub shed: bool,
    /// What the marker must still hold, if there is one.
    pub generation: Option<String>,
    /// It answers an early miss, so the old value is still there.
    pub replaces: bool,
    /// The old value's digest, if SET NX on this connection may overwrite it.
    pub overwritable: Option<String>,
    /// It may be an update, so it voids the lease that is held through another sidecar.
    pub voids_holder: bool,
    /// It may undo an update that passed for a fill, so it is kept only briefly.
    pub is_contested: bool,
    /// It is a later part of a fill.
    pub continues: bool,
}

impl<L> Default for Ledger<L> {
    fn default() -> Self {
        let (lease, lapses, misses, doubts, generation, tainted_until, refresh, open) =
            Default::default();
        let (forgoes_marker, unmarked_until) = Default::default();
        Self {
            voids: 0,
            is_contested: false,
            missing_until: None,
            forgoes_marker,
            unmarked_until,
            lease,
            lapses,
            misses,
            doubts,
            generation,
            tainted_until,
            refresh,
            open,
        }
    }
}

impl<L> Ledger<L> {
    /// Forgets what has run out, and tells whether a lease held here has just lapsed.
    pub fn expire(&mut self, now: Time) -> bool {
        while self.misses.pop_front_if(|miss| now >= miss.until).is_some() {}
        self.doubts.retain(|miss| now < miss.until);
        self.open.expire(now);
        self.missing_until.take_if(|until| now >= *until);
        self.forget_if_answered();
        let lapsed = self.lease.take_if(|lease| now >= lease.until);
        self.lapses = self.lapses.saturating_add(lapsed.is_some().into());
        lapsed.is_some_and(|lease| lease.holder.is_some())
    }

    pub fn is_idle(&self) -> bool {
        self.lease.is_none()
            && self.misses.is_empty()
            && self.doubts.is_empty()
            && self.open.is_empty()
            && self.missing_until.is_none()
    }

    /// Who holds the lease through this sidecar, and until when.
    pub fn holder(&self) -> Option<(ConnectionId, Time)> {
        self.lease.as_ref().and_then(|lease| Some((lease.holder?, lease.until)))
    }

    pub fn generation(&self) -> Option<&String> {
        self.generation.as_ref()
    }

    /// Rises with each delete or overwrite, which lets a single filler tell that it was voided.
    pub fn voids(&self) -> u64 {
        self.voids
    }

    pub fn forgoes_marker(&self) -> bool {
        self.forgoes_marker
    }

    pub fn is_known_missing(&self) -> bool {
        self.missing_until.is_some()
    }

    pub fn remember_missing(&mut self, until: Time) {
        self.missing_until = Some(until);
    }

    pub fn is_worth_waiting_for(&self) -> bool {
        self.lapses < LAPSES_TO_GIVE_UP
    }

    pub fn grant(&mut self, holder: ConnectionId, until: Time, lock: Option<L>) {
        self.lease = Some(Lease { holder: Some(holder), until, lock });
    }

    pub fn held_elsewhere(&mut self, until: Time) {
        self.lease = Some(Lease { holder: None, until, lock: None });
    }

    /// Redis has a value, so whoever held the lease elsewhere did fill it.
    pub fn value_found(&mut self) {
        self.lapses = 0;
        self.lease.take_if(|lease| lease.holder.is_none());
    }

    /// Ends the lease if `holder` has it, and gives its lock, if it had one.
    pub fn release(&mut self, holder: ConnectionId) -> Option<Option<L>> {
        self.lease.take_if(|lease| lease.holder == Some(holder)).map(|lease| lease.lock)
    }

    /// The marker as a claim has just found it. A new one means a delete through another sidecar.
    pub fn saw_generation(&mut self, generation: String) {
        if self.generation.as_ref().is_some_and(|known| *known != generation) {
            self.void();
        }
        (self.generation, self.forgoes_marker) = (Some(generation), false);
    }

    pub fn forgo_marker(&mut self, forgoes: bool) {
        self.forgoes_marker = forgoes;
    }

    /// The fill just judged is shed. So is the rest of it, and the next is not worth waiting for.
    pub fn shed(&mut self) {
        self.open.drop_all();
        self.lapses = LAPSES_TO_GIVE_UP;
    }

    /// `digest` is that of the live value, for an early miss.
    pub fn give_miss(&mut self, connection: ConnectionId, until: Time, digest: Option<String>) {
        // A pool may send the new round's fill on a connection that the last round left in doubt.
        if self.misses.is_empty() {
            self.doubts.clear();
        }
        if self.misses.len() == MAX_MISSES {
            self.misses.pop_front();
        }
        self.misses.push_back(Miss { connection, until });
        if self.forgoes_marker {
            self.unmarked_until = until;
        }
        self.doubts.retain(|doubt| doubt.connection != connection);
        self.open.close(connection);
        if let Some(digest) = digest {
            self.refresh = Some(Refresh { connection, digest });
        }
    }

    /// A delete or an overwrite.
    pub fn void(&mut self) {
        self.tainted_until = self.misses.back().map_or(Time::default(), |miss| miss.until);
        self.open.forget_ended(|_| true);
        self.open.drop_all();
        (self.generation, self.missing_until) = (None, None);
        self.voids += 1;
    }

    /// A closed connection fills nothing.
    pub fn disconnect(&mut self, connection: ConnectionId) {
        self.misses.retain(|miss| miss.connection != connection);
        self.doubts.retain(|miss| miss.connection != connection);
        self.forget_if_answered();
    }

    pub fn would_fill(&self, connection: ConnectionId, writing: Writing) -> bool {
        let is_awaited = !self.misses.is_empty()
            || self.doubts.iter().any(|doubt| doubt.connection == connection);
        self.continued(connection, writing).is_some() || (writing != Writing::OnlyTtl && is_awaited)
    }

    /// Judges a write that is about to be sent. `None` means that it is no fill.
    /// With `sets_ttl` it is taken to be the fill's last part.
    pub fn fill(
        &mut self,
        connection: ConnectionId,
        writing: Writing,
        sets_ttl: bool,
        now: Time,
        lease: Duration,
    ) -> Option<Verdict> {
        let part = Part { connection, writing, sets_ttl, until: now + lease };
        let verdict = match self.continued(connection, writing) {
            Some(place) => self.open.go_on(place, &part),
            None if self.would_fill(connection, writing) => {
                let verdict = self.answer_miss(connection, writing, now);
                self.open.begin(&part, &verdict);
                verdict
            }
            None => return None,
        };
        if verdict.dropped && writing != Writing::OnlyTtl {
            self.open.drop_all();
        }
        Some(verdict)
    }

    /// Redis has answered a fill. Gives the holder whose lease that ends.
    pub fn settle(&mut self, connection: ConnectionId, kept: bool) -> Option<ConnectionId> {
        if kept {
            self.lapses = 0;
            self.open.forget_ended(|ended| ended == connection);
        } else {
            self.open.drop_all();
        }
        // A dropped fill may have been an older holder's, with the present one's still to come.
        let (holder, _) = self.holder()?;
        let holder_may_fill =
            holder != connection && self.misses.iter().any(|miss| miss.connection == holder);
        (kept || !holder_may_fill).then_some(holder)
    }

    /// The place of the open fill that this write is a later part of.
    fn continued(&self, connection: ConnectionId, writing: Writing) -> Option<usize> {
        let has_own_miss = self.misses.iter().any(|miss| miss.connection == connection);
        match writing {
            Writing::Whole => None,
            Writing::Collection if has_own_miss => self.open.own(connection),
            _ => self.open.own(connection).or_else(|| self.open.latest()),
        }
    }

    fn answer_miss(&mut self, connection: ConnectionId, writing: Writing, now: Time) -> Verdict {
        let own = self.misses.iter().position(|miss| miss.connection == connection);
        let is_doubted =
            own.is_none() && self.doubts.iter().any(|doubt| doubt.connection == connection);
        let Some(miss) = (!is_doubted).then(|| self.misses.remove(own.unwrap_or(0))).flatten()
        else {
            // This may be the real answer to a miss, arriving after an update.
            self.doubts.retain(|doubt| doubt.connection != connection);
            return Verdict { dropped: true, ..Verdict::default() };
        };
        if own.is_none() {
            self.doubts.push(miss);
        }
        // Taken for the refill, an update of one field would be all that is left of a live value.
        let may_truncate =
            own.is_none() && writing == Writing::Collection && self.refresh.is_some();
        let verdict = Verdict {
            dropped: may_truncate || now < self.tainted_until.max(self.unmarked_until),
            shed: (self.tainted_until..self.unmarked_until).contains(&now),
            generation: self.generation.clone(),
            replaces: self.refresh.is_some(),
            overwritable: self
                .refresh
                .as_ref()
                .filter(|early| early.connection == connection)
                .map(|early| early.digest.clone()),
            voids_holder: own.is_none()
                && self.lease.as_ref().is_some_and(|lease| lease.holder.is_none()),
            is_contested: own.is_some() && self.is_contested,
            continues: false,
        };
        self.is_contested |= own.is_none();
        self.forget_if_answered();
        verdict
    }

    fn forget_if_answered(&mut self) {
        if self.misses.is_empty() {
            (self.tainted_until, self.unmarked_until, self.refresh) = Default::default();
            self.is_contested = false;
        }
    }
}
