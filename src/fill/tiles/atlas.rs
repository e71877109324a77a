//! One user's geo sets, from one flush to the next.

use std::{
    sync::{
        Arc, OnceLock, Weak,
        atomic::{
            AtomicBool,
            Ordering::{Relaxed, SeqCst},
        },
    },
    time::Duration,
};

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use smallvec::SmallVec;
use tokio::sync::Notify;

use super::{GeoSet, METRICS, Shelf, Tiler, report::Report, set::Account, upkeep};
use crate::{
    cache::{KeyHash, Occupant},
    clock::Time,
    feed::{Channel, Feed, NoFeed, Verdict},
    geo::{Millis, Ttls},
    upstream::{Link, Subscriber},
};

/// Upkeep visits every set, and Redis tracks or publishes for each. Further keys get no tiles.
const MAX_SETS: usize = 16 * 1024;
const MAX_KEY_LEN: usize = 1024;
/// Eviction visits every set, so it frees at least this share of the tiles. Searches wait for it,
/// so that is no more than these bytes.
const EVICTED_AT_ONCE: usize = 32;
const EVICTED_BYTES_AT_ONCE: usize = 256 * 1024;

/// By name alone, as Redis's invalidations are.
pub(super) type Sets = HashMap<KeyHash, SmallVec<[Arc<GeoSet>; 1]>>;

pub struct Atlas {
    pub(super) tiler: Arc<Tiler>,
    pub(super) shared: Weak<Link>,
    /// Unset until Redis has been asked.
    pub(super) source: OnceLock<Result<Arc<Feed>, NoFeed>>,
    pub(super) sets: RwLock<Sets>,
    pub(super) fetched: AtomicBool,
    pub(super) retirement: Notify,
    pub(super) report: Mutex<Report>,
    retired: AtomicBool,
    account: Arc<Account>,
}

impl Atlas {
    /// Its upkeep task owns it.
    pub(super) fn start(tiler: Arc<Tiler>, shared: &Arc<Link>) -> Arc<Self> {
        let account = Arc::new(Account { budget: Arc::clone(&tiler.budget), bytes: 0.into() });
        let (source, sets, fetched, retirement, report, retired) = Default::default();
        let shared = Arc::downgrade(shared);
        let atlas = Arc::new(Self {
            tiler,
            shared,
            source,
            sets,
            fetched,
            retirement,
            report,
            retired,
            account,
        });
        atlas.tiler.budget.admit(Arc::<Self>::downgrade(&atlas));
        tokio::spawn(upkeep::run(Arc::clone(&atlas)));
        atlas
    }

    /// The atlas of the link's user, if it has one.
    #[inline]
    pub fn of(link: &Link) -> Option<Arc<Self>> {
        link.follower::<Shelf>()?.current()
    }

    pub(super) fn live(atlas: &Weak<Self>) -> Option<Arc<Self>> {
        atlas.upgrade().filter(|atlas| !atlas.is_retired())
    }

    pub fn is_retired(&self) -> bool {
        self.retired.load(SeqCst)
    }

    pub(super) fn retire(&self) {
        self.retired.store(true, SeqCst);
        self.feed().inspect(|feed| feed.close());
        self.retirement.notify_one();
    }

    pub fn feed(&self) -> Option<&Arc<Feed>> {
        self.source.get()?.as_ref().ok()
    }

    pub fn may_have_feed(&self) -> bool {
        self.source.get().is_none_or(Result::is_ok)
    }

    /// Whether its tiles may be read or loaded, given that the shared link is trusted.
    pub fn is_trusted(&self, now: Time) -> bool {
        self.source.get().is_some() && self.feed().is_none_or(|feed| feed.is_trusted(now))
    }

    pub(super) fn has_fetched(&self) -> bool {
        self.fetched.load(SeqCst)
    }

    #[inline]
    pub fn find(&self, db: u32, key: &[u8]) -> Option<Arc<GeoSet>> {
        find(&self.sets.read(), db, key)
    }

    /// The key's set, made if there is none and may be one.
    pub fn enter(&self, db: u32, key: &[u8], now: Time) -> Option<Arc<GeoSet>> {
        let set = self.find(db, key).or_else(|| self.insert(db, key))?;
        if set.last_used.get() != now {
            set.last_used.set(now);
        }
        Some(set)
    }

    fn insert(&self, db: u32, key: &[u8]) -> Option<Arc<GeoSet>> {
        let Tiler { rules, settings, budget, .. } = &*self.tiler;
        let rule = rules.find(key).map(|(_, rule)| rule);
        if key.len() > MAX_KEY_LEN || rule.is_some_and(|rule| !rule.l1) {
            return None;
        }
        let longest = rule.and_then(|rule| rule.l1_ttl).unwrap_or(Duration::MAX);
        let [small, large] = [settings.small_cell_ttl, settings.large_cell_ttl]
            .map(|ttl| ttl.min(longest).as_millis() as Millis);

        let mut sets = self.sets.write();
        // Eviction frees only tiles, so the sets themselves must stay a small part of L1.
        if sets.len() >= MAX_SETS.min(budget.key_share() / (size_of::<GeoSet>() + MAX_KEY_LEN)) {
            return None;
        }
        let set = find(&sets, db, key).unwrap_or_else(|| {
            let set =
                Arc::new(GeoSet::new(db, key, Ttls { small, large }, Arc::clone(&self.account)));
            sets.entry(KeyHash::of(key)).or_default().push(Arc::clone(&set));
            set
        });
        drop(sets);
        budget.enforce();
        Some(set)
    }

    pub(super) fn each_named(&self, key: KeyHash, visit: impl FnMut(&Arc<GeoSet>)) {
        self.sets.read().get(&key).into_iter().flatten().for_each(visit);
    }

    pub(super) fn all(&self) -> Vec<Arc<GeoSet>> {
        self.sets.read().values().flatten().cloned().collect()
    }

    /// For a write that cannot be patched.
    pub(super) fn drop_tiles(&self, set: &GeoSet) {
        if set.change(|state| set.clear(state))
            && let Some(Err(cause)) = self.source.get()
            && self.tiler.advice_log.allows_once()
        {
            tracing::warn!(
                %cause,
                "a geo set is written too often for tiles, so its searches are forwarded; \
                 with `notify-keyspace-events KA` on Redis, writes patch the tiles instead"
            );
        }
    }
}

fn find(sets: &Sets, db: u32, key: &[u8]) -> Option<Arc<GeoSet>> {
    sets.get(&KeyHash::of(key))?.iter().find(|set| set.db == db && *set.name == *key).cloned()
}

impl Subscriber for Atlas {
    fn on_message(&self, name: &[u8], payload: &[u8]) {
        let Some((channel, db, key)) = Channel::parse(name) else { return };
        let (Some(feed), Some(set)) = (self.feed(), self.find(db, key)) else { return };
        set.change(|state| {
            let Some(mut brackets) = state.brackets.take() else { return };
            brackets.read(feed, (channel, name), payload, |verdict| {
                match (verdict, state.tiles_mut()) {
                    (Verdict::Patch(patch), Some(tiles)) => {
                        METRICS.geo_patches.increment(1);
                        patch.apply(tiles);
                    }
                    (Verdict::Check(patch), Some(tiles)) => {
                        if patch.changes(tiles, Time::now().0) {
                            set.clear(state);
                            self.retire();
                        }
                    }
                    _ => drop(set.clear(state)),
                }
            });
            state.brackets = Some(brackets);
        });
        self.tiler.budget.enforce();
    }

    fn on_flush(&self) {
        self.retire();
    }
}

impl Occupant for Atlas {
    fn bytes(&self) -> usize {
        self.account.bytes.load(Relaxed)
    }

    /// The sets used longest ago go first, and of each its least searched tiles.
    fn evict(&self, bytes: usize) {
        let (mut sets, now) = (self.all(), Time::now());
        sets.sort_by_cached_key(|set| set.last_used.get());
        let mut left = bytes.max(EVICTED_BYTES_AT_ONCE.min(self.bytes() / EVICTED_AT_ONCE));
        for set in sets {
            let freed = set.change(|state| state.tiles_mut().map(|tiles| tiles.evict(left, now.0)));
            left = left.saturating_sub(freed.unwrap_or(0));
            if left == 0 {
                return;
            }
        }
    }
}
