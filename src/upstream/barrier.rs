//! Order between links.
//!
//! A reply on one link proves nothing about the invalidations on another. So before a client sees
//! it, every other link that has something in L1 catches up. The reply waits, and hits do not.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use parking_lot::RwLock;
use smallvec::SmallVec;
use tokio::sync::oneshot;

use super::{Link, METRICS, NodeId, Sender};
use crate::{cache::KeyHash, clock::Time};

/// Every link that fills L1.
#[derive(Default)]
pub struct Peers {
    links: RwLock<Vec<Arc<Link>>>,
}

impl Peers {
    pub(super) fn add(&self, link: &Arc<Link>) {
        self.links.write().push(Arc::clone(link));
    }

    pub(super) fn remove(&self, link: &Arc<Link>) {
        self.links.write().retain(|peer| !Arc::ptr_eq(peer, link));
    }

    /// The barrier for a reply that has just arrived, on `source` if that is a shared link.
    pub fn barrier(&self, source: Option<&Link>) -> Barrier {
        source.inspect(|source| source.count_delivery());
        self.barrier_beside(source, false)
    }

    /// The barrier for what the feed of `user`'s link has brought, which that user's tiles will show.
    pub(super) fn barrier_for_feed(&self, user: &Link) -> Barrier {
        self.barrier_beside(Some(user), !user.l1.is_idle())
    }

    /// The barrier for something that is in order with `own`'s tiles, and unless `own_waits`, with
    /// its replies too.
    pub(super) fn barrier_beside(&self, own: Option<&Link>, own_waits: bool) -> Barrier {
        let mut waits = SmallVec::new();
        for link in self.links.read().iter() {
            let is_own = own.is_some_and(|own| std::ptr::eq(own, &**link));
            if !is_own {
                link.count_delivery();
            }
            let must_wait = if is_own { own_waits } else { !link.is_idle() };
            if !must_wait {
                continue;
            }
            let queue = link.queue.lock();
            if queue.outage.is_none() {
                waits.push(Sender(queue).wait(Some(Time::now())));
                METRICS.barriers.increment(1);
            }
        }
        Barrier { waits }
    }

    pub fn links(&self) -> Vec<Arc<Link>> {
        self.links.read().clone()
    }

    /// The key is being written while Redis cannot be reached.
    pub fn void_reserves(&self, key: KeyHash) {
        self.links.read().iter().for_each(|link| link.reserve.void(key));
    }

    /// Empties L1, after a change that Redis does not announce.
    pub fn forget_all(&self) {
        self.links.read().iter().for_each(|link| link.forget());
    }

    /// Likewise, for what came from one node.
    pub fn forget_node(&self, node: NodeId) {
        let links = self.links.read();
        links.iter().filter(|link| link.node_id() == node).for_each(|link| link.forget());
    }
}

/// Never fails: a link that cannot catch up in time flushes its part of L1 instead.
#[must_use]
#[derive(Default)]
pub struct Barrier {
    waits: SmallVec<[oneshot::Receiver<()>; 1]>,
}

impl Barrier {
    pub fn is_open(&self) -> bool {
        self.waits.is_empty()
    }
}

impl Future for Barrier {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        while let Some(wait) = self.waits.last_mut() {
            let _ = ready!(Pin::new(wait).poll(cx));
            self.waits.pop();
        }
        Poll::Ready(())
    }
}
