//! Order between the feed and the replies that clients get on other links.
//!
//! A search must see every write that came before a reply already delivered, and the feed may lag
//! behind those. Holding every reply for it would slow all traffic, so the search waits instead,
//! for one PING that all searches share. An announced write needs none: its reply waits for its
//! own announcement, which Redis sent at the same moment.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use bytes::Bytes;
use tokio::sync::{oneshot, watch};

use super::{Feed, METRICS, seal::Stamp};
use crate::{clock::Time, resp::write, upstream::LinkError};

/// How long a reply waits for its announcement before searches wait for the feed instead.
const PATIENCE: Duration = Duration::from_millis(100);

pub(super) type ReplySender = oneshot::Sender<Result<Bytes, LinkError>>;

/// Commands in flight, for any number of searches to wait on.
#[derive(Clone, Debug)]
pub struct Landing(watch::Receiver<()>);

impl Landing {
    /// They land when the first of these is dropped.
    pub fn expect() -> (watch::Sender<()>, Self) {
        let (flight, landing) = watch::channel(());
        (flight, Self(landing))
    }

    pub async fn landed(mut self) {
        let _ = self.0.changed().await;
    }
}

#[derive(Default)]
pub(super) struct Order {
    /// The count of deliveries that the feed is known to have passed.
    caught_up: u64,
    /// The count that the PING in flight will prove.
    asked: Option<(u64, Landing)>,
    /// This feed's latest own announcement to come back.
    passed: Stamp,
    held: VecDeque<Held>,
    closed: bool,
}

struct Held {
    stamp: Stamp,
    since: Time,
    reply: Bytes,
    client: ReplySender,
}

impl Held {
    fn release(self) {
        drop(self.client.send(Ok(self.reply)));
    }
}

impl Feed {
    pub fn has_caught_up(&self, deliveries: u64) -> bool {
        self.order.lock().caught_up >= deliveries
    }

    /// `None` if the feed's link is down.
    pub fn catch_up(self: &Arc<Self>, deliveries: u64) -> Option<Landing> {
        METRICS.geo_feed_waits.increment(1);
        let mut sender = self.link.link().sender_in_any_db().ok()?;
        let mut order = self.order.lock();
        if let Some((asked, landing)) = &order.asked
            && *asked >= deliveries
        {
            return Some(landing.clone());
        }
        let (proves, feed) = (self.shared.deliveries(), Arc::downgrade(self));
        let (flight, landing) = Landing::expect();
        order.asked = Some((proves, landing.clone()));
        sender.send_aside(
            1,
            |out| write::command(out, &[b"PING"]),
            move |pong| {
                if let (Ok(_), Some(feed)) = (pong, feed.upgrade()) {
                    feed.order.lock().caught_up = proves;
                }
                drop(flight);
            },
        );
        Some(landing)
    }

    /// Answers a write once its announcement has come back.
    pub(super) fn hold(&self, stamp: Stamp, reply: Bytes, client: ReplySender) {
        let held = Held { stamp, since: Time::now(), reply, client };
        let mut order = self.order.lock();
        if order.closed {
            self.shared.count_delivery();
        } else if order.passed < stamp {
            return order.held.push_back(held);
        }
        held.release();
    }

    pub(super) fn passed(&self, stamp: Stamp) {
        let mut order = self.order.lock();
        order.passed = order.passed.max(stamp);
        while let Some(held) = order.held.pop_front_if(|held| held.stamp <= stamp) {
            held.release();
        }
    }

    /// Answers the writes that a slow feed holds up.
    pub fn release_overdue(&self, now: Time) {
        let mut order = self.order.lock();
        while let Some(held) = order.held.pop_front_if(|held| now.since(held.since) >= PATIENCE) {
            self.shared.count_delivery();
            held.release();
        }
    }

    /// Another feed may take over, about which this one's announcements prove nothing.
    pub fn close(&self) {
        self.order.lock().closed = true;
        self.release_overdue(Time::NEVER);
    }
}
