//! How many clients may be connected at once.

use std::{io, sync::Arc};

use tokio::{sync::Semaphore, task::JoinSet};

use crate::config::Limits;

const OWN_DESCRIPTORS: usize = 64;

/// Clients must not take every descriptor, or the sidecar could not reconnect to Redis.
pub(super) fn client_limit(limits: &Limits) -> io::Result<usize> {
    let Limits { clients, pinned_links, .. } = *limits;
    let descriptors =
        rlimit::increase_nofile_limit((clients + pinned_links + OWN_DESCRIPTORS) as u64)? as usize;
    let possible = descriptors.saturating_sub(OWN_DESCRIPTORS).max(descriptors / 2);
    if possible < clients {
        tracing::warn!(descriptors, "the limit on open files allows only {possible} clients");
    }
    Ok(possible.min(clients))
}

pub(super) struct Room {
    places: Arc<Semaphore>,
    size: usize,
    /// Take away places that were in use when the room shrank, as their clients leave.
    removals: JoinSet<()>,
}

impl Default for Room {
    fn default() -> Self {
        Self { places: Arc::new(Semaphore::new(0)), size: 0, removals: JoinSet::new() }
    }
}

impl Room {
    pub fn places(&self) -> Arc<Semaphore> {
        Arc::clone(&self.places)
    }

    /// Closes no client.
    pub fn resize(&mut self, size: usize) {
        while self.removals.try_join_next().is_some() {}
        let before = std::mem::replace(&mut self.size, size);
        self.places.add_permits(size.saturating_sub(before));
        let surplus = before.saturating_sub(size);
        let in_use = surplus - self.places.forget_permits(surplus);
        if in_use > 0 {
            let freed = self.places().acquire_many_owned(in_use as u32);
            self.removals.spawn(async { freed.await.into_iter().for_each(|all| all.forget()) });
        }
    }
}
