//! What this sidecar knows about the refill of one cache key. It is handed the time.
//!
//! A write does not say which miss it answers, and a pooled app may send it on any connection. So
//! misses are counted, and while one from before a delete may be unanswered, any fill could be its.

use std::{collections::VecDeque, time::Duration};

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
    /// Oldest first, and at most one for each connection.
    open: Vec<OpenFill>,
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

/// A fill that may have more commands to come.
#[derive(Debug)]
struct OpenFill {
    connection: ConnectionId,
    until: Time,
    /// A later fill has been let through.
    is_superseded: bool,
    verdict: Verdict,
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
        self.open.retain(|open| now < open.until);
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
        self.drop_open_fills();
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
        self.open.retain(|open| open.connection != connection);
        if let Some(digest) = digest {
            self.refresh = Some(Refresh { connection, digest });
        }
    }

    /// A delete or an overwrite.
    pub fn void(&mut self) {
        self.tainted_until = self.misses.back().map_or(Time::default(), |miss| miss.until);
        self.drop_open_fills();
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
        let verdict = match self.continued(connection, writing) {
            Some(place) if sets_ttl => self.open.remove(place).verdict,
            Some(place) => {
                let open = &mut self.open[place];
                // Others end on time, or a steady run of updates would count as one fill for ever.
                if open.verdict.dropped && !open.is_superseded {
                    open.until = now + lease;
                }
                open.verdict.clone()
            }
            None if self.would_fill(connection, writing) => {
                let verdict = self.answer_miss(connection, writing, now);
                self.open.retain(|open| open.connection != connection);
                self.open.iter_mut().for_each(|open| open.is_superseded |= !verdict.dropped);
                if !sets_ttl {
                    self.keep_open(connection, &verdict, now + lease);
                }
                verdict
            }
            None => return None,
        };
        if verdict.dropped && writing != Writing::OnlyTtl {
            self.drop_open_fills();
        }
        Some(verdict)
    }

    /// Redis has answered a fill. Gives the holder whose lease that ends.
    pub fn settle(&mut self, connection: ConnectionId, kept: bool) -> Option<ConnectionId> {
        if kept {
            self.lapses = 0;
        } else {
            self.drop_open_fills();
        }
        // A dropped fill may have been an older holder's, with the present one's still to come.
        let (holder, _) = self.holder()?;
        let holder_may_fill =
            holder != connection && self.misses.iter().any(|miss| miss.connection == holder);
        (kept || !holder_may_fill).then_some(holder)
    }

    /// The place of the open fill that this write is a later part of.
    fn continued(&self, connection: ConnectionId, writing: Writing) -> Option<usize> {
        let own = self.open.iter().position(|open| open.connection == connection);
        let has_own_miss = || self.misses.iter().any(|miss| miss.connection == connection);
        match writing {
            Writing::Whole => None,
            Writing::Collection if has_own_miss() => own,
            _ => own.or(self.open.len().checked_sub(1)),
        }
    }

    fn keep_open(&mut self, connection: ConnectionId, first: &Verdict, until: Time) {
        if self.open.len() == MAX_MISSES {
            self.open.remove(0);
        }
        let (dropped, generation) = (first.dropped, first.generation.clone());
        let verdict = Verdict { dropped, generation, continues: true, ..Verdict::default() };
        self.open.push(OpenFill { connection, until, is_superseded: false, verdict });
    }

    /// The key is deleted, and their earlier parts with it.
    fn drop_open_fills(&mut self) {
        self.open.iter_mut().for_each(|open| open.verdict.dropped = true);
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
            continues: false,
        };
        self.forget_if_answered();
        verdict
    }

    fn forget_if_answered(&mut self) {
        if self.misses.is_empty() {
            (self.tainted_until, self.unmarked_until, self.refresh) = Default::default();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Time = Time(1_000);
    const MEMORY_ENDS: Time = Time(11_000);
    const LEASE: Duration = Duration::from_secs(5);

    fn missed_by(connections: &[ConnectionId]) -> Ledger<()> {
        let mut ledger = Ledger::default();
        connections.iter().for_each(|&connection| ledger.give_miss(connection, MEMORY_ENDS, None));
        ledger
    }

    /// `None` for a plain write.
    fn is_kept(ledger: &mut Ledger<()>, connection: ConnectionId) -> Option<bool> {
        ledger.fill(connection, Writing::Whole, true, NOW, LEASE).map(|verdict| !verdict.dropped)
    }

    #[test]
    fn each_miss_makes_one_write_a_fill() {
        let mut ledger = missed_by(&[1, 2]);
        assert_eq!(
            [2, 1, 1].map(|connection| is_kept(&mut ledger, connection)),
            [Some(true), Some(true), None]
        );
        assert!(ledger.is_idle());
    }

    #[test]
    fn no_fill_is_kept_while_a_miss_from_before_a_delete_may_be_unanswered() {
        let mut ledger = missed_by(&[1]);
        ledger.void();
        ledger.give_miss(2, MEMORY_ENDS, None);
        assert_eq!([2, 1].map(|connection| is_kept(&mut ledger, connection)), [Some(false); 2]);
        ledger.give_miss(3, MEMORY_ENDS, None);
        assert_eq!(is_kept(&mut ledger, 3), Some(true));
    }

    #[test]
    fn a_new_generation_is_a_delete_elsewhere() {
        let mut ledger = missed_by(&[1]);
        ["a", "a", "b"].into_iter().for_each(|generation| ledger.saw_generation(generation.into()));
        assert_eq!(is_kept(&mut ledger, 1), Some(false));
    }

    #[test]
    fn an_old_miss_stops_counting_when_it_is_forgotten_or_its_connection_closes() {
        let endings: [fn(&mut Ledger<()>); 2] =
            [|ledger| _ = ledger.expire(MEMORY_ENDS), |ledger| ledger.disconnect(1)];
        for end in endings {
            let mut ledger = missed_by(&[1]);
            ledger.void();
            end(&mut ledger);
            ledger.give_miss(2, Time::NEVER, None);
            assert_eq!(is_kept(&mut ledger, 2), Some(true));
        }
    }

    #[test]
    fn a_pool_may_send_the_next_fill_on_the_last_holders_connection() {
        let mut ledger = missed_by(&[1]);
        assert_eq!(is_kept(&mut ledger, 2), Some(true));
        ledger.give_miss(3, MEMORY_ENDS, None);
        assert_eq!(is_kept(&mut ledger, 1), Some(true));
    }

    #[test]
    fn an_update_that_passed_for_the_fill_is_not_undone_by_the_real_one() {
        let mut ledger = missed_by(&[1]);
        assert_eq!(
            [2, 3, 1].map(|connection| is_kept(&mut ledger, connection)),
            [Some(true), None, Some(false)]
        );
    }

    #[test]
    fn the_rest_of_a_dropped_fill_is_dropped() {
        let mut ledger = missed_by(&[1]);
        assert!(!ledger.fill(1, Writing::Collection, false, NOW, LEASE).unwrap().dropped);
        ledger.settle(1, false);
        assert!(ledger.fill(2, Writing::Collection, false, NOW, LEASE).unwrap().dropped);
        assert!(ledger.fill(2, Writing::OnlyTtl, true, NOW, LEASE).unwrap().dropped);
        assert_eq!(ledger.fill(2, Writing::Collection, false, NOW, LEASE), None);
    }

    fn keeps_part(ledger: &mut Ledger<()>, connection: ConnectionId, now: Time) -> Option<bool> {
        ledger.expire(now);
        let verdict = ledger.fill(connection, Writing::Collection, false, now, LEASE);
        verdict.map(|verdict| !verdict.dropped)
    }

    #[test]
    fn steady_updates_after_a_fill_stop_counting_as_parts_of_it() {
        let mut ledger = missed_by(&[1]);
        let after = |seconds| keeps_part(&mut ledger, 1, NOW + Duration::from_secs(seconds));
        assert_eq!([0, 3, 6].map(after), [Some(true), Some(true), None]);
    }

    #[test]
    fn a_slow_dropped_fill_is_dropped_to_its_end() {
        let mut ledger = missed_by(&[1]);
        ledger.void();
        let after = |seconds| keeps_part(&mut ledger, 1, NOW + Duration::from_secs(seconds));
        assert_eq!([0, 4, 8, 12].map(after), [Some(false); 4]);
    }

    #[test]
    fn only_the_connection_with_the_early_miss_replaces_a_live_hash() {
        for (connection, kept) in [(1, true), (2, false)] {
            let mut ledger = missed_by(&[]);
            ledger.give_miss(1, MEMORY_ENDS, Some(String::new()));
            assert_eq!(keeps_part(&mut ledger, connection, NOW), Some(kept));
        }
    }

    #[test]
    fn a_key_is_given_up_after_two_lapses_until_it_is_filled() {
        let mut ledger = missed_by(&[]);
        for worth_it in [true, false] {
            ledger.grant(1, NOW, None);
            assert!(ledger.expire(NOW));
            assert_eq!(ledger.is_worth_waiting_for(), worth_it);
        }
        ledger.value_found();
        assert!(ledger.is_worth_waiting_for());
    }
}
