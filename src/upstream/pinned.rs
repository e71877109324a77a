//! A connection to Redis that carries one client at a time, in that client's own protocol.

use std::{
    sync::Arc,
    task::{Context, Waker},
};

use tokio::sync::OwnedSemaphorePermit;

use super::{
    Label, LinkError, METRICS, Profile, Wire,
    endpoint::{Endpoint, hello},
};

pub struct PinnedLink {
    pub wire: Wire,
    /// What Redis holds for this connection.
    pub profile: Profile,
    _permit: OwnedSemaphorePermit,
}

impl PinnedLink {
    pub(super) async fn connect(endpoint: &Endpoint) -> Result<Self, LinkError> {
        let permit = Arc::clone(&endpoint.pinned_permits).try_acquire_owned();
        let permit = permit.map_err(|_| LinkError::NoPinnedLink(endpoint.limits.pinned_links))?;
        let wire = endpoint.connect().await?;
        METRICS.pinned_links.increment(1);
        Ok(Self { wire, profile: Profile::default(), _permit: permit })
    }

    /// Waits for Redis to agree, since a command sent behind a refused SELECT would run elsewhere.
    pub(super) async fn adopt(&mut self, profile: &Profile) -> Result<(), LinkError> {
        let (mut required, mut optional) = (0, 0);
        if self.profile.protocol != profile.protocol {
            self.wire.queue(&hello(profile.protocol, None));
            required += 1;
        }
        if self.profile.db != profile.db {
            self.queue_select(profile.db);
            required += 1;
        }
        for label in Label::ALL {
            if self.profile.labels[label as usize] != profile.labels[label as usize] {
                self.wire.queue(&label.command(&profile.labels[label as usize]));
                optional += 1;
            }
        }
        for _ in 0..required {
            self.wire.success().await?;
        }
        for _ in 0..optional {
            self.wire.reply().await?;
        }
        self.profile.clone_from(profile);
        Ok(())
    }

    pub(super) fn queue_select(&mut self, db: u32) {
        self.wire.queue(&[b"SELECT", itoa::Buffer::new().format(db).as_bytes()]);
    }

    /// An idle link has nothing to read unless Redis has closed it.
    pub(super) fn is_alive(&mut self) -> bool {
        self.wire.poll_fill(&mut Context::from_waker(Waker::noop())).is_pending()
    }
}

impl Drop for PinnedLink {
    fn drop(&mut self) {
        METRICS.pinned_links.decrement(1);
    }
}
