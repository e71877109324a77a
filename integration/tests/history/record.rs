//! What all clients have been told so far, and what each promise therefore demands of a read.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Instant;

use parking_lot::Mutex;

use super::places::{Id, PLACES, Usage};
use super::register::{Demand, Fate, MILLISECOND, Moment, NEVER, Register, SECOND, Version};

/// Redis and the sidecar each count TTLs in whole milliseconds.
const TTL_ROUNDING: Moment = 3 * MILLISECOND;

/// A moment that only moves forward.
#[derive(Debug, Default)]
pub struct Latest(AtomicU64);

impl Latest {
    pub fn get(&self) -> Moment {
        self.0.load(SeqCst)
    }

    pub fn raise(&self, moment: Moment) {
        self.0.fetch_max(moment, SeqCst);
    }
}

/// When something last went on.
#[derive(Debug, Default)]
pub struct Period(AtomicU64);

impl Period {
    pub fn reaches(&self, moment: Moment) -> bool {
        self.0.load(SeqCst) >= moment.max(1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Ordered,
    Strict,
    /// Redis itself. A fault found here is a write that was lost, or a fault in the checker.
    Direct,
}

/// One sidecar, or the way around them all.
pub struct Door {
    pub kind: Kind,
    pub addrs: Mutex<Vec<SocketAddr>>,
    /// A reply that it has delivered left Redis at this moment or later.
    pub heard: Latest,
    /// For each register, when the latest write that it answered, or showed, was sent.
    wrote: Vec<Latest>,
    showed: Vec<Latest>,
    pub acknowledged: AtomicU64,
    pub refused: AtomicU64,
}

impl Door {
    pub fn new(kind: Kind, addrs: Vec<SocketAddr>) -> Self {
        let each = || PLACES.iter().map(|_| Latest::default()).collect();
        Self {
            kind,
            addrs: addrs.into(),
            heard: Latest::default(),
            wrote: each(),
            showed: each(),
            acknowledged: 0.into(),
            refused: 0.into(),
        }
    }

    pub fn knowledge(&self, id: Id) -> Knowledge {
        Knowledge {
            wrote: self.wrote[id].get(),
            showed: self.showed[id].get(),
            heard: self.heard.get(),
        }
    }
}

/// What a door had delivered before a read was sent.
#[derive(Clone, Copy, Debug, Default)]
pub struct Knowledge {
    pub wrote: Moment,
    pub showed: Moment,
    pub heard: Moment,
}

/// A counter that one client increments, which shows a write that ran twice.
#[derive(Debug)]
pub struct Tally {
    pub key: String,
    pub started: Moment,
    pub acknowledged: i64,
    /// Whether one more increment may have run.
    pub is_in_doubt: bool,
}

pub struct Record {
    pub doors: Vec<Door>,
    registers: Vec<Mutex<Register>>,
    epoch: Instant,
    /// The last holder of the lock still had it at this moment.
    pub lock_held_at: Latest,
    /// Redis was losing its data.
    pub erasing: Period,
    /// Keys were moving between nodes, which lengthens their TTLs.
    pub moving: Period,
    /// Something was changing that Redis does not announce.
    pub unannounced: Period,
    /// Each ended with one increment of unknown fate, or with the run.
    pub tallies: Mutex<Vec<Tally>>,
    /// Commands that were answered with no error.
    pub operations: AtomicU64,
    /// A bit for each client that is to send nothing for now.
    pub resting: AtomicU64,
    pub is_over: AtomicBool,
}

impl Record {
    pub fn new(doors: Vec<Door>) -> Self {
        Self {
            doors,
            registers: PLACES.iter().map(|_| Mutex::default()).collect(),
            epoch: Instant::now(),
            lock_held_at: Latest::default(),
            erasing: Period::default(),
            moving: Period::default(),
            unannounced: Period::default(),
            tallies: Mutex::default(),
            operations: 0.into(),
            resting: 0.into(),
            is_over: false.into(),
        }
    }

    pub fn now(&self) -> Moment {
        self.epoch.elapsed().as_nanos() as Moment
    }

    pub fn during(&self, period: &Period, fault: impl FnOnce()) {
        period.0.store(NEVER, SeqCst);
        fault();
        period.0.store(self.now(), SeqCst);
    }

    /// Runs a fault that deletes every register.
    pub fn erase(&self, fault: impl FnOnce()) {
        let begin = |id| (id, self.begin(id, NEVER, true).0);
        let deletes: Vec<_> = (0..PLACES.len()).map(begin).collect();
        self.during(&self.erasing, fault);
        for (id, version) in deletes {
            let mut register = self.registers[id].lock();
            let settled = register.settle(version, Fate::Acknowledged, self.now());
            settled.expect("an acknowledged write");
        }
    }

    /// Gives the version of a write that is about to be sent, and the time.
    pub fn begin(&self, id: Id, expires: Moment, deletes: bool) -> (Version, Moment) {
        let now = self.now();
        (self.registers[id].lock().begin(now, expires, deletes), now)
    }

    pub fn settle(&self, door: &Door, id: Id, (version, sent): (Version, Moment), mut fate: Fate) {
        if fate == Fate::Acknowledged {
            door.wrote[id].raise(sent);
            if PLACES[id].usage == Usage::Cached && door.kind != Kind::Direct {
                fate = Fate::Unknown;
            } else {
                door.heard.raise(sent);
            }
        }
        let settled = self.registers[id].lock().settle(version, fate, self.now());
        settled.unwrap_or_else(|fault| panic!("{fault}: {:?}, version {version}", PLACES[id]));
    }

    /// Checks a read that was sent at `sent`. Gives when the write that it shows was sent.
    pub fn read(
        &self,
        door: &Door,
        (id, version): (Id, Option<Version>),
        (sent, known): (Moment, Knowledge),
    ) -> Result<Moment, String> {
        let a_second_ago = sent.saturating_sub(SECOND);
        let demands = [
            ("promise 2", Demand::After(known.wrote)),
            ("promise 4", Demand::AsOf(a_second_ago)),
            ("promise 3", Demand::After(known.showed)),
            ("promise 3", Demand::AsOf(known.heard)),
            ("strict mode", Demand::AsOf(sent)),
        ];
        let is_deleted = matches!(PLACES[id].usage, Usage::Deleted | Usage::Cached);
        let demands = match door.kind {
            Kind::Direct => &[("promise 6", Demand::AsOf(sent))][..],
            // A delete of what SWAPDB has taken away changes nothing, and is not announced either.
            _ if is_deleted
                && self.erasing.reaches(a_second_ago)
                && self.unannounced.reaches(a_second_ago) =>
            {
                &demands[1..2]
            }
            _ if self.unannounced.reaches(a_second_ago) => &demands[..2],
            // Nor does it announce a key that is made on the node that is importing its slot.
            Kind::Ordered if version.is_none() && self.moving.reaches(a_second_ago) => {
                &demands[..2]
            }
            Kind::Ordered => &demands[..4],
            Kind::Strict => &demands,
        };
        let mut register = self.registers[id].lock();
        let Some(version) = version else {
            let may_vanish = matches!(PLACES[id].usage, Usage::Expiring | Usage::Cached);
            let demands = if may_vanish { &[] } else { demands };
            return register.read_nil(demands).map(|()| 0);
        };
        let write = register.read(version, demands, self.now())?;
        if sent > write.expires.saturating_add(TTL_ROUNDING) && !self.moving.reaches(write.sent) {
            return Err(format!("promise 5: it expired at {}", write.expires));
        }
        door.showed[id].raise(write.sent);
        door.heard.raise(write.sent);
        Ok(write.sent)
    }
}
