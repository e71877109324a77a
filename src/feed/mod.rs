//! The change feed, which lets a write to a geo set patch tiles instead of dropping them.
//!
//! Redis's keyspace events say *that* a key changed. A sidecar that writes also says *how*, in a
//! sealed announcement that brackets the write: `MULTI`, `PUBLISH`, the write, `PUBLISH`, `EXEC`.
//! An event inside a bracket is patched, and any other drops the key's tiles.
//!
//! Each node of a cluster has a feed of its own. There the bracket is a script and its channel is
//! sharded: PUBLISH would reach every node, and a transaction that publishes is not told of a key
//! that leaves between MULTI and EXEC.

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
    resp::Frame,
    telemetry::declare_metrics,
    topology::Redirect,
    upstream::{FeedLink, Link, slot_of, tag_for_slot},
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
    pub is_sharded: bool,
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

    pub fn name(self, feed: &Feed, db: u32, key: &[u8]) -> Vec<u8> {
        self.name_in(self.is_sharded(feed), db, key)
    }

    /// A sharded channel's name has a tag that puts it in the slot of its key.
    fn name_in(self, is_sharded: bool, db: u32, key: &[u8]) -> Vec<u8> {
        let (prefix, separator) = self.syntax();
        let tag = is_sharded.then(|| format!("{{{}}}", tag_for_slot(slot_of(key))));
        [format!("{prefix}{db}{}{separator}", tag.unwrap_or_default()).as_bytes(), key].concat()
    }

    pub fn is_sharded(self, feed: &Feed) -> bool {
        feed.is_sharded && self == Self::Announcements
    }

    /// The kind of channel, its db and its key.
    pub fn parse(name: &[u8]) -> Option<(Self, u32, &[u8])> {
        Self::BOTH.into_iter().find_map(|channel| {
            let (prefix, separator) = channel.syntax();
            let rest = name.strip_prefix(prefix.as_bytes())?;
            let (db, mut rest) =
                rest.split_at(rest.iter().position(|byte| !byte.is_ascii_digit())?);
            if rest.starts_with(b"{") {
                rest = &rest[memchr::memchr(b'}', rest)? + 1..];
            }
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

/// Whether a cluster's node has turned a command down for now, because of where its key is.
pub fn is_misplaced(reply: &[u8]) -> bool {
    let codes = ["TRYAGAIN ", "CLUSTERDOWN "];
    Redirect::in_reply(reply).is_some()
        || codes.iter().any(|code| Frame(reply).is_error_starting(code))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sharded_channel_is_in_the_slot_of_its_key_whatever_braces_that_has() {
        for key in ["places", "{a}:places", "{}x", "}{", ""].map(str::as_bytes) {
            let name = Channel::Announcements.name_in(true, 3, key);
            assert_eq!(slot_of(&name), slot_of(key));
            assert_eq!(Channel::parse(&name), Some((Channel::Announcements, 3, key)));
        }
    }
}
