//! Keeps the tiles of geo sets in L1, and true.
//!
//! Each user has an [`Atlas`], with a [`GeoSet`] for each key that it has seen a GEO command for.
//! Without the change feed, tiles load on the shared link and any invalidation drops them. With it,
//! they load on the feed's link, whose messages patch them. Whatever flushes either link ends the
//! whole atlas, with the rights and subscriptions that it knew of, and the next search starts anew.

mod atlas;
mod fetch;
mod payoff;
mod report;
mod set;
mod upkeep;
mod watch;

use std::sync::{Arc, LazyLock, Weak};

use parking_lot::{Mutex, RwLock};

pub use atlas::Atlas;
pub use set::GeoSet;

use crate::{
    cache::{Budget, KeyHash},
    clock::Time,
    config::{GeoSettings, Rules, Settings},
    feed::{self, NoFeed},
    telemetry::{Throttle, declare_metrics},
    upstream::{Follower, Link},
};

declare_metrics! {
    static METRICS: Metrics {
        counter geo_fetches "Commands sent to count or load a cell, renewals included.",
        counter geo_renewals "Tiles loaded again ahead of their expiry.",
        counter geo_patches "Writes applied to tiles from the change feed.",
        counter geo_drops "Times that a key's tiles were dropped for a write or its TTL.",
        gauge geo_members "Members of geo sets in tiles.",
        gauge geo_bytes "Memory that tiles hold. It is part of l1_bytes.",
    }
}

/// What the atlases of all users have in common.
pub struct Tiler {
    settings: GeoSettings,
    rules: Rules,
    budget: Arc<Budget>,

    advice_log: Throttle,
}

impl Tiler {
    pub fn new(settings: &Settings, budget: Arc<Budget>) -> Arc<Self> {
        LazyLock::force(&METRICS);
        LazyLock::force(&feed::METRICS);
        let (rules, advice_log) = (settings.rules.clone(), Throttle::default());
        Arc::new(Self { settings: settings.geo, rules, budget, advice_log })
    }

    /// The atlas of the link's user, made if there is none.
    pub fn atlas(self: &Arc<Self>, link: &Arc<Link>) -> Option<Arc<Atlas>> {
        Atlas::of(link).or_else(|| {
            link.follow(Shelf::default());
            let shelf: &Shelf = link.follower()?;
            let mut current = shelf.atlas.write();
            Some(Atlas::live(&current).unwrap_or_else(|| {
                let atlas = Atlas::start(Arc::clone(self), link);
                *current = Arc::downgrade(&atlas);
                atlas
            }))
        })
    }
}

/// A user's current atlas, and what outlasts it.
#[derive(Default)]
struct Shelf {
    atlas: RwLock<Weak<Atlas>>,
    /// Why the feed is not to be tried, and until when. Each refusal is an entry in the ACL log.
    refusal: Mutex<Option<(NoFeed, Time)>>,
}

impl Shelf {
    #[inline]
    fn current(&self) -> Option<Arc<Atlas>> {
        Atlas::live(&self.atlas.read())
    }
}

impl Follower for Shelf {
    fn on_write(&self, key: KeyHash) {
        if let Some(atlas) = self.current() {
            atlas.each_named(key, |set| {
                set.watch.end();
                atlas.drop_tiles(set);
            });
        }
    }

    fn on_invalidation(&self, key: KeyHash) {
        match self.current() {
            Some(atlas) if atlas.feed().is_some() => atlas.each_named(key, |set| set.watch.end()),
            _ => self.on_write(key),
        }
    }

    fn on_flush(&self) {
        self.current().inspect(|atlas| atlas.retire());
    }

    fn is_idle(&self) -> bool {
        self.current().is_none_or(|atlas| !atlas.has_fetched())
    }
}
