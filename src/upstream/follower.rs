//! What a link tells to those who keep more than replies true by it, and the link that feeds them.

use std::{
    any::Any,
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use super::{
    Link, Refusal, Sender,
    link::{OwnedLink, Purpose},
};
use crate::cache::{Budget, KeyHash, Partition};

/// Follows a shared link. Its methods may be called under the link's lock.
pub trait Follower: Any + Send + Sync {
    /// A write to the key is being queued on the link.
    fn on_write(&self, key: KeyHash);
    fn on_invalidation(&self, key: KeyHash);
    fn on_flush(&self);
    /// Whether it holds nothing that a late invalidation would leave stale.
    fn is_idle(&self) -> bool;
}

/// Listens to a [`FeedLink`]. Messages come in one order with that link's replies.
pub trait Subscriber: Send + Sync {
    fn on_message(&self, channel: &[u8], payload: &[u8]);
    /// Messages may have been missed, and the subscriptions may be gone.
    fn on_flush(&self);
}

#[derive(Default)]
pub(super) struct Followers {
    pub follower: OnceLock<Box<dyn Follower>>,
    pub subscriber: OnceLock<Weak<dyn Subscriber>>,
    /// For a feed link, the shared link of the same user.
    pub shared: OnceLock<Weak<Link>>,
    deliveries: AtomicU64,
}

impl Link {
    #[inline]
    pub fn follower<F: Follower>(&self) -> Option<&F> {
        (&**self.followers.follower.get()? as &dyn Any).downcast_ref()
    }

    /// A link has one follower. Later ones are ignored.
    pub fn follow(&self, follower: impl Follower) {
        let _ = self.followers.follower.set(Box::new(follower));
    }

    /// Drops what is held of a key. Call under the link's lock, as a write to the key is queued.
    #[inline]
    pub fn void(&self, key: KeyHash) {
        self.l1.void(key);
        if let Some(follower) = self.followers.follower.get() {
            follower.on_write(key);
        }
    }

    /// Rises before any client gets a reply that this user's feed may lag behind.
    pub fn deliveries(&self) -> u64 {
        self.followers.deliveries.load(SeqCst)
    }

    pub fn count_delivery(&self) {
        self.followers.deliveries.fetch_add(1, SeqCst);
    }

    /// Whether another link's reply need not wait for this one.
    pub(super) fn is_idle(&self) -> bool {
        self.l1.is_idle() && self.followers.follower.get().is_none_or(|one| one.is_idle())
    }

    pub(super) fn subscriber(&self) -> Option<Arc<dyn Subscriber>> {
        self.followers.subscriber.get()?.upgrade()
    }
}

/// A user's second link, which subscribes to channels. SUBSCRIBE and UNSUBSCRIBE must name one
/// channel each, and their confirmations count as their replies. Dropping it closes the link.
pub struct FeedLink(OwnedLink);

impl FeedLink {
    pub fn open(shared: &Arc<Link>, budget: Arc<Budget>) -> Self {
        let (credentials, l1) = (shared.credentials.clone(), Partition::new(budget, 0));
        let feed = OwnedLink::open(&shared.endpoint, Purpose::Feed, credentials, 0, l1);
        let _ = feed.link.followers.shared.set(Arc::downgrade(shared));
        Self(feed)
    }

    pub fn link(&self) -> &Arc<Link> {
        &self.0.link
    }

    pub fn notify(&self, subscriber: Weak<dyn Subscriber>) {
        let _ = self.link().followers.subscriber.set(subscriber);
    }

    /// A refused SELECT only ends the connection, since this link carries no client's commands.
    pub fn sender(&self, db: u32) -> Result<Sender<'_>, Refusal> {
        self.link().prove_db(db);
        self.link().sender(db)
    }
}
