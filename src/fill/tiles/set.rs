//! All that one user's atlas knows of one geo set.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::RwLock;
use smallvec::SmallVec;
use tokio::sync::oneshot;

use super::{METRICS, payoff::Payoff, watch::Watch};
use crate::{
    cache::{Budget, Position},
    clock::{AtomicTime, Time},
    command::Command,
    feed::{Brackets, Landing, Standing},
    geo::{Dialect, Fetch, Tiles, Ttls},
    resp::{Frame, Request},
    upstream::{ReplyReceiver, Sender},
};

/// Freeing more than this would hold up a serving thread.
const FREED_IN_PLACE: usize = 1024 * 1024;
/// The set's place in the atlas, its small allocations, and its announcers.
const OVERHEAD: usize = 256;

pub struct GeoSet {
    pub db: u32,
    pub name: Box<[u8]>,
    pub standing: Arc<Standing>,
    pub(super) watch: Watch,
    pub(super) last_used: AtomicTime,
    /// Read it freely, but change its tiles only through [`Self::change`].
    pub(super) state: RwLock<State>,
    ttls: Ttls,
    answers: AtomicU64,
    account: Arc<Account>,
}

#[derive(Default)]
pub(super) struct State {
    /// `None` until Redis has shown how it prints coordinates.
    pub tiles: Option<(Tiles, Dialect)>,
    /// Rises when the tiles are dropped, which voids the fetches in flight.
    pub generation: u64,
    /// When the key does, in Redis.
    pub expires: Option<Time>,
    /// Each with its place on the link. `None` is the round that prepares the set.
    pub flights: HashMap<Option<Fetch>, (Position, Landing)>,
    /// Present once the feed listens to the key.
    pub brackets: Option<Brackets>,
    pub payoff: Payoff,
    /// The commands that Redis has let this user run on it.
    allowed: SmallVec<[u16; 8]>,
}

/// An atlas's share of the budget.
pub(super) struct Account {
    pub budget: Arc<Budget>,
    pub bytes: AtomicUsize,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Held {
    bytes: usize,
    members: usize,
}

impl Account {
    fn book(&self, before: Held, after: Held) {
        if before != after {
            self.bytes.fetch_add(after.bytes.wrapping_sub(before.bytes), Relaxed);
            self.budget.resize(before.bytes, after.bytes);
            METRICS.geo_bytes.increment(after.bytes as f64 - before.bytes as f64);
            METRICS.geo_members.increment(after.members as f64 - before.members as f64);
        }
    }
}

impl State {
    pub fn tiles_mut(&mut self) -> Option<&mut Tiles> {
        self.tiles.as_mut().map(|(tiles, _)| tiles)
    }

    pub fn has_expired(&self, now: Time) -> bool {
        self.expires.is_some_and(|expires| now >= expires)
    }
}

impl GeoSet {
    pub(super) fn new(db: u32, name: &[u8], ttls: Ttls, account: Arc<Account>) -> Self {
        let (standing, watch, last_used, state, answers) = Default::default();
        let name = name.into();
        let set = Self { db, name, standing, watch, last_used, state, ttls, answers, account };
        set.account.book(Held::default(), set.held(&set.state.read()));
        set
    }

    pub fn is_resting(&self, now: Time) -> bool {
        self.state.read().payoff.is_resting(now)
    }

    /// Tiles were fetched in vain, as when the budget cannot hold one search's.
    pub fn count_loss(&self, now: Time) {
        self.state.write().payoff.lose(now);
    }

    pub(super) fn shortest_ttl(&self) -> Duration {
        Duration::from_millis(self.ttls.small.min(self.ttls.large))
    }

    pub fn is_subscribed(&self) -> bool {
        self.state.read().brackets.is_some()
    }

    /// The right to load tiles is not the right to run every command that they could answer.
    pub fn allows(&self, command: &Command) -> bool {
        self.state.read().allowed.contains(&command.id)
    }

    /// Forwards the request, and remembers it if Redis allows its command.
    pub fn try_command(
        self: &Arc<Self>,
        sender: &mut Sender<'_>,
        command: &'static Command,
        request: &Request<'_>,
    ) -> ReplyReceiver {
        let (set, (client, reply)) = (Arc::clone(self), oneshot::channel());
        sender.send_group(
            1,
            |out| out.extend_from_slice(request.raw()),
            move |replies| {
                let reply = replies.map(|mut replies| replies.swap_remove(0));
                if reply.as_ref().is_ok_and(|reply| !Frame(reply).is_error())
                    && !set.allows(command)
                {
                    set.state.write().allowed.push(command.id);
                }
                drop(client.send(reply));
            },
        );
        reply
    }

    /// Lends the tiles, unless the set must be prepared first.
    #[inline]
    pub fn read<T>(&self, now: Time, read: impl FnOnce(&Tiles) -> T) -> Option<T> {
        let state = self.state.read();
        state.tiles.as_ref().filter(|_| !state.has_expired(now)).map(|(tiles, _)| read(tiles))
    }

    pub fn count_answer(&self) {
        // Racing searches may count as one, which is cheaper than a locked increment.
        self.answers.store(self.answers.load(Relaxed) + 1, Relaxed);
    }

    pub(super) fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.write();
        let before = self.held(&state);
        let result = change(&mut state);
        self.account.book(before, self.held(&state));
        result
    }

    pub(super) fn prepare(&self, state: &mut State, dialect: Dialect) {
        state.tiles.get_or_insert_with(|| (Tiles::new(dialect, self.ttls), dialect));
    }

    /// Drops the tiles. Tells whether the key has long been written too often for them to pay.
    pub(super) fn clear(&self, state: &mut State) -> bool {
        if state.expires.take().is_none() && state.flights.is_empty() {
            return false;
        }
        METRICS.geo_drops.increment(1);
        state.generation += 1;
        state.flights = HashMap::new();
        if let Some((tiles, dialect)) = state.tiles.take() {
            self.prepare(state, dialect);
            free(tiles);
        }
        state.payoff.settle(self.answers.swap(0, Relaxed), Time::now())
    }

    fn held(&self, state: &State) -> Held {
        let (bytes, members) =
            state.tiles.as_ref().map_or((0, 0), |(tiles, _)| (tiles.bytes(), tiles.members()));
        Held { bytes: bytes + size_of::<Self>() + self.name.len() + OVERHEAD, members }
    }
}

impl Drop for GeoSet {
    fn drop(&mut self) {
        self.account.book(self.held(&self.state.read()), Held::default());
        self.state.get_mut().tiles.take().into_iter().for_each(|(tiles, _)| free(tiles));
    }
}

fn free(tiles: Tiles) {
    if tiles.bytes() > FREED_IN_PLACE
        && let Ok(runtime) = tokio::runtime::Handle::try_current()
    {
        runtime.spawn_blocking(move || drop(tiles));
    }
}
