//! The change feed, which lets a write to a geo set patch tiles instead of dropping them.
//!
//! Redis's keyspace events say *that* a key changed. A sidecar that writes also says *how*, in a
//! sealed announcement that brackets the write: `MULTI`, `PUBLISH`, the write, `PUBLISH`, `EXEC`.
//! An event inside a bracket is patched, and any other drops the key's tiles.

mod announce;
mod bracket;
mod canary;
mod connect;
mod order;
mod patch;
mod seal;

use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

pub use announce::{Announcement, Standing};
pub use bracket::{Brackets, Verdict};
pub use connect::NoFeed;
pub use order::Landing;
pub use patch::Patch;

use crate::{
    clock::AtomicTime,
    telemetry::declare_metrics,
    upstream::{FeedLink, Link},
};

declare_metrics! {
    pub static METRICS: Metrics {
        counter geo_announcements "Writes sent with an announcement for the change feed.",
        counter geo_feed_waits "Searches that waited for the change feed to catch up.",
        gauge geo_feeds "Redis users whose tiles follow the change feed.",
    }
}

/// One user's feed.
pub struct Feed {
    pub link: FeedLink,
    shared: Arc<Link>,
    /// Reads the secret and the time, if the upstream URL has credentials.
    housekeeping: Option<Arc<Link>>,
    canary: Arc<canary::Canary>,
    /// Until when Redis is known to send keyspace events.
    events_until: AtomicTime,
    sealer: RwLock<seal::Sealer>,
    order: Mutex<order::Order>,
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.close();
        METRICS.geo_feeds.decrement(1);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channel {
    Events,
    Announcements,
}

impl Channel {
    pub const BOTH: [Self; 2] = [Self::Events, Self::Announcements];

    pub fn name(self, db: u32, key: &[u8]) -> Vec<u8> {
        let (prefix, separator) = self.syntax();
        [format!("{prefix}{db}{separator}").as_bytes(), key].concat()
    }

    /// The kind of channel, its db and its key.
    pub fn parse(name: &[u8]) -> Option<(Self, u32, &[u8])> {
        Self::BOTH.into_iter().find_map(|channel| {
            let (prefix, separator) = channel.syntax();
            let rest = name.strip_prefix(prefix.as_bytes())?;
            let (db, rest) = rest.split_at(rest.iter().position(|byte| !byte.is_ascii_digit())?);
            let key = rest.strip_prefix(separator.as_bytes())?;
            Some((channel, str::from_utf8(db).ok()?.parse().ok()?, key))
        })
    }

    fn syntax(self) -> (&'static str, &'static str) {
        match self {
            Self::Events => ("__keyspace@", "__:"),
            Self::Announcements => ("nearside:geo@", ":"),
        }
    }
}
