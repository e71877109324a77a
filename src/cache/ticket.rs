//! Loads in flight: who may join them, and which may still enter L1.

use std::{
    ops::RangeInclusive,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use bytes::Bytes;
use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::sync::oneshot;

use super::{KeyHash, Position, Tag, slot::PrehashedMap};
use crate::clock::Time;

/// Keeps the search for a load to join short, however many different reads one key gets.
const MAX_LOADS_PER_KEY: usize = 128;

/// What a load gives to those who wait for it.
#[derive(Clone, Debug)]
pub struct Loaded {
    pub reply: Bytes,
    /// When Redis would stop giving this reply. A reader who joined must not use it after that.
    pub expires: Time,
}

/// The right to put one load's reply into L1. A write to a key voids it for that key.
#[derive(Debug)]
pub struct Ticket {
    pub tag: Tag,
    /// The read, as it was sent.
    pub request: Bytes,
    /// Where its replies stand on the link; the read's own is the last.
    pub positions: RangeInclusive<Position>,
    /// Whether Redis will announce changes to all of its keys.
    pub tracked: bool,
    open: AtomicBool,
    joined: Mutex<Vec<oneshot::Sender<Loaded>>>,
}

impl Ticket {
    /// `open` lets others join, which needs the TTL of every key.
    pub fn new(
        tag: Tag,
        request: Bytes,
        positions: RangeInclusive<Position>,
        tracked: bool,
        open: bool,
    ) -> Arc<Self> {
        Arc::new(Self {
            tag,
            request,
            positions,
            tracked,
            open: open.into(),
            joined: Mutex::default(),
        })
    }

    pub fn has_company(&self) -> bool {
        !self.joined.lock().is_empty()
    }

    pub(super) fn join(&self) -> oneshot::Receiver<Loaded> {
        let (sender, receiver) = oneshot::channel();
        self.joined.lock().push(sender);
        receiver
    }

    pub(super) fn answer(&self, loaded: &Loaded) {
        for reader in std::mem::take(&mut *self.joined.lock()) {
            // A reader that has hung up does not concern the others.
            let _ = reader.send(loaded.clone());
        }
    }

    fn arguments(request: &[u8]) -> &[u8] {
        // Past the count, and the length and letters of the name, whose case may differ.
        request.splitn(4, |&byte| byte == b'\n').nth(3).unwrap_or_default()
    }
}

#[derive(Debug, Default)]
pub(super) struct Tickets {
    by_key: PrehashedMap<KeyHash, SmallVec<[Arc<Ticket>; 1]>>,
}

impl Tickets {
    pub fn is_empty(&self) -> bool {
        self.by_key.is_empty()
    }

    pub fn has_room_for(&self, hash: KeyHash) -> bool {
        self.by_key.get(&hash).is_none_or(|tickets| tickets.len() < MAX_LOADS_PER_KEY)
    }

    pub fn issue(&mut self, hash: KeyHash, ticket: &Arc<Ticket>) {
        let tickets = self.by_key.entry(hash).or_default();
        // A read may name one key any number of times.
        if !tickets.last().is_some_and(|last| Arc::ptr_eq(last, ticket)) {
            tickets.push(Arc::clone(ticket));
        }
    }

    /// The latest load of the same read that no write has voided.
    pub fn find(&self, hash: KeyHash, tag: Tag, request: &[u8]) -> Option<&Ticket> {
        let same = |ticket: &&Ticket| {
            ticket.tag == tag
                && ticket.open.load(Relaxed)
                && Ticket::arguments(&ticket.request) == Ticket::arguments(request)
        };
        self.by_key.get(&hash)?.iter().rev().map(Arc::as_ref).find(same)
    }

    /// Takes the ticket back, and tells whether it was still good for this key.
    pub fn redeem(&mut self, hash: KeyHash, ticket: &Ticket) -> bool {
        let mut found = false;
        self.remove(hash, |issued| {
            let this_one = !found && std::ptr::eq(issued, ticket);
            found |= this_one;
            this_one
        });
        found
    }

    /// Voids the key's loads that began at or before `position`, and tells whether any remain.
    pub fn void(&mut self, hash: KeyHash, position: Position) -> bool {
        self.remove(hash, |ticket| *ticket.positions.start() <= position)
    }

    pub fn void_all(&mut self) {
        self.by_key = PrehashedMap::default();
    }

    fn remove(&mut self, hash: KeyHash, mut matches: impl FnMut(&Ticket) -> bool) -> bool {
        let Some(tickets) = self.by_key.get_mut(&hash) else { return false };
        tickets.retain(|ticket| {
            let removed = matches(ticket);
            ticket.open.fetch_and(!removed, Relaxed);
            !removed
        });
        let remaining = !tickets.is_empty();
        if !remaining {
            self.by_key.remove(&hash);
        }
        remaining
    }
}
