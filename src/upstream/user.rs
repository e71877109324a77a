//! The links that serve all the clients who gave the same credentials and are in the same db.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use parking_lot::Mutex;

use super::{Link, LinkError, PinnedLink, Profile, Replies, endpoint::hello, link::OwnedLink};
use crate::{
    clock::{AtomicTime, Time},
    config::Credentials,
    resp::Frame,
};

const IDLE_PINNED_LINK: Duration = Duration::from_secs(5);
/// Entries looked at between two chances for clients to run.
const SWEEP_STEP: usize = 256;
const SWEEP_PAUSE: Duration = Duration::from_millis(2);

pub struct User {
    shared: OwnedLink,
    /// Clean links and when each came back, the latest last.
    idle: Mutex<Vec<(PinnedLink, Time)>>,
    proving: tokio::sync::Mutex<()>,
    pub(super) last_used: AtomicTime,
    /// What Redis last said of the credentials.
    pub(super) accepted: AtomicBool,
}

impl User {
    pub(super) fn new(shared: OwnedLink) -> Arc<Self> {
        let (idle, proving, last_used) = Default::default();
        Arc::new(Self { shared, idle, proving, last_used, accepted: true.into() })
    }

    #[inline]
    pub fn link(&self) -> &Arc<Link> {
        &self.shared.link
    }

    pub(super) fn is_accepted(&self) -> bool {
        self.accepted.load(Relaxed) && !self.link().is_revoked()
    }

    /// Resolves when the breaker opens, which ends every conversation on a pinned link.
    pub fn outage(&self) -> impl Future<Output = ()> + Send + use<> {
        self.link().endpoint.health.until_open_is(true)
    }

    /// How long a link may be silent.
    pub fn timeout(&self) -> Duration {
        self.link().endpoint.commons.timeout()
    }

    pub fn credentials(&self) -> Option<&Credentials> {
        self.link().credentials.as_ref()
    }

    /// Waits for a link that is still connecting, so that its first reads can use L1.
    pub async fn connected(&self) {
        if !self.link().is_trusted(Time::now()) {
            self.link().caught_up().await;
        }
    }

    /// A link that Redis cannot tell from a client's own connection with this profile.
    pub async fn pin(&self, profile: &Profile) -> Result<PinnedLink, LinkError> {
        // A client is in db 0 without a SELECT, so its user may have no right to go back there.
        let suits = |link: &PinnedLink| profile.db != 0 || link.profile.db == 0;
        let pinning = async {
            let mut link = self.pinned_link(profile, suits).await?;
            link.adopt(profile).await?;
            Ok(link)
        };
        self.link().endpoint.in_time(pinning).await
    }

    /// Sends what is queued on the link, gives `count` replies, and takes the link back.
    pub async fn exchange(&self, mut link: PinnedLink, count: usize) -> Result<Replies, LinkError> {
        let mut replies = Replies::new();
        for _ in 0..count {
            replies.push(
                self.link()
                    .endpoint
                    .in_time(link.wire.reply())
                    .await
                    .map_err(LinkError::in_flight)?,
            );
        }
        self.unpin(link, Time::now());
        Ok(replies)
    }

    /// Takes back a link that has no state but its profile.
    pub fn unpin(&self, link: PinnedLink, now: Time) {
        self.idle.lock().push((link, now));
    }

    /// Has Redis confirm that this user may select `db`, and gives its refusal otherwise.
    pub async fn prove_db(&self, db: u32, profile: &Profile) -> Result<Option<Bytes>, LinkError> {
        let proving = async {
            // A burst of new clients then takes one pinned link, not one each.
            let _turn = self.proving.lock().await;
            if self.link().is_db_proven(db) {
                return Ok(None);
            }
            let mut link = self.pinned_link(profile, |_| true).await?;
            link.wire.queue_select(db);
            let reply = link.wire.reply().await?;
            let refusal = Frame(&reply).is_error().then_some(reply);
            if refusal.is_none() {
                link.profile.db = db;
                self.link().prove_db(db);
            }
            self.unpin(link, Time::now());
            Ok(refusal)
        };
        self.link().endpoint.in_time(proving).await
    }

    /// An idle link that does not suit is closed, which frees its place for a new one.
    async fn pinned_link(
        &self,
        profile: &Profile,
        suits: impl Fn(&PinnedLink) -> bool,
    ) -> Result<PinnedLink, LinkError> {
        while let Some(mut link) = self.take_idle(profile) {
            if !suits(&link) {
                break;
            }
            if link.is_alive() {
                return Ok(link);
            }
        }
        let endpoint = &self.link().endpoint;
        self.new_pinned_link(profile).await.inspect_err(|error| {
        if !error.is_denial() && endpoint.pinning_log.allows(Time::now()) {
            tracing::warn!(
                upstream = %endpoint.dialer.address(),
                %error,
                "a command failed for want of a new link; after SELECT or MULTI, that closes its client"
            );
        }
    })
    }

    async fn new_pinned_link(&self, profile: &Profile) -> Result<PinnedLink, LinkError> {
        let mut link = PinnedLink::connect(&self.link().endpoint, self.credentials()).await?;
        // Even with no password, so that a server that turns the link away says so here.
        link.wire.queue(&hello(profile.protocol, self.credentials()));
        link.wire.success().await?;
        link.profile.protocol = profile.protocol;
        Ok(link)
    }

    /// Prefers one that needs no round trip to take on the profile, and then one that needs no SELECT.
    fn take_idle(&self, profile: &Profile) -> Option<PinnedLink> {
        let mut idle = self.idle.lock();
        let latest = idle.len().checked_sub(1)?;
        let matching = idle.iter().rposition(|(link, _)| link.profile == *profile);
        let in_same_db = || idle.iter().rposition(|(link, _)| link.profile.db == profile.db);
        let best = matching.or_else(in_same_db).unwrap_or(latest);
        Some(idle.remove(best).0)
    }

    /// Closes idle links, frees expired entries, and tells Redis which keys are in use: it no
    /// longer sees their reads, and would evict them first.
    pub(super) async fn tidy(&self) {
        let now = Time::now();
        self.idle.lock().retain(|(_, since)| now.since(*since) < IDLE_PINNED_LINK);
        loop {
            let sweep = self.link().l1.sweep(SWEEP_STEP, Time::now());
            let mut by_db = BTreeMap::<u32, Vec<&[u8]>>::new();
            for (db, key) in &sweep.hot_keys {
                by_db.entry(*db).or_insert_with(|| vec![b"TOUCH"]).push(key);
            }
            for (db, touch) in by_db {
                if let Ok(mut sender) = self.link().sender(db) {
                    sender.send(&touch);
                }
            }
            if sweep.finished {
                return;
            }
            tokio::time::sleep(SWEEP_PAUSE).await;
        }
    }
}
