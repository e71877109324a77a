//! One Redis server and everything that the sidecar keeps open to it.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use parking_lot::Mutex;

use super::{
    Commons, Dialer, Gate, Health, Link, LinkError, METRICS, NodeId, Peers, PinnedLink, User,
    endpoint::Endpoint,
    link::{OwnedLink, Purpose},
    recovery::DeferredDeletes,
};
use crate::{
    admission::Admission, cache::Partition, clock::Time, config::Credentials, resp::Frame,
};

const TIDY_EVERY: Duration = Duration::from_secs(5);
/// Apps that connect for each request find their link and their part of L1 still there.
const IDLE_USER: Duration = Duration::from_secs(120);
/// From this many users on, those without a client are not kept.
const MANY_USERS: usize = 256;

/// Credentials and a db.
type Login = (Option<Credentials>, u32);

pub struct Node {
    pub gate: Gate,
    pub(super) endpoint: Arc<Endpoint>,
    pub(super) deferred: DeferredDeletes,
    is_retired: AtomicBool,
    /// By password too: a user that is deleted and made again is not the same user.
    ///
    /// And by db. A link that switched inline would run commands in the wrong one, were its user to
    /// lose the right to SELECT while they were on their way.
    users: Mutex<HashMap<Login, Arc<User>>>,
    /// A link that has never been let in.
    stranger: tokio::sync::Mutex<Option<PinnedLink>>,
    /// Audits the server for users who may not. No client's command ever goes over it.
    housekeeping: Option<OwnedLink>,
}

impl Node {
    /// Starts connecting, and does not wait for Redis.
    pub fn open(
        id: NodeId,
        dialer: Arc<Dialer>,
        own_credentials: Option<&Credentials>,
        commons: &Arc<Commons>,
        admission: Arc<Admission>,
    ) -> Arc<Self> {
        std::sync::LazyLock::force(&METRICS);
        let endpoint = Endpoint::new(id, dialer, Arc::clone(commons), admission);
        let open = |purpose, credentials| {
            let l1 = Partition::new(Arc::clone(&commons.budget), 0);
            OwnedLink::open(&endpoint, purpose, credentials, 0, l1)
        };
        let gate = Gate::new(open(Purpose::Gate, None));
        let housekeeping =
            own_credentials.map(|own| open(Purpose::Housekeeping, Some(own.clone())));
        if let Some(owned) = &housekeeping {
            let _ = endpoint.housekeeping.set(Arc::downgrade(&owned.link));
        }
        Arc::new(Self {
            gate,
            endpoint,
            is_retired: false.into(),
            users: Mutex::default(),
            stranger: Default::default(),
            deferred: DeferredDeletes::default(),
            housekeeping,
        })
    }

    #[inline]
    pub fn id(&self) -> NodeId {
        self.endpoint.id
    }

    pub fn dialer(&self) -> &Arc<Dialer> {
        &self.endpoint.dialer
    }

    #[inline]
    pub fn admission(&self) -> &Arc<Admission> {
        &self.endpoint.admission
    }

    /// Whether the key is not known to be another node's.
    pub fn may_own(&self, key: &[u8]) -> bool {
        self.endpoint.commons.slots.may_own(self.id(), key)
    }

    /// When it last answered a heartbeat.
    pub fn heard_at(&self) -> Time {
        self.endpoint.heard_at.get()
    }

    pub fn has_pinned_links(&self) -> bool {
        self.endpoint.pinned_links.load(Relaxed) > 0
    }

    /// Closes its links for good, since it has left the cluster. Whatever waits on them fails.
    pub fn retire(&self) {
        self.is_retired.store(true, Relaxed);
        self.health().shut();
        self.users.lock().clear();
    }

    pub fn is_retired(&self) -> bool {
        self.is_retired.load(Relaxed)
    }

    /// The link under the upstream URL's credentials, if it has any.
    pub fn housekeeping(&self) -> Option<&Arc<Link>> {
        self.housekeeping.as_ref().map(|owned| &owned.link)
    }

    pub fn health(&self) -> &Health {
        &self.endpoint.health
    }

    /// The last reply that the server gave to HELLO, in RESP3.
    pub fn greeting(&self) -> Bytes {
        self.endpoint.greeting.lock().clone()
    }

    /// While Redis cannot be asked: the user, if Redis last accepted these credentials. Its link must
    /// still log in with them before any command of its clients is sent.
    ///
    /// If Redis has never been reached, and the upstream URL has no password, none is assumed.
    pub fn known_user(&self, credentials: &Option<Credentials>) -> Option<Arc<User>> {
        let is_known =
            |user: &&Arc<User>| user.link().credentials == *credentials && user.is_accepted();
        let known = self.users.lock().values().find(is_known).cloned();
        let is_assumed =
            credentials.is_none() && self.housekeeping.is_none() && !self.gate.has_answered();
        known.or_else(|| is_assumed.then(|| self.user(None)))
    }

    /// Redis has refused these credentials. Clients that are in stay in, as on Redis.
    pub fn note_refusal(&self, credentials: &Option<Credentials>) {
        for user in
            self.users.lock().values().filter(|user| user.link().credentials == *credentials)
        {
            user.accepted.store(false, Relaxed);
        }
    }

    /// The upstream URL's credentials, and then each login that Redis has accepted from a client.
    pub fn known_logins(&self) -> Vec<Option<Credentials>> {
        let users = self.users.lock();
        let clients = users.values().filter(|user| user.is_accepted()).map(|user| user.link());
        self.housekeeping()
            .into_iter()
            .chain(clients)
            .map(|link| link.credentials.clone())
            .collect()
    }

    pub fn peers(&self) -> &Peers {
        &self.endpoint.commons.peers
    }

    /// The links for credentials that Redis has just accepted from this very client.
    pub fn user(&self, credentials: Option<Credentials>) -> Arc<User> {
        let user = self.links_for(credentials, 0);
        user.accepted.store(true, Relaxed);
        user
    }

    /// The same user's links for `db`.
    pub fn in_db(&self, user: Arc<User>, db: u32) -> Arc<User> {
        if user.link().db == db {
            return user;
        }
        let sibling = self.links_for(user.credentials().cloned(), db);
        sibling.accepted.store(user.is_accepted(), Relaxed);
        sibling
    }

    fn links_for(&self, credentials: Option<Credentials>, db: u32) -> Arc<User> {
        let (mut users, key) = (self.users.lock(), (credentials, db));
        let user = match users.get(&key) {
            Some(user) if !user.link().is_revoked() => Arc::clone(user),
            _ => {
                if users.len() >= MANY_USERS {
                    users.retain(|_, user| has_clients(user));
                }
                let commons = &self.endpoint.commons;
                let l1 = Partition::new(Arc::clone(&commons.budget), commons.tracked_keys);
                let link = OwnedLink::open(&self.endpoint, Purpose::Clients, key.0.clone(), db, l1);
                let user = User::new(link);
                commons.peers.add(user.link());
                users.insert(key, Arc::clone(&user));
                user
            }
        };
        user.last_used.set(Time::now());
        user
    }

    /// Redis's reply to a client that it has not let in, from a connection that is in the same state.
    pub async fn ask_as_stranger(&self, request: &[u8]) -> Result<Bytes, LinkError> {
        let asking = async {
            let mut kept = self.stranger.lock().await;
            let idle = kept.take().and_then(|mut link| link.is_alive().then_some(link));
            let mut link = match idle {
                Some(link) => link,
                None => PinnedLink::connect(&self.endpoint, None).await?,
            };
            link.wire.output.push(request);
            let reply = link.wire.reply().await.map_err(LinkError::in_flight)?;
            if Frame(&reply).is_error() {
                *kept = Some(link);
            }
            Ok(reply)
        };
        self.endpoint.in_time(asking).await.or_else(LinkError::denial_as_reply)
    }

    /// Runs for as long as the sidecar does.
    pub async fn tidy(&self) {
        loop {
            tokio::time::sleep(TIDY_EVERY).await;
            drop(self.stranger.try_lock().map(|mut idle| idle.take()));
            let now = Time::now();
            self.users.lock().retain(|_, user| {
                if has_clients(user) || !self.health().is_closed() {
                    user.last_used.set(now);
                }
                now.since(user.last_used.get()) < IDLE_USER
            });
            let users: Vec<_> = self.users.lock().values().cloned().collect();
            for user in users {
                user.tidy().await;
            }
        }
    }
}

fn has_clients(user: &Arc<User>) -> bool {
    Arc::strong_count(user) > 1
}
