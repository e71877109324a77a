//! Spares searches their wait for the feed while their key is not being written.
//!
//! The shared link's invalidations come ahead of every reply that clients get. So for as long as
//! it tracks a key and has announced no change, no reply can have followed a write to that key.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;

use super::GeoSet;
use crate::{
    clock::Time,
    feed::is_misplaced,
    fill::load::TRACK_NEXT,
    resp::{Frame, write},
    upstream::Link,
};

/// Tracking a key that keeps changing buys nothing, so it is not asked for more often.
const RETRY_AFTER: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct Watch(Mutex<State>);

#[derive(Default)]
struct State {
    /// The count of deliveries since which the key has not changed.
    unchanged_since: Option<u64>,
    changes: u64,
    next_try: Time,
}

impl Watch {
    pub fn end(&self) {
        let mut state = self.0.lock();
        state.unchanged_since = None;
        state.changes += 1;
    }
}

impl GeoSet {
    /// The count of deliveries that the feed must have passed for a search that starts now.
    pub fn deliveries_that_matter(&self, shared: &Link) -> u64 {
        let deliveries = shared.deliveries();
        self.watch.0.lock().unchanged_since.unwrap_or(deliveries)
    }

    pub fn is_watched(&self) -> bool {
        self.watch.0.lock().unchanged_since.is_some()
    }

    /// An announced write is being queued on the shared link.
    pub fn stop_watching(&self) {
        self.watch.end();
    }

    pub fn start_watching(self: &Arc<Self>, shared: &Arc<Link>, now: Time) {
        let changes = {
            let mut state = self.watch.0.lock();
            if state.unchanged_since.is_some() || now < state.next_try {
                return;
            }
            state.next_try = now + RETRY_AFTER;
            state.changes
        };
        let Ok(mut sender) = shared.sender(self.db) else { return };
        let (set, shared) = (Arc::clone(self), Arc::clone(shared));
        let track = |out: &mut Vec<u8>| {
            out.extend_from_slice(TRACK_NEXT);
            write::command(out, &[b"PTTL", &self.name]);
        };
        sender.send_group(2, track, move |replies| {
            let mut state = set.watch.0.lock();
            match replies {
                Ok(replies) if replies.iter().any(|reply| is_misplaced(reply)) => {}
                Ok(replies) if replies.iter().any(|reply| Frame(reply).is_error()) => {
                    state.next_try = Time::NEVER;
                }
                Ok(_) if state.changes == changes => {
                    state.unchanged_since = Some(shared.deliveries());
                }
                _ => {}
            }
        });
    }
}
