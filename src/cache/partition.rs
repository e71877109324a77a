//! The part of L1 that one link fills and keeps true.

use std::{
    ops::RangeInclusive,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};

use super::{
    Body, Budget, Garbage, KeyHash, Loaded, METRICS, Position, Saving, Slot, Sweep, Ticket,
    entry::Entry,
    history::History,
    slot::PrehashedMap,
    store::Store,
    ticket::Tickets,
    tracking::{Allowance, TrackedNames},
};
use crate::clock::Time;

/// Each such read costs Redis a PTTL, so traffic that L1 cannot help gets only so many.
const SHARED_READS_PER_SECOND: usize = 2_000;

/// How much a missed read is worth.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Interest {
    /// Just forward it.
    None,
    /// Learn the key's TTL too, so that readers who come meanwhile can share the reply.
    Share,
    /// Have Redis track the key, and keep the reply.
    Keep,
}

/// What a load brought for one of its keys.
#[derive(Clone, Copy, Debug)]
pub enum Fetched<'a> {
    /// With `early`, it expires ahead of its key, and [`Partition::take_due`] then says so.
    /// With a `deadline`, which is its key's own, it may be served from a reserve until then.
    Reply { body: &'a [u8], expires: Time, early: bool, deadline: Option<Time> },
    /// A reply that cannot be kept, such as a huge one. The key is loaded less often.
    Unfit,
    /// Nothing was meant to be kept, or the link failed.
    Nothing,
}

pub struct Partition {
    pub(super) store: Arc<Store>,
    pub(super) budget: Arc<Budget>,
    /// Held across every change to the store, so a commit and an invalidation never interleave.
    ledger: Mutex<Ledger>,
    position: AtomicU64,
}

struct Ledger {
    tickets: Tickets,
    watches: PrehashedMap<KeyHash, (watch::Sender<()>, Position)>,
    history: History,
    tracked: TrackedNames,
    shared_reads: Allowance,
}

impl Partition {
    pub fn new(budget: Arc<Budget>, tracked_keys: usize) -> Self {
        let ledger = Ledger {
            tickets: Tickets::default(),
            watches: PrehashedMap::default(),
            history: History::default(),
            tracked: TrackedNames::new(tracked_keys),
            shared_reads: Allowance::new(SHARED_READS_PER_SECOND, Duration::from_secs(1)),
        };
        Self {
            store: Store::new(Arc::clone(&budget)),
            budget,
            ledger: ledger.into(),
            position: 0.into(),
        }
    }

    /// Lends `read` the reply for `slot` and its expiry. `read` must not call back into L1.
    #[inline]
    pub fn get<T>(
        &self,
        slot: &Slot<'_>,
        now: Time,
        saving: Saving,
        read: impl FnOnce(Body<'_>, Time) -> T,
    ) -> Option<T> {
        self.store.get(slot, now, saving, read)
    }

    /// Like [`Self::get`], for an onlooker: the key gets no warmer.
    pub fn peek<T>(
        &self,
        slot: &Slot<'_>,
        now: Time,
        read: impl FnOnce(Body<'_>) -> T,
    ) -> Option<T> {
        self.store.peek(slot, now, read)
    }

    /// [`Self::get`] for a batch of slots, each in its own partition, faster. It stops at the first
    /// miss, or when `read` says so.
    #[inline]
    pub fn get_run(
        wanted: &[(&Self, Slot<'_>)],
        now: Time,
        saving: Saving,
        read: impl FnMut(Body<'_>) -> bool,
    ) -> usize {
        Store::get_run(wanted, now, saving, read)
    }

    /// How far the link has been read. Every invalidation up to there has been applied.
    #[inline]
    pub fn position(&self) -> Position {
        self.position.load(Ordering::Acquire)
    }

    pub fn advance_to(&self, position: Position) {
        self.position.store(position, Ordering::Release);
    }

    /// Whether values that were true at `from` are known to be true at `to`.
    pub fn unchanged(&self, keys: &[KeyHash], from: Position, to: Position) -> bool {
        to <= from || self.ledger.lock().history.unchanged(keys, from, to)
    }

    /// Whether it holds nothing that could be stale, and no load that could become so.
    pub fn is_idle(&self) -> bool {
        let ledger = self.ledger.lock();
        ledger.tickets.is_empty() && self.store.is_empty()
    }

    /// Counts a miss on `slot`, and says how to serve it.
    pub fn interest(
        &self,
        slot: &Slot<'_>,
        now: Time,
        may_track: impl FnOnce() -> bool,
    ) -> Interest {
        let pays =
            !self.store.is_resting(slot.hash) && self.budget.doorkeeper.has_seen(slot.reply_hash());
        let mut ledger = self.ledger.lock();
        if !ledger.tickets.has_room_for(slot.hash) {
            Interest::None
        } else if pays && ledger.tracked.admit(slot.hash, now, may_track) {
            Interest::Keep
        } else if ledger.shared_reads.take(now) {
            Interest::Share
        } else {
            Interest::None
        }
    }

    /// Tells one reader that a hot key will soon expire in Redis.
    pub fn take_due(&self, hash: KeyHash, now: Time) -> bool {
        self.store.take_due(hash, now)
    }

    /// Gives a channel that closes when the key is next invalidated, and from where on the link
    /// that holds. For the first watcher, `track` must have Redis track the key and say where.
    pub fn watch(
        &self,
        hash: KeyHash,
        track: impl FnOnce() -> Position,
    ) -> (watch::Receiver<()>, Position) {
        let mut ledger = self.ledger.lock();
        let (channel, position) =
            ledger.watches.entry(hash).or_insert_with(|| (watch::Sender::new(()), track()));
        (channel.subscribe(), *position)
    }

    /// Whether a read and its reply of this size may be kept.
    pub fn can_hold(&self, bytes: usize) -> bool {
        bytes <= self.budget.key_share()
    }

    /// Call under the link's lock, as the load is queued, so that tickets and writes keep its order.
    pub fn issue(&self, ticket: &Arc<Ticket>, keys: impl Iterator<Item = KeyHash>) {
        let mut ledger = self.ledger.lock();
        keys.for_each(|hash| ledger.tickets.issue(hash, ticket));
    }

    /// Waits for a load of `request` that is in flight, if its reply can be right for a reader
    /// whose earlier commands reach to `frontier`. Also gives that load's positions.
    pub fn join(
        &self,
        slot: &Slot<'_>,
        request: &[u8],
        frontier: Position,
    ) -> Option<(oneshot::Receiver<Loaded>, RangeInclusive<Position>)> {
        let ledger = self.ledger.lock();
        let ticket = ledger.tickets.find(slot.hash, slot.tag, request)?;
        // Nothing would tell that an untracked reply has aged, so it must still lie ahead.
        let lies_ahead =
            frontier <= *ticket.positions.end() && self.position() < *ticket.positions.end();
        (ticket.tracked || lies_ahead).then(|| (ticket.join(), ticket.positions.clone()))
    }

    /// The one way into L1. Ends the load: keeps each part whose key no write has voided since the
    /// ticket was issued, then answers the readers who joined.
    pub fn commit<'a>(
        &self,
        ticket: &Ticket,
        parts: impl Iterator<Item = (Slot<'a>, Fetched<'a>)>,
        loaded: &Loaded,
        now: Time,
    ) {
        let share = self.budget.key_share();
        let mut ledger = self.ledger.lock();
        for (slot, fetched) in parts {
            match (ledger.tickets.redeem(slot.hash, ticket), fetched) {
                (_, Fetched::Nothing) => {}
                (true, Fetched::Reply { body, expires, early, deadline }) => {
                    self.store.update(slot.hash, |entry| {
                        entry.put(&slot, body, expires, now, share);
                        if let Some(deadline) = deadline {
                            entry.note_deadline(&slot, deadline, expires, now, share);
                        }
                        if early {
                            entry.expire_early();
                        }
                    });
                }
                _ => self.store.update(slot.hash, Entry::strike),
            }
        }
        drop(ledger);
        ticket.answer(loaded);
        self.budget.enforce();
    }

    /// A write to the key is being queued on the link. Redis answers it before announcing it.
    pub fn void(&self, hash: KeyHash) {
        let mut ledger = self.ledger.lock();
        ledger.tickets.void(hash, Position::MAX);
        self.store.invalidate(hash);
    }

    /// Redis has announced a change. Loads that it has yet to answer will see that change.
    pub fn invalidate(&self, hash: KeyHash) {
        METRICS.invalidations.increment(1);
        let position = self.position();
        let mut ledger = self.ledger.lock();
        ledger.history.record(position, hash);
        ledger.watches.remove(&hash);
        if !ledger.tickets.void(hash, position) {
            ledger.tracked.forget(hash);
        }
        self.store.invalidate(hash);
    }

    /// Drops every reply and voids every ticket.
    pub fn flush(&self) -> Garbage {
        let mut ledger = self.ledger.lock();
        METRICS.flushes.increment(u64::from(!self.store.is_empty()));
        ledger.history.forget(self.position());
        ledger.tickets.void_all();
        ledger.watches.clear();
        self.store.clear()
    }

    pub fn has_tracked_names(&self) -> bool {
        self.ledger.lock().tracked.len() > 0
    }

    /// Redis tracks no more names than this, for all its clients together.
    pub fn cap_tracked_names(&self, most: usize) {
        self.ledger.lock().tracked.truncate(most);
    }

    pub fn sweep(&self, count: usize, now: Time) -> Sweep {
        let sweep = self.store.sweep(count, now);
        if sweep.finished {
            self.ledger.lock().watches.retain(|_, (channel, _)| !channel.is_closed());
        }
        sweep
    }
}
