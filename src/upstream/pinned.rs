//! A connection to Redis that carries one client at a time, in that client's own protocol.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Waker},
};

use super::{
    Label, LinkError, METRICS, Profile, Wire,
    endpoint::{Endpoint, hello},
};
use crate::config::Credentials;

pub struct PinnedLink {
    pub wire: Wire,
    /// What Redis holds for this connection.
    pub profile: Profile,
    _place: Place,
}

/// Counts against `limits.pinned_links`.
struct Place(Arc<Endpoint>);

impl Place {
    fn take(endpoint: &Arc<Endpoint>) -> Result<Self, LinkError> {
        let limit = endpoint.commons.limits().pinned_links;
        let taken = endpoint.commons.pinned_links.fetch_add(1, Relaxed);
        endpoint.pinned_links.fetch_add(1, Relaxed);
        METRICS.pinned_links.increment(1);
        Some(Self(Arc::clone(endpoint)))
            .filter(|_| taken < limit)
            .ok_or(LinkError::NoPinnedLink(limit))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.0.commons.pinned_links.fetch_sub(1, Relaxed);
        self.0.pinned_links.fetch_sub(1, Relaxed);
        METRICS.pinned_links.decrement(1);
    }
}

impl PinnedLink {
    /// The caller logs in with `credentials`, if there are any.
    pub(super) async fn connect(
        endpoint: &Arc<Endpoint>,
        credentials: Option<&Credentials>,
    ) -> Result<Self, LinkError> {
        let _place = Place::take(endpoint)?;
        let wire = Wire::connect_for(&endpoint.dialer, credentials).await?;
        Ok(Self { wire, profile: Profile::default(), _place })
    }

    /// Waits for Redis to agree, since a command sent behind a refused SELECT would run elsewhere.
    pub(super) async fn adopt(&mut self, profile: &Profile) -> Result<(), LinkError> {
        let (mut required, mut optional) = (0, 0);
        if self.profile.protocol != profile.protocol {
            self.wire.queue(&hello(profile.protocol, None));
            required += 1;
        }
        if self.profile.db != profile.db {
            self.wire.queue_select(profile.db);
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

    /// An idle link has nothing to read unless Redis has closed it.
    pub(super) fn is_alive(&mut self) -> bool {
        self.wire.poll_fill(&mut Context::from_waker(Waker::noop())).is_pending()
    }
}
