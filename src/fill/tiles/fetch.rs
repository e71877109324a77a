//! Runs the fetches that tiles ask for, once for all who want them.
//!
//! A round starts with the key's PTTL, which on the shared link also has Redis track it. Each fetch
//! then has a reply of its own, so that the feed's patches are applied between the right ones.

use std::{sync::Arc, sync::atomic::Ordering::SeqCst};

use bytes::Bytes;
use smallvec::SmallVec;

use super::{Atlas, GeoSet, METRICS, set::State};
use crate::{
    clock::Time,
    feed::{Brackets, Channel, Landing, NoFeed, is_misplaced},
    fill::load::{MISSING, TRACK_NEXT, expiry},
    geo::{Dialect, Fetch, parse_score},
    resp::{Frame, write},
    upstream::{LinkError, Replies, Sender},
};

/// What a reply needs to find its way into the tiles.
#[derive(Clone)]
struct Round {
    atlas: Arc<Atlas>,
    set: Arc<GeoSet>,
    generation: u64,
    sent: Time,
}

impl Atlas {
    /// Sends those of a search's `fetches` that are not in flight. With none, it prepares the set.
    /// `None` if the link is down.
    pub fn fetch(
        self: &Arc<Self>,
        set: &Arc<GeoSet>,
        fetches: &[Fetch],
        now: Time,
    ) -> Option<Landing> {
        self.send_round(set, fetches, now, 1)
    }

    /// No search waits for these, so they do not count against the key.
    pub(super) fn renew(self: &Arc<Self>, set: &Arc<GeoSet>, fetches: &[Fetch], now: Time) {
        METRICS.geo_renewals.increment(fetches.len() as u64);
        self.send_round(set, fetches, now, 0);
    }

    fn send_round(
        self: &Arc<Self>,
        set: &Arc<GeoSet>,
        fetches: &[Fetch],
        now: Time,
        cost: u64,
    ) -> Option<Landing> {
        self.fetched.store(true, SeqCst);
        let shared = self.shared.upgrade()?;
        // Held throughout, so that rounds and writes keep the link's order.
        let mut sender = self
            .feed()
            .map_or_else(|| shared.sender(set.db), |feed| feed.link.sender(set.db))
            .ok()?;
        // Upkeep may have unsubscribed from it since it was found.
        self.find(set.db, &set.name).filter(|current| Arc::ptr_eq(current, set))?;
        set.change(|state| {
            if state.has_expired(now) {
                set.clear(state);
            }
            let mut wanted: SmallVec<[_; 16]> = fetches.iter().copied().map(Some).collect();
            if wanted.is_empty() {
                wanted.push(None);
            }
            if wanted.iter().all(|fetch| state.flights.contains_key(fetch)) {
                let flights = wanted.iter().filter_map(|fetch| state.flights.get(fetch));
                return flights.max_by_key(|(place, _)| place).map(|(_, landing)| landing.clone());
            }
            wanted.retain(|fetch| !state.flights.contains_key(fetch));
            state.payoff.rounds += cost;
            let (atlas, set) = (Arc::clone(self), Arc::clone(set));
            Some(Round { atlas, set, generation: state.generation, sent: now }.send(
                &mut sender,
                state,
                &wanted,
            ))
        })
    }
}

impl Round {
    fn send(self, sender: &mut Sender<'_>, state: &mut State, wanted: &[Option<Fetch>]) -> Landing {
        let (flight, landing) = Landing::expect();
        let (set, has_feed) = (Arc::clone(&self.set), self.atlas.feed().is_some());
        let (subscribes, samples) = (has_feed && state.brackets.is_none(), state.tiles.is_none());
        let opening = |out: &mut Vec<u8>| {
            if let Some(feed) = self.atlas.feed().filter(|_| subscribes) {
                for channel in Channel::BOTH {
                    let subscribe: &[u8] =
                        if channel.is_sharded(feed) { b"SSUBSCRIBE" } else { b"SUBSCRIBE" };
                    write::command(out, &[subscribe, &channel.name(feed, set.db, &set.name)]);
                }
            }
            if samples {
                let any_member = "0 0 30000 km COUNT 1 ANY WITHCOORD".split(' ').map(str::as_bytes);
                let command: Vec<_> =
                    [b"GEORADIUS_RO", &*set.name].into_iter().chain(any_member).collect();
                write::command(out, &command);
            }
            if !has_feed {
                out.extend_from_slice(TRACK_NEXT);
            }
            write::command(out, &[b"PTTL", &set.name]);
        };
        let subscriptions = Channel::BOTH.len() * usize::from(subscribes);
        let count = subscriptions + usize::from(samples) + usize::from(!has_feed) + 1;
        let (round, held) = (self.clone(), flight.clone());
        sender.send_group(count, opening, move |replies| {
            round.on_opening(replies, subscriptions);
            drop(held);
        });
        for &fetch in wanted.iter().flatten() {
            METRICS.geo_fetches.increment(1);
            let (round, held) = (self.clone(), flight.clone());
            let command = |out: &mut Vec<u8>| fetch.write_command(&set.name, out);
            sender.send_group(1, command, move |replies| {
                round.on_reply(fetch, replies);
                drop(held);
            });
        }
        let place = sender.position();
        state.flights.extend(wanted.iter().map(|&fetch| (fetch, (place, landing.clone()))));
        landing
    }

    fn on_opening(&self, replies: Result<Replies, LinkError>, subscriptions: usize) {
        let replies = replies.unwrap_or_default();
        let (confirmations, replies) = replies.split_at_checked(subscriptions).unwrap_or_default();
        let is_error = |reply: &Bytes| Frame(reply).is_error();
        if confirmations.iter().any(|reply| is_misplaced(reply)) {
            return self.atlas.retire();
        }
        if confirmations.iter().any(is_error) {
            return self.atlas.do_without_feed(NoFeed::Refused("SUBSCRIBE"));
        }
        self.set.change(|state| {
            if let (Some(feed), [_, ..]) = (self.atlas.feed(), confirmations) {
                state.brackets.get_or_insert_with(|| Brackets::new(feed));
            }
            if let Some(dialect) = replies.first().and_then(|sample| dialect_of(Frame(sample))) {
                self.set.prepare(state, dialect);
            }
        });
        let is_in_cluster = self.atlas.shared.upgrade().is_some_and(|link| link.is_in_cluster());
        self.apply(None, |state| {
            let ttl = replies.last().filter(|_| !replies.iter().any(is_error))?;
            // If its slot starts to move, a missing key is made on another node, and this one says nothing.
            if is_in_cluster && Frame(ttl).integer() == Some(MISSING) {
                return None;
            }
            state.expires = Some(expiry(Frame(ttl), self.sent)?);
            state.tiles_mut().map(drop)
        });
    }

    fn on_reply(&self, fetch: Fetch, replies: Result<Replies, LinkError>) {
        self.apply(Some(fetch), |state| {
            let (replies, tiles) = (replies.ok()?, state.tiles_mut()?);
            let reply = Frame(replies.first()?);
            match fetch {
                Fetch::Count(cell) => {
                    tiles.counted(cell, reply.integer()?.try_into().ok()?, self.sent.0)
                }
                Fetch::Load(cell) => tiles.loaded(cell, members_of(reply)?, self.sent.0),
            }
            Some(())
        });
        self.atlas.tiler.budget.enforce();
    }

    /// A reply that cannot be used voids the rest of its round.
    fn apply(&self, fetch: Option<Fetch>, apply: impl FnOnce(&mut State) -> Option<()>) {
        self.set.change(|state| {
            if state.generation != self.generation {
                return;
            }
            if apply(state).is_none() {
                self.set.clear(state);
            }
            state.flights.remove(&fetch);
            if state.flights.is_empty() {
                state.flights.shrink_to_fit();
            }
        });
    }
}

/// `None` for a key with no member to show it, which is cheap to search in Redis.
fn dialect_of(sample: Frame<'_>) -> Option<Dialect> {
    let mut coordinates = sample.items().next()?.items().nth(1)?.items();
    Dialect::detect(coordinates.next()?.text()?, coordinates.next()?.text()?)
}

fn members_of(reply: Frame<'_>) -> Option<Vec<(&[u8], f64)>> {
    let member = |pair| {
        let mut pair = Frame::items(pair);
        Some((pair.next()?.text()?, parse_score(pair.next()?.text()?)?))
    };
    (reply.kind() == b'*').then(|| reply.items().map(member).collect())?
}
