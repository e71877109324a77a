//! Everything that L1 holds for one Redis key.

use std::{
    borrow::Borrow,
    hash::{Hash, Hasher},
    sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed},
};

use bytes::Bytes;

use super::{
    Saving, Slot, Tag,
    packed::{MAX_PACKED, Packed},
    payoff::Payoff,
    place::Place,
    slot::PrehashedMap,
};
use crate::clock::Time;

/// Bounds the time that dropping or trimming one key can take.
const MAX_REPLIES: usize = 32 * 1024;
/// What an allocator adds to a block, on average.
const ALLOCATION: usize = 16;

/// How many passes of the clock hand the entry survives.
const LIVES: u8 = 0b11;
const USED_SINCE_SWEEP: u8 = 0b100;
/// A reply was made to expire ahead of its key, to have the key refreshed.
const EXPIRES_EARLY: u8 = 0b1000;
/// The bits from here up count what hits have saved since the key last changed.
const SAVED_SHIFT: u8 = 4;
const MAX_SAVED: u8 = u8::MAX >> SAVED_SHIFT;
/// With this many lives, a key is hot.
const HOT: u8 = 2;

#[derive(Clone, Copy, Debug)]
pub enum Body<'a> {
    Small(&'a [u8]),
    Large(&'a Bytes),
}

impl Body<'_> {
    pub fn to_bytes(self) -> Bytes {
        match self {
            Self::Small(bytes) => Bytes::copy_from_slice(bytes),
            Self::Large(bytes) => bytes.clone(),
        }
    }
}

/// An entry outlives its replies for a while, to remember whether loading the key pays.
#[derive(Debug)]
pub(super) struct Entry {
    replies: Replies,
    /// Kept here and not as a map's key, where padding would make it cost a word.
    pub place: Place,
    /// Written only when it changes, so hot entries' cache lines stay shared between cores.
    heat: AtomicU8,
    payoff: Payoff,
}

impl Borrow<Place> for Entry {
    #[inline]
    fn borrow(&self) -> &Place {
        &self.place
    }
}

impl Hash for Entry {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.place.hash(state);
    }
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        self.place == other.place
    }
}

impl Eq for Entry {}

#[derive(Debug)]
enum Replies {
    /// The usual case, in one allocation: see [`Packed`]. Empty if there is no reply.
    One(Box<[u8]>),
    Many(Box<Many>),
}

impl Default for Replies {
    fn default() -> Self {
        Self::One(Box::default())
    }
}

#[derive(Debug)]
struct Many {
    key: Box<[u8]>,
    by_hash: PrehashedMap<u64, Reply>,
    reply_bytes: usize,
}

#[derive(Debug)]
struct Reply {
    tag: Tag,
    arguments: Box<[u8]>,
    body: Bytes,
    expires: Time,
    hit_since_trim: AtomicBool,
}

impl Reply {
    fn bytes(&self) -> usize {
        self.arguments.len() + self.body.len() + 3 * ALLOCATION
    }
}

impl Many {
    #[inline(never)]
    fn get(&self, slot: &Slot<'_>) -> Option<(Body<'_>, Time)> {
        let reply = self.by_hash.get(&slot.reply_hash())?;
        if (reply.tag, &*self.key, &*reply.arguments) != (slot.tag, slot.key, slot.arguments) {
            return None;
        }
        if !reply.hit_since_trim.load(Relaxed) {
            reply.hit_since_trim.store(true, Relaxed);
        }
        let small = reply.body.len() <= MAX_PACKED;
        Some((
            if small { Body::Small(&reply.body) } else { Body::Large(&reply.body) },
            reply.expires,
        ))
    }

    fn insert(&mut self, slot: &Slot<'_>, body: &[u8], expires: Time) {
        let reply = Reply {
            tag: slot.tag,
            arguments: slot.arguments.into(),
            // A copy, since a slice would keep the whole read buffer alive.
            body: Bytes::copy_from_slice(body),
            expires,
            hit_since_trim: AtomicBool::new(false),
        };
        self.reply_bytes += reply.bytes();
        self.reply_bytes -=
            self.by_hash.insert(slot.reply_hash(), reply).map_or(0, |old| old.bytes());
    }

    fn retain(&mut self, keep: impl Fn(&Reply) -> bool) {
        self.by_hash.retain(|_, reply| keep(reply));
        self.by_hash.shrink_to(self.by_hash.len() * 2);
        self.reply_bytes = self.by_hash.values().map(Reply::bytes).sum();
    }
}

impl Entry {
    pub fn new(place: Place, payoff: Payoff) -> Self {
        Self { replies: Replies::default(), place, heat: AtomicU8::new(0), payoff }
    }

    /// The reply for `slot`, and when it expires, unless it has.
    #[inline(always)]
    pub fn peek(&self, slot: &Slot<'_>, now: Time) -> Option<(Body<'_>, Time)> {
        let (body, expires) = match &self.replies {
            Replies::One(bytes) => {
                let packed = Packed::read(bytes)?;
                packed.answers(slot).then_some((Body::Small(packed.body), packed.expires))?
            }
            Replies::Many(many) => many.get(slot)?,
        };
        (now < expires).then_some((body, expires))
    }

    /// Likewise, counted as a hit.
    #[inline(always)]
    pub fn get(&self, slot: &Slot<'_>, now: Time, saving: Saving) -> Option<(Body<'_>, Time)> {
        let (body, expires) = self.peek(slot, now)?;
        let heat = self.heat.load(Relaxed);
        let saved = ((heat >> SAVED_SHIFT) + saving as u8).min(MAX_SAVED) << SAVED_SHIFT;
        let warmer =
            saved | heat & EXPIRES_EARLY | USED_SINCE_SWEEP | ((heat & LIVES) + 1).min(LIVES);
        if warmer != heat {
            self.heat.store(warmer, Relaxed);
        }
        Some((body, expires))
    }

    /// Reads a byte of each cache line of a small reply, to have them on their way.
    #[inline]
    pub fn touch(&self) -> u8 {
        match &self.replies {
            Replies::One(bytes) if let [first, .., last] = **bytes => {
                first ^ last ^ bytes[bytes.len() / 2]
            }
            _ => 0,
        }
    }

    /// Keeps `body`, within `share` bytes for the whole key.
    pub fn put(&mut self, slot: &Slot<'_>, body: &[u8], expires: Time, now: Time, share: usize) {
        let empty =
            || Many { key: slot.key.into(), by_hash: PrehashedMap::default(), reply_bytes: 0 };
        let new = Packed::new(slot, body, expires);
        let mut many = match std::mem::take(&mut self.replies) {
            Replies::Many(many) if *many.key == *slot.key => many,
            Replies::One(ref bytes)
                if let Some(old) = Packed::read(bytes)
                    && old.key == slot.key
                    && now < old.expires
                    && !old.answers(slot) =>
            {
                if let Some(both) = old.joined_with(new).and_then(|both| both.write()) {
                    self.replies = Replies::One(both);
                    return;
                }
                let mut many = Box::new(empty());
                for tag in [old.tag, old.twin] {
                    many.insert(
                        &Slot { tag, arguments: old.arguments, ..*slot },
                        old.body,
                        old.expires,
                    );
                }
                many
            }
            _ => match new.write() {
                Some(packed) => {
                    self.replies = Replies::One(packed);
                    return;
                }
                None => Box::new(empty()),
            },
        };
        // The first pass drops what was not hit. A second, needed only if most was, drops the rest.
        while !many.by_hash.is_empty()
            && (many.by_hash.len() >= MAX_REPLIES || many.reply_bytes + body.len() > share)
        {
            many.retain(|reply| reply.hit_since_trim.swap(false, Relaxed) && fastrand::u8(..4) > 0);
        }
        many.insert(slot, body, expires);
        self.replies = Replies::Many(many);
    }

    /// Drops the replies because the key has changed. If it had any, tells how its loads pay.
    pub fn invalidate(&mut self) -> Option<Payoff> {
        if self.is_empty() {
            return None;
        }
        self.replies = Replies::default();
        let heat = self.heat.get_mut();
        self.payoff.settle(*heat >> SAVED_SHIFT);
        *heat &= LIVES | USED_SINCE_SWEEP;
        Some(self.payoff)
    }

    /// Notes a load that left nothing to hit.
    pub fn strike(&mut self) {
        self.payoff.settle(0);
    }

    /// Counts a miss, and tells whether it is too soon to load the key again.
    pub fn is_resting(&mut self) -> bool {
        *self.heat.get_mut() |= USED_SINCE_SWEEP;
        self.payoff.is_resting()
    }

    pub fn expire_early(&mut self) {
        *self.heat.get_mut() |= EXPIRES_EARLY;
    }

    /// Tells, once, that the key is hot and a reply has expired ahead of it.
    pub fn take_due(&mut self, now: Time) -> bool {
        let heat = self.heat.get_mut();
        let has_expired = || match &self.replies {
            Replies::One(bytes) => Packed::read(bytes).is_none_or(|packed| now >= packed.expires),
            Replies::Many(many) => many.by_hash.values().take(16).any(|reply| now >= reply.expires),
        };
        let is_due = *heat & EXPIRES_EARLY != 0 && *heat & LIVES >= HOT && has_expired();
        *heat &= if is_due { !EXPIRES_EARLY } else { u8::MAX };
        is_due
    }

    /// The clock hand passes. Tells whether the entry had a life left.
    pub fn spend_life(&mut self) -> bool {
        let heat = self.heat.get_mut();
        let alive = *heat & LIVES > 0;
        *heat -= u8::from(alive);
        alive
    }

    /// Drops expired replies, and tells whether the key was read since the last call.
    pub fn sweep(&mut self, now: Time) -> bool {
        let all_expired = match &mut self.replies {
            Replies::One(bytes) => Packed::read(bytes).is_some_and(|packed| now >= packed.expires),
            Replies::Many(many) => {
                many.retain(|reply| now < reply.expires);
                many.by_hash.is_empty()
            }
        };
        if all_expired {
            self.replies = Replies::default();
        }
        let heat = self.heat.get_mut();
        let used = *heat & USED_SINCE_SWEEP != 0;
        *heat &= !USED_SINCE_SWEEP;
        used
    }

    /// The db and the name of the key, while it has a reply.
    pub fn name(&self) -> Option<(u32, &[u8])> {
        match &self.replies {
            Replies::One(bytes) => Packed::read(bytes).map(|packed| (packed.tag.db(), packed.key)),
            Replies::Many(many) => Some((many.by_hash.values().next()?.tag.db(), &many.key)),
        }
    }

    pub fn is_empty(&self) -> bool {
        matches!(&self.replies, Replies::One(bytes) if bytes.is_empty())
    }

    /// Memory held outside the table.
    pub fn bytes(&self) -> usize {
        match &self.replies {
            Replies::One(bytes) if bytes.is_empty() => 0,
            Replies::One(bytes) => bytes.len() + ALLOCATION,
            Replies::Many(many) => {
                let table = (many.by_hash.capacity() * 8 / 7 + 1) * (size_of::<(u64, Reply)>() + 1);
                size_of::<Many>() + many.key.len() + table + many.reply_bytes + 3 * ALLOCATION
            }
        }
    }
}
