//! Serves GEO commands from tiles, and announces the writes that can patch them.
//!
//! Whatever this declines takes the ordinary path.

use std::{sync::Arc, time::Duration};

use smallvec::SmallVec;

use super::{
    METRICS, Services,
    input::{Incoming, Offset},
    pipeline::{Finish, Pipeline, Step},
    route::Route,
    session::Outcome,
    start::Start,
};
use crate::{
    cache::KeyHash,
    clock::Time,
    command::{Command, Geo, Kind},
    config::Consistency,
    feed::{Announcement, Landing, Patch},
    fill::{Atlas, GeoSet},
    geo::{self, Form, Lookup, MAX_ROUNDS, Query, parse_score},
    resp::{Frame, Output, Protocol, Request, write},
    upstream::{Link, Profile},
};

/// So many searches of one pipeline take about as long as a batch of hits.
const SEARCHES_BETWEEN_YIELDS: usize = 16;
/// A search counts once more for each so many bytes of its reply, which is where its time goes.
const REPLY_BYTES_PER_SEARCH: usize = 8 * 1024;
/// Each request is compared with this many at most, before the pipeline has to drain.
const MAX_ANNOUNCED_KEYS: usize = 256;
/// A search that has waited this long for one round is forwarded.
const PATIENCE: Duration = Duration::from_millis(500);

/// What one client's GEO commands carry from one turn to the next.
#[derive(Default)]
pub struct GeoState {
    attempt: Attempt,
    /// In strict mode: requests before this offset had arrived when the link was told to catch up.
    caught_up_until: Offset,
    searches_in_a_row: usize,
    /// The keys of unanswered announced writes, and whether those are all GEOADDs.
    announced: SmallVec<[(KeyHash, bool); 1]>,
}

/// The progress of the search at `offset`, which is routed again after each wait.
#[derive(Default)]
struct Attempt {
    offset: Option<Offset>,
    rounds: usize,
    /// The count of deliveries when it started. Later ones do not concern it.
    deliveries: u64,
    score: Option<f64>,
    given_up: bool,
}

/// What a search's wait came to, other than another try.
pub enum Progress {
    Located(f64),
    GiveUp,
}

impl GeoState {
    #[inline]
    pub fn has_announced(&self) -> bool {
        !self.announced.is_empty()
    }

    /// An announced write may have to be sent again, so nothing that may touch its key passes it.
    #[inline]
    pub fn holds_up(&self, command: &Command, request: &Request<'_>) -> bool {
        let is_announced = |key| self.announced.iter().any(|(hash, _)| *hash == key);
        self.has_announced()
            && (!matches!(command.kind_of(request), Kind::Read(_) | Kind::Write)
                || command.keys.of(request).map(KeyHash::of).any(is_announced))
    }

    pub fn advance(&mut self, progress: Progress) {
        match progress {
            Progress::Located(score) => self.attempt.score = Some(score),
            Progress::GiveUp => self.attempt.given_up = true,
        }
    }
}

/// One request's surroundings.
pub struct GeoRequest<'a> {
    pub services: &'a Services,
    pub link: &'a Arc<Link>,
    pub profile: &'a Profile,
    pub pipeline: &'a mut Pipeline,
    pub state: &'a mut GeoState,
    pub incoming: &'a Incoming<'a>,
    pub command: &'static Command,
    pub now: Time,
}

impl GeoRequest<'_> {
    /// `None` leaves the request to the ordinary path.
    pub fn start(&mut self, route: Route, output: &mut Output) -> Option<Start> {
        if self.pipeline.is_empty() {
            self.state.announced.clear();
        }
        let start = match (self.command.geo, route) {
            (Some(Geo::Add | Geo::Remove), Route::Forward) => self.write(),
            (Some(_), Route::Read(_)) if !self.is_held_up() => self.read(output),
            _ => None,
        };
        start.or_else(|| self.is_held_up().then_some(Start::Later))
    }

    fn is_held_up(&self) -> bool {
        self.state.holds_up(self.command, &self.incoming.request)
    }

    fn write(&mut self) -> Option<Start> {
        let (request, db) = (&self.incoming.request, self.profile.db);
        let (key, adds) = (request.get(1)?, self.command.geo == Some(Geo::Add));
        let atlas = if adds { self.atlas()? } else { Atlas::of(self.link)? };
        // Until it is known that there is no feed, a GEOADD marks its key for the ZREMs to come.
        let set = if adds && atlas.may_have_feed() {
            atlas.enter(db, key, self.now)
        } else {
            atlas.find(db, key)
        }?;
        let feed = atlas.feed().filter(|_| !set.standing.is_refused())?;
        let patch = if adds { Patch::adding(request) } else { Patch::removing(request) }?;

        // Once Redis has taken a bracket, a GEOADD is sent again only if a right is withdrawn. The
        // ones behind it then are too, so they keep their order.
        let entry = (KeyHash::of(key), adds);
        let follows_its_like = adds && self.state.announced.contains(&entry);
        let may_follow = follows_its_like && set.standing.is_accepted();
        let is_one_too_many = !follows_its_like && self.state.announced.len() >= MAX_ANNOUNCED_KEYS;
        if self.pipeline.tentative_from().is_some()
            || (self.is_held_up() && !may_follow)
            || is_one_too_many
        {
            return Some(Start::Later);
        }
        let mut sender = self.link.sender(db).ok()?;
        // Its successor's tiles would not hear of this write in time.
        if atlas.is_retired() {
            return None;
        }
        set.stop_watching();
        let (comes_back, standing) = (set.is_subscribed(), Arc::clone(&set.standing));
        let reply =
            feed.announce(&mut sender, request, Announcement { db, patch, comes_back, standing })?;
        METRICS.forwarded.increment(1);
        self.pipeline
            .push(Step::Forward(reply, Finish::Convert(self.command.shape)), sender.position());
        if !follows_its_like {
            self.state.announced.push(entry);
        }
        Some(Start::Took(request.wire_len()))
    }

    fn atlas(&self) -> Option<Arc<Atlas>> {
        self.link.is_trusted(self.now).then(|| self.services.tiler.atlas(self.link))?
    }

    fn read(&mut self, output: &mut Output) -> Option<Start> {
        match self.command.geo? {
            Geo::Search => self.search(Form::Search, output),
            Geo::Radius => self.search(Form::Radius, output),
            Geo::RadiusByMember => self.search(Form::RadiusByMember, output),
            Geo::Positions => self.look_up(Lookup::Positions, output),
            Geo::Distance => self.look_up(Lookup::Distance, output),
            Geo::Geohashes => self.look_up(Lookup::Geohashes, output),
            Geo::Add | Geo::Remove => None,
        }
    }

    /// Redis answers these cheaply, so they never wait or load.
    fn look_up(&mut self, lookup: Lookup, output: &mut Output) -> Option<Start> {
        let (request, now) = (&self.incoming.request, self.now);
        let atlas = Atlas::of(self.link)
            .filter(|atlas| self.link.is_trusted(now) && atlas.is_trusted(now))?;
        let set = atlas.find(self.profile.db, request.get(1)?)?;
        set.read(now, |tiles| tiles.members()).filter(|members| *members > 0)?;
        if !set.allows(self.command) {
            return self.try_command(&set);
        }
        if let Some(feed) = atlas.feed()
            && !feed.has_caught_up(set.deliveries_that_matter(self.link))
        {
            // For the next one.
            set.start_watching(self.link, now);
            if set.is_watched() {
                feed.catch_up(set.deliveries_that_matter(self.link));
            }
            return None;
        }
        let answered = self.pipeline.is_empty()
            && self.services.consistency == Consistency::Ordered
            && set.read(now, |tiles| {
                tiles.look_up(lookup, request.args_from(2), now.0, self.is_resp3(), output.tail())
            })?;
        answered.then(|| self.answered(&set))
    }

    fn search(&mut self, form: Form, output: &mut Output) -> Option<Start> {
        let (Incoming { request, offset, .. }, now) = (self.incoming, self.now);
        let mut query = Query::parse(form, request.args_from(2))?;
        let atlas = self.atlas()?;
        let set = atlas.enter(self.profile.db, request.arg(1), now)?;
        if !set.allows(self.command) {
            return self.try_command(&set);
        }
        let is_new = self.state.attempt.offset != Some(*offset);
        if !atlas.is_trusted(now) || set.is_resting(now) || (!is_new && self.state.attempt.given_up)
        {
            return None;
        }
        if !self.pipeline.is_empty() {
            return Some(Start::Later);
        }
        if self.state.searches_in_a_row >= SEARCHES_BETWEEN_YIELDS {
            self.state.searches_in_a_row = 0;
            return Some(try_again_after(tokio::task::yield_now()));
        }
        if self.must_catch_up() {
            return self.catch_up();
        }
        if is_new {
            let deliveries = set.deliveries_that_matter(self.link);
            self.state.attempt =
                Attempt { offset: Some(*offset), deliveries, ..Attempt::default() };
        }
        if self.state.attempt.rounds >= MAX_ROUNDS {
            set.count_loss(now);
            self.state.attempt.given_up = true;
            return None;
        }
        if let Some(feed) = atlas.feed()
            && !feed.has_caught_up(self.state.attempt.deliveries)
        {
            set.start_watching(self.link, now);
            return self.wait_for(feed.catch_up(self.state.attempt.deliveries));
        }
        self.state.attempt.score.inspect(|score| query.hint_score(*score));
        let (out, resp3) = (output.tail(), self.is_resp3());
        let written = out.len();
        let outcome = set.read(now, |tiles| tiles.search(&query, now.0, resp3, out));
        self.state.searches_in_a_row += 1 + (out.len() - written) / REPLY_BYTES_PER_SEARCH;
        match outcome {
            Some(geo::Outcome::Answered) => Some(self.answered(&set)),
            Some(geo::Outcome::Fetch(fetches)) => self.wait_for(atlas.fetch(&set, &fetches, now)),
            Some(geo::Outcome::Locate) => self.locate(&set, query.member()?),
            Some(geo::Outcome::Forward) => None,
            None => self.wait_for(atlas.fetch(&set, &[], now)),
        }
    }

    fn is_resp3(&self) -> bool {
        self.profile.protocol == Protocol::Resp3
    }

    fn answered(&mut self, set: &GeoSet) -> Start {
        let length = self.incoming.request.wire_len();
        if length == self.incoming.bytes.len() {
            self.state.searches_in_a_row = 0;
        }
        set.count_answer();
        self.pipeline.hits += 1;
        Start::Took(length)
    }

    fn try_command(&mut self, set: &Arc<GeoSet>) -> Option<Start> {
        let request = &self.incoming.request;
        let mut sender = self.link.sender(set.db).ok()?;
        let reply = set.try_command(&mut sender, self.command, request);
        METRICS.misses.increment(1);
        let finish = Finish::Convert(self.command.shape_of(request));
        self.pipeline.push(Step::Forward(reply, finish), sender.position());
        Some(Start::Took(request.wire_len()))
    }

    fn must_catch_up(&self) -> bool {
        let end = self.incoming.offset + self.incoming.request.wire_len() as Offset;
        self.services.consistency == Consistency::Strict && end > self.state.caught_up_until
    }

    /// From then on, the search is like one that follows a reply from Redis.
    fn catch_up(&mut self) -> Option<Start> {
        let (caught_up, _) = self.link.confirm(self.incoming.request.arg(1)).ok()?;
        self.link.count_delivery();
        self.state.caught_up_until = self.incoming.confirmed_until(self.link);
        Some(try_again_after(caught_up))
    }

    fn wait_for(&mut self, landing: Option<Landing>) -> Option<Start> {
        let landed = tokio::time::timeout(PATIENCE, landing?.landed());
        self.state.attempt.rounds += 1;
        self.state.searches_in_a_row = 0;
        Some(Start::Task(Box::pin(async move {
            landed.await.map_or(Outcome::Geo(Progress::GiveUp), |()| Outcome::TryAgain)
        })))
    }

    fn locate(&mut self, set: &GeoSet, member: &[u8]) -> Option<Start> {
        let reply = self
            .link
            .sender(set.db)
            .ok()?
            .forward(&write::encoded(&[b"ZSCORE", &set.name, member]));
        Some(Start::Task(Box::pin(async move {
            let reply = reply.await.ok().and_then(Result::ok).unwrap_or_default();
            let score = Frame(&reply).text().and_then(parse_score);
            Outcome::Geo(score.map_or(Progress::GiveUp, Progress::Located))
        })))
    }
}

fn try_again_after(wait: impl Future + Send + 'static) -> Start {
    Start::Task(Box::pin(async move {
        wait.await;
        Outcome::TryAgain
    }))
}
