//! One sampled round of a connection: what it asks, and how long its first reply takes.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use metrics::Histogram;
use tokio::time::Instant;

use super::{
    PACE, TRAFFIC, Viewpoint,
    advice::Obstacle,
    audit::{self, search_form},
    traffic::{Act, Sighting},
};
use crate::{
    cache::{Body, KeyHash},
    clock::Time,
    command::{Command, Kind, Probe, Reading, Store, lookup},
    fill::Read,
    geo::Query,
    resp::{Output, Protocol, Request, RequestLimits, RequestScanner},
    telemetry,
    upstream::Link,
};

/// A round is judged by its start: so many keys, within so many bytes.
const MOST_KEYS: usize = 64;
const MOST_BYTES: usize = 1 << 20;
/// Scanning so many bytes or arguments counts as looking at one key.
const BYTES_PER_KEY: usize = 4096;
const ARGUMENTS_PER_KEY: usize = 16;
/// Longer keys are not sampled.
const LONGEST_KEY: usize = 1024;

pub(super) static LATENCY: LazyLock<[Histogram; 2]> = LazyLock::new(|| {
    let help = "Time from reading a sampled request to having its reply.";
    ["at_once", "waited"]
        .map(|answer| telemetry::histogram("reply_seconds", help, &[("answer", answer.into())]))
});

/// The requests that a connection is about to start.
pub struct Sample {
    weight: u32,
    /// Each with where its request ends.
    sightings: Vec<(usize, Sighting)>,
    /// Set if it stopped short of the requests' end, to where.
    cut_at: Option<usize>,
    in_transaction: bool,
    first: Option<First>,
    /// A read for the audit, and where it ends.
    candidate: Option<(usize, Arc<Link>, Bytes)>,
    candidates: usize,
}

/// The first request, whose reply is the next one out.
#[derive(Default)]
struct First {
    /// Its key if it reads just one, and L1 does not have it.
    key: Option<Arc<[u8]>>,
    /// The reply that would show that key missing, and how many of the round's reads would get it.
    miss: Option<(Vec<u8>, usize)>,
}

impl Sample {
    /// Looks at `input`, before the connection does.
    pub fn take(weight: u32, input: &[u8], view: Viewpoint<'_>) -> Self {
        let (sightings, cut_at, in_transaction, first, candidate, candidates) = Default::default();
        let mut sample =
            Self { weight, sightings, cut_at, in_transaction, first, candidate, candidates };
        let input = &input[..input.len().min(MOST_BYTES)];
        let (now, mut cost, mut scanned) = (Time::now(), 0, 0);
        RequestScanner::for_each(input, RequestLimits::NONE, |request, end| {
            let (command, before) = (lookup(request), sample.sightings.len());
            let kind = command.kind_of(request);
            sample.look_at(request, (command, kind), end, view, now);
            if scanned == 0 {
                sample.first = sample.as_first(request, (command, kind), view.protocol);
            }
            cost += (sample.sightings.len() - before).max(1) + request.count() / ARGUMENTS_PER_KEY;
            scanned = end;
            sample.cut_at = (cost >= MOST_KEYS).then_some(end);
            // What follows would run as another user, or in another db.
            sample.cut_at.is_none() && (kind == Kind::Multi || !kind.sets_state())
        });
        let unfinished = if sample.cut_at.is_none() { input.len() - scanned } else { 0 };
        PACE.spend((cost + unfinished / BYTES_PER_KEY) as u64, weight);
        sample
    }

    fn look_at(
        &mut self,
        request: &Request<'_>,
        (command, kind): (&'static Command, Kind),
        end: usize,
        view: Viewpoint<'_>,
        now: Time,
    ) {
        self.in_transaction = match kind {
            Kind::Multi => true,
            Kind::Exec | Kind::Discard => false,
            _ => self.in_transaction,
        };
        let read = match kind {
            Kind::Read(reading) => Read::new(*request, command, reading, view.protocol, view.db),
            Kind::Query => None,
            _ if kind.writes() => None,
            _ => return,
        };
        let stores_a_value = matches!(
            command.store(request),
            Some(Store::String { .. } | Store::Fields(_) | Store::FieldsOk)
        );
        let miss = command.probe(request).map(|probe| probe.miss(view.protocol));
        let (mut slots, whole) = (read.iter().flat_map(Read::slots), KeyHash::of(request.raw()));
        let is_per_key = kind == Kind::Read(Reading::PerKey);
        for key in command.keys.of(request).take(MOST_KEYS) {
            let slot = slots.next().map(|(_, slot)| slot);
            if key.len() > LONGEST_KEY {
                continue;
            }
            if kind.writes() {
                let act = Act::Write { stores_a_value };
                self.sightings.push((end, Sighting { key: key.into(), act }));
                continue;
            }
            let link = view.link_for(key);
            let obstacle = match &link {
                _ if read.is_none() => Some(Obstacle::Command(command.name)),
                _ if self.in_transaction => Some(Obstacle::Transaction),
                Some(link) if !link.is_trusted(now) => Some(Obstacle::Untracked),
                _ => view
                    .settings
                    .rules
                    .find(key)
                    .and_then(|(_, rule)| (!rule.l1).then_some(Obstacle::Rule)),
            };
            let link = link.filter(|_| obstacle.is_none());
            let is_miss = |body: Body<'_>| match body {
                Body::Small(body) => miss.as_deref() == Some(body),
                Body::Large(_) => false,
            };
            let held =
                link.as_ref().zip(slot).and_then(|(link, slot)| link.l1.peek(&slot, now, is_miss));
            let query =
                search_form(command).and_then(|form| Query::parse(form, request.args_from(2)));
            let is_hit = held.is_some()
                || (query.is_some()
                    && link.as_ref().is_some_and(|link| audit::has_tiles(link, view.db, key, now)));
            if let Some(link) =
                link.filter(|_| is_hit && view.settings.status.audits_per_second > 0)
            {
                self.candidates += 1;
                if fastrand::usize(..self.candidates) == 0 {
                    self.candidate =
                        Some((end, link, audit::request_for(request, is_per_key, key)));
                }
            }
            let act = Act::Read {
                request: if is_per_key { KeyHash::of(key) } else { whole },
                is_hit,
                is_missing: held == Some(true) && shows_absence(command, request),
                obstacle,
                place: query.and_then(|query| query.position()),
            };
            self.sightings.push((end, Sighting { key: key.into(), act }));
        }
    }

    fn as_first(
        &self,
        request: &Request<'_>,
        (command, kind): (&Command, Kind),
        protocol: Protocol,
    ) -> Option<First> {
        let key = match &self.sightings[..] {
            [(_, Sighting { key, act: Act::Read { is_hit: false, .. } })] => Some(Arc::clone(key)),
            _ => None,
        };
        let probe = command.probe(request).filter(|_| shows_absence(command, request));
        let miss = probe.map(|probe| (probe.miss(protocol), 1));
        // Other kinds may block, or have no reply.
        kind.can_share_a_link().then_some(First { key, miss })
    }

    /// Starts the clock. Call it only if nothing is under way ahead of the sample.
    pub fn await_first_reply(&mut self) -> Option<Box<Awaited>> {
        let mut first = self.first.take()?;
        if let Some((key, (_, readers))) = first.key.as_ref().zip(first.miss.as_mut()) {
            let reads_it =
                |seen: &Sighting| seen.key == *key && matches!(seen.act, Act::Read { .. });
            *readers = self.sightings.iter().take_while(|(_, seen)| reads_it(seen)).count();
        }
        Some(Box::new(Awaited {
            first,
            weight: self.weight,
            has_waited: false,
            since: Instant::now(),
        }))
    }

    /// Records the requests in the first `started` bytes. The others will be looked at again.
    /// `has_replied` if the round wrote anything.
    pub fn record(self, started: usize, has_replied: bool, view: Viewpoint<'_>) {
        let Some(user) = view.user_name() else { return };
        let scale = self.cut_at.map_or(1.0, |cut| (started as f64 / cut as f64).max(1.0));
        let (weight, now) = (f64::from(self.weight) * scale, Time::now());
        let mut traffic = TRAFFIC.lock();
        for (_, mut seen) in self.sightings.into_iter().take_while(|(end, _)| *end <= started) {
            // Tiles answer at once or not at all, and only the answer shows whether they could.
            if let Act::Read { is_hit, place: Some(_), .. } = &mut seen.act {
                *is_hit &= has_replied;
            }
            traffic.record(&seen, weight, user, &view.settings.rules, now);
        }
        drop(traffic);
        if let Some((_, link, request)) = self.candidate.filter(|(end, ..)| *end <= started) {
            audit::offer(link, request, view, now);
        }
    }
}

/// A null from HGET is about a field.
fn shows_absence(command: &Command, request: &Request<'_>) -> bool {
    command.probe(request).is_some_and(|probe| probe != Probe::Field)
}

/// A sampled request whose reply has yet to come.
pub struct Awaited {
    first: First,
    weight: u32,
    has_waited: bool,
    since: Instant,
}

impl Awaited {
    /// Call it after each round, which has added `added` bytes to `output`. Tells whether it is done.
    pub fn notice(&mut self, output: &mut Output, added: usize, view: Viewpoint<'_>) -> bool {
        if added == 0 {
            self.has_waited = true;
            return false;
        }
        let latency = self.since.elapsed();
        let Some(user) = view.user_name() else { return true };
        LATENCY[usize::from(self.has_waited)].record(latency);
        let mut traffic = TRAFFIC.lock();
        traffic.record_latency(latency, self.has_waited);
        let Some(key) = &self.first.key else { return true };
        // A large reply is not in the tail.
        let replies = output.tail().len().checked_sub(added).map(|start| &output.tail()[start..]);
        match (&self.first.miss, replies) {
            (Some((miss, readers)), Some(replies)) if replies.starts_with(miss) => {
                let (weight, now) = (f64::from(self.weight), Time::now());
                (0..*readers).for_each(|_| traffic.record_miss(key, weight, now));
            }
            _ => traffic.record_size(user, key, added > view.topology.commons.budget.key_share()),
        }
        true
    }
}
