//! Of the reads that wait for one key, one watches Redis and the rest wait for it.
//!
//! When the fill comes, the lookout's read brings it into L1, so each of the others is woken
//! once, with its answer at hand.

use std::sync::Arc;

use tokio::sync::{Mutex, Notify, OwnedMutexGuard};

#[derive(Default)]
pub struct Post {
    /// Passes to the next read when a lookout leaves with no value.
    duty: Arc<Mutex<()>>,
    value_seen: Notify,
}

pub struct Lookout {
    _duty: OwnedMutexGuard<()>,
}

impl Post {
    pub fn take(&self) -> Option<Lookout> {
        Arc::clone(&self.duty).try_lock_owned().ok().map(|_duty| Lookout { _duty })
    }

    /// Resolves when the value has been seen, or else when it is this read's turn to look out.
    pub async fn stand_by(&self) -> Option<Lookout> {
        tokio::select! {
            biased;
            () = self.value_seen.notified() => None,
            _duty = Arc::clone(&self.duty).lock_owned() => Some(Lookout { _duty }),
        }
    }

    pub fn announce_value(&self) {
        self.value_seen.notify_waiters();
    }
}
