//! The task that owns an atlas: it finds the feed, renews the most searched tiles, and lets go of
//! what has expired.

use std::{cmp::Reverse, future::pending, sync::Arc, time::Duration};

use tokio::{task::yield_now, time::sleep};

use super::{Atlas, GeoSet, Shelf};
use crate::{
    cache::KeyHash,
    clock::Time,
    feed::{Channel, Feed, NoFeed},
    geo::Fetch,
};

const TICK: Duration = Duration::from_millis(250);
const SWEEP_EVERY_TICKS: usize = 20;
const SETS_BETWEEN_YIELDS: usize = 64;
/// Bounds how long one round keeps Redis from its other clients.
const RENEWALS_AT_ONCE: usize = 16;
const IDLE_SET: Duration = Duration::from_secs(600);
/// An atlas starts over when it has more subscriptions that serve nobody than this, and than sets.
const STRAY_SUBSCRIPTIONS: usize = 64;
const REFRESH_FEED_EVERY: Duration = Duration::from_millis(400);
const RETRY_FEED_AFTER: Duration = Duration::from_secs(60);

pub(super) async fn run(atlas: Arc<Atlas>) {
    tokio::select! {
        () = atlas.retirement.notified() => {}
        () = atlas.tend_feed() => {}
        () = atlas.tend_tiles() => {}
    }
    atlas.retire();
}

impl Atlas {
    /// Returns when it is worth starting over.
    async fn tend_feed(self: &Arc<Self>) {
        let source = self.find_feed().await;
        match self.source.get_or_init(|| source) {
            Ok(feed) => {
                while !self.is_retired() {
                    sleep(REFRESH_FEED_EVERY).await;
                    if feed.refresh().await.is_err() {
                        return;
                    }
                }
            }
            Err(NoFeed::Off) => pending().await,
            Err(NoFeed::Misplaced) => sleep(REFRESH_FEED_EVERY).await,
            // Starting over costs the tiles, so only an atlas whose tiles do not pay does.
            Err(_) => loop {
                sleep(RETRY_FEED_AFTER).await;
                if self.all().iter().any(|set| set.is_resting(Time::now())) {
                    return;
                }
            },
        }
    }

    async fn find_feed(self: &Arc<Self>) -> Result<Arc<Feed>, NoFeed> {
        let shared = self.shared.upgrade().ok_or(NoFeed::Off)?;
        let refusal = shared.follower().and_then(|shelf: &Shelf| shelf.refusal.lock().clone());
        if let Some((cause, _)) = refusal.filter(|(_, until)| Time::now() < *until) {
            return Err(cause);
        }
        let (housekeeping, budget) = (shared.housekeeping(), Arc::clone(&self.tiler.budget));
        let feed = Feed::connect(shared, housekeeping, budget).await;
        match &feed {
            Ok(feed) => feed.notify(Arc::<Self>::downgrade(self)),
            Err(cause @ (NoFeed::Refused(_) | NoFeed::Silent)) => {
                self.remember_refusal(cause.clone())
            }
            Err(_) => {}
        }
        feed
    }

    pub(super) fn do_without_feed(&self, cause: NoFeed) {
        self.remember_refusal(cause);
        self.retire();
    }

    fn remember_refusal(&self, cause: NoFeed) {
        if let Some(shared) = self.shared.upgrade()
            && let Some(shelf) = shared.follower::<Shelf>()
        {
            *shelf.refusal.lock() = Some((cause, Time::now() + RETRY_FEED_AFTER));
        }
    }

    /// Returns when the user has gone, or has no geo set left.
    async fn tend_tiles(self: &Arc<Self>) {
        let per_tick = self.tiler.settings.renewals_per_second as f64 * TICK.as_secs_f64();
        let (mut allowance, mut strays) = (0.0_f64, 0);
        for tick in 1_usize.. {
            sleep(TICK).await;
            let Some(shared) = self.shared.upgrade().filter(|link| !link.is_closed()) else {
                return;
            };
            let now = Time::now();
            self.feed().inspect(|feed| feed.release_overdue(now));
            allowance = allowance.fract() + per_tick;
            if shared.is_trusted(now) && self.is_trusted(now) {
                self.renew_most_searched(allowance as usize).await;
            }
            if tick % SWEEP_EVERY_TICKS == 0 {
                strays += self.sweep().await;
                let sets = self.sets.read().len();
                if sets == 0 || strays > sets.max(STRAY_SUBSCRIPTIONS) {
                    return;
                }
            }
        }
    }

    async fn renew_most_searched(self: &Arc<Self>, limit: usize) {
        let (sets, mut due) = (self.all(), Vec::new());
        for (index, set) in sets.iter().enumerate() {
            let now = Time::now();
            let horizon = now + (set.shortest_ttl() / 4).max(2 * TICK);
            let tiles = set.read(now, |tiles| tiles.due(horizon.0, limit)).unwrap_or_default();
            due.extend(tiles.into_iter().map(|tile| (tile.heat, index, Fetch::Load(tile.cell))));
            if (index + 1) % SETS_BETWEEN_YIELDS == 0 {
                yield_now().await;
            }
        }
        due.sort_by_key(|&(heat, ..)| Reverse(heat));
        if let Some(shared) = self.shared.upgrade().filter(|_| !due.is_empty()) {
            due.truncate(shared.admission().background_allowance(limit, Time::now()));
        }
        due.sort_by_key(|&(_, index, _)| index);
        for same_set in due.chunk_by(|a, b| a.1 == b.1) {
            for batch in same_set.chunks(RENEWALS_AT_ONCE) {
                let fetches: Vec<_> = batch.iter().map(|&(.., fetch)| fetch).collect();
                self.renew(&sets[batch[0].1], &fetches, Time::now());
                sleep(Duration::from_millis(1)).await;
            }
        }
    }

    /// Gives the number of subscriptions that it left behind.
    async fn sweep(&self) -> usize {
        let mut strays = 0;
        for sets in self.all().chunks(SETS_BETWEEN_YIELDS) {
            let now = Time::now();
            for set in sets {
                while set.change(|state| {
                    if state.has_expired(now) {
                        set.clear(state);
                    }
                    state.tiles_mut().is_some_and(|tiles| tiles.sweep(now.0))
                }) {
                    yield_now().await;
                }
                if now.since(set.last_used.get()) >= IDLE_SET {
                    strays += usize::from(self.remove(set));
                }
            }
            yield_now().await;
        }
        strays
    }

    /// Tells whether a sharded subscription stays. Redis ends those by itself when their slot moves,
    /// with a message that could not be told from the answer to SUNSUBSCRIBE.
    fn remove(&self, set: &Arc<GeoSet>) -> bool {
        // Held throughout, so that a new set of the same name subscribes after this.
        let sender = self.feed().map(|feed| feed.link.link().sender_in_any_db());
        let (mut sets, hash) = (self.sets.write(), KeyHash::of(&set.name));
        if let Some(named) = sets.get_mut(&hash) {
            named.retain(|other| !Arc::ptr_eq(other, set));
            if named.is_empty() {
                sets.remove(&hash);
            }
        }
        // A search that has just found it must not trust it.
        set.change(|state| set.clear(state));
        let Some(feed) = self.feed().filter(|_| set.is_subscribed()) else { return false };
        if let Some(Ok(mut sender)) = sender {
            for channel in Channel::BOTH.into_iter().filter(|channel| !channel.is_sharded(feed)) {
                sender.send(&[b"UNSUBSCRIBE", &channel.name(feed, set.db, &set.name)]);
            }
        }
        feed.is_sharded
    }
}
