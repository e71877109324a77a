//! The cache keys that are being refilled through this sidecar.

use std::{
    collections::hash_map::Entry,
    hash::BuildHasher,
    ops::Deref,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64},
    },
};

use bytes::Bytes;
use foldhash::{HashMap, fast::RandomState};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use super::{
    CacheRule,
    claim::Attempt,
    ledger::{ConnectionId, Ledger},
    lookout::Post,
    origin::Flight,
    scripts,
};
use crate::{
    clock::Time,
    control::{Lock, Router},
};

/// Beyond this, a miss takes no lease. It also bounds the markers and locks kept in Redis.
const MAX_KEYS: usize = 64 * 1024;

type Shard = HashMap<(u32, Bytes), Arc<Refill>>;

pub struct Table {
    shards: [Mutex<Shard>; Self::SHARDS],
    hasher: RandomState,
}

pub struct Refill {
    pub db: u32,
    pub key: Bytes,
    pub rule: Arc<CacheRule>,
    ledger: Mutex<Ledger<Lock>>,
    /// Told when a lease held here ends.
    pub released: Arc<Notify>,
    /// Held while Redis is asked, so that a crowd asks once. Keeps the last answer.
    pub attempt: tokio::sync::Mutex<Option<Attempt>>,
    pub attempts: AtomicU64,
    pub post: Post,
    /// Likewise for loads from an origin.
    pub flight: tokio::sync::Mutex<Option<Flight>>,
    pub flights_begun: AtomicU64,
    pub flights_ended: AtomicU64,
    /// A claim has gone through, and nothing forbids keeping a fill.
    pub is_cacheable: AtomicBool,
}

/// Keeps a key in the table. The last one to go takes out a key with nothing to remember.
#[derive(Clone)]
pub struct Handle {
    refill: Arc<Refill>,
    table: Arc<Table>,
}

impl Default for Table {
    fn default() -> Self {
        Self { shards: std::array::from_fn(|_| Mutex::default()), hasher: RandomState::default() }
    }
}

impl Table {
    pub const SHARDS: usize = 64;

    pub fn find(self: &Arc<Self>, db: u32, key: &Bytes) -> Option<Handle> {
        let refill = Arc::clone(self.shard(key).get(&(db, key.clone()))?);
        Some(Handle { refill, table: Arc::clone(self) })
    }

    /// `None` if the table is full.
    pub fn enter(self: &Arc<Self>, db: u32, key: &[u8], rule: &Arc<CacheRule>) -> Option<Handle> {
        let (mut shard, key) = (self.shard(key), Bytes::copy_from_slice(key));
        let has_room = shard.len() < MAX_KEYS / Self::SHARDS;
        let refill = match shard.entry((db, key.clone())) {
            Entry::Occupied(known) => Arc::clone(known.get()),
            Entry::Vacant(_) if !has_room => return None,
            Entry::Vacant(place) => Arc::clone(place.insert(Refill::new(db, key, rule))),
        };
        Some(Handle { refill, table: Arc::clone(self) })
    }

    /// For a write that is judged like a fill, though the table has no record of its key.
    pub fn detached(self: &Arc<Self>, db: u32, key: &Bytes, rule: &Arc<CacheRule>) -> Handle {
        Handle { refill: Refill::new(db, key.clone(), rule), table: Arc::clone(self) }
    }

    pub fn all(&self) -> Vec<Arc<Refill>> {
        self.shards
            .iter()
            .flat_map(|shard| shard.lock().values().cloned().collect::<Vec<_>>())
            .collect()
    }

    pub fn sweep(&self, shard: usize, now: Time) {
        self.shards[shard]
            .lock()
            .retain(|_, refill| !refill.ledger(now).is_idle() || Arc::strong_count(refill) > 1);
    }

    fn shard(&self, key: &[u8]) -> MutexGuard<'_, Shard> {
        self.shards[self.hasher.hash_one(key) as usize % Self::SHARDS].lock()
    }
}

impl Refill {
    fn new(db: u32, key: Bytes, rule: &Arc<CacheRule>) -> Arc<Self> {
        let (ledger, released, attempt, attempts) = Default::default();
        let (flight, flights_begun, flights_ended) = Default::default();
        Arc::new(Self {
            db,
            key,
            rule: Arc::clone(rule),
            ledger,
            released,
            attempt,
            attempts,
            flight,
            flights_begun,
            flights_ended,
            post: Post::default(),
            is_cacheable: false.into(),
        })
    }

    /// The ledger as it stands at `now`.
    pub fn ledger(&self, now: Time) -> MutexGuard<'_, Ledger<Lock>> {
        let mut ledger = self.ledger.lock();
        self.rule.metrics.lapses.increment(ledger.expire(now).into());
        ledger
    }

    /// Ends the lease if `holder` has it, and wakes those who wait, here and elsewhere.
    pub fn release(self: &Arc<Self>, holder: ConnectionId, upstream: &Router) {
        if let Some(releasing) = self.releasing(Some(holder), upstream)
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            // Ends by itself: each call on a pool has a timeout.
            runtime.spawn(releasing);
        }
    }

    /// Ends the lease here, whoever has it if `holder` is `None`, and gives what is left to do in Redis.
    pub fn releasing(
        self: &Arc<Self>,
        holder: Option<ConnectionId>,
        upstream: &Router,
    ) -> Option<impl Future<Output = ()> + use<>> {
        let lock = {
            let mut ledger = self.ledger.lock();
            let holder = holder.or(ledger.holder().map(|(holder, _)| holder))?;
            ledger.release(holder)?
        };
        let Some(lock) = lock else {
            self.released.notify_waiters();
            return None;
        };
        let (refill, upstream) = (Arc::clone(self), upstream.clone());
        Some(async move {
            lock.release().await;
            refill.released.notify_waiters();
            let _ = upstream.ask::<()>(scripts::wake_waiters(refill.db, &refill.key)).await;
        })
    }
}

impl Deref for Handle {
    type Target = Arc<Refill>;

    fn deref(&self) -> &Arc<Refill> {
        &self.refill
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        let mut shard = self.table.shard(&self.key);
        if Arc::strong_count(&self.refill) == 2 && self.refill.ledger.lock().is_idle() {
            shard.remove(&(self.db, self.key.clone()));
        }
    }
}
