//! Rechecks hits against Redis, on the reader's own link and so with the reader's own rights.
//!
//! A difference proves nothing yet: a write may have come in between. So Redis is asked to announce
//! the key's next change. The hit was stale only if a whole second passes with no announcement,
//! which is the most that the promises allow, and the two still differ.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use bytes::Bytes;
use tokio::{
    sync::{Semaphore, oneshot, watch},
    time::timeout,
};

use super::{METRICS, Viewpoint, sameness};
use crate::{
    cache::{Body, KeyHash},
    clock::{AtomicTime, Time},
    command::{Command, Geo, Kind, lookup},
    fill::{Atlas, GeoSet, Read, TRACK_NEXT},
    geo::{Form, Outcome, Query},
    resp::{Frame, Protocol, Request, RequestScanner, write},
    telemetry::Throttle,
    upstream::{Link, Replies, Sender},
};

const PROMISED: Duration = Duration::from_secs(1);

static UNDER_WAY: Semaphore = Semaphore::const_new(64);
static NEXT_AT: LazyLock<AtomicTime> = LazyLock::new(AtomicTime::default);
static STALE_LOG: LazyLock<Throttle> = LazyLock::new(Throttle::default);

struct Audit {
    link: Arc<Link>,
    request: Bytes,
    protocol: Protocol,
    db: u32,
}

/// What the sidecar would answer.
#[derive(PartialEq)]
enum Held {
    Reply(Bytes),
    /// In RESP3.
    FromTiles(Vec<u8>),
}

/// The read to recheck for a hit on `key`.
pub(super) fn request_for(request: &Request<'_>, is_per_key: bool, key: &[u8]) -> Bytes {
    match is_per_key {
        true => write::encoded(&[request.arg(0), key]),
        false => Bytes::copy_from_slice(request.raw()),
    }
}

/// Rechecks the hit, if it is time for another.
pub(super) fn offer(link: Arc<Link>, request: Bytes, view: Viewpoint<'_>, now: Time) {
    let Some(pause) = Duration::from_secs(1).checked_div(view.settings.status.audits_per_second)
    else {
        return;
    };
    if now >= NEXT_AT.get()
        && let Ok(permit) = UNDER_WAY.try_acquire()
    {
        NEXT_AT.set(now + pause);
        let audit = Audit { link, request, protocol: view.protocol, db: view.db };
        tokio::spawn(async move {
            audit.run().await;
            drop(permit);
        });
    }
}

impl Audit {
    async fn run(mut self) {
        self.request = self.with_distances().unwrap_or(self.request);
        let Some(held) = self.held() else { return };
        let verdict = match self.differs(&held).await {
            Some(true) => self.stays_wrong(&held).await,
            verdict => verdict,
        };
        let Some(is_stale) = verdict else { return METRICS.audit_undecided.increment(1) };
        METRICS.audit_checks.increment(1);
        METRICS.audit_stale.increment(is_stale.into());
        if is_stale && STALE_LOG.allows_once() {
            tracing::warn!(
                command = self.with_request(|_, command| Some(command.name)),
                user = %self.link.user_name(),
                "the audit found a stale hit: Redis changed a key and no invalidation came"
            );
        }
    }

    async fn stays_wrong(&self, held: &Held) -> Option<bool> {
        let still_held = || (self.held()? == *held).then_some(());
        still_held()?;
        let mut changes = self.watch().await?;
        if timeout(PROMISED, changes.first_mut()?.changed()).await.is_ok() {
            return None;
        }
        let differs = self.differs(held).await?;
        // The expiry that this very read set off is announced behind its reply.
        self.link.caught_up().await;
        still_held()?;
        changes.iter().all(|change| change.has_changed().is_ok()).then_some(differs)
    }

    /// Channels that close when a key of the read changes, or when the link forgets what it knew.
    /// `None` unless Redis agrees to track the keys: tiles that follow the feed do without that.
    async fn watch(&self) -> Option<Vec<watch::Receiver<()>>> {
        let (changes, replies) = self.with_request(|request, command| {
            let (keys, mut commands) = (command.keys.of(request), Vec::new());
            for key in keys.clone() {
                commands.extend_from_slice(TRACK_NEXT);
                write::command(&mut commands, &[b"PTTL", key]);
            }
            let mut sender = self.link.sender(self.db).ok()?;
            let replies = ask(&mut sender, &commands, 2 * keys.clone().count());
            let watch = |key| self.link.l1.watch(KeyHash::of(key), || sender.position()).0;
            Some((keys.map(watch).collect(), replies))
        })?;
        replies.await.ok()?.iter().all(|reply| !Frame(reply).is_error()).then_some(changes)
    }

    /// `None` if Redis does not say.
    async fn differs(&self, held: &Held) -> Option<bool> {
        let replies = ask(&mut self.link.sender(self.db).ok()?, &self.request, 1);
        let reply = replies.await.ok()?.pop()?;
        if Frame(&reply).is_error() {
            return Frame(&reply).is_error_starting("WRONGTYPE").then_some(true);
        }
        let is_same = match held {
            Held::Reply(body) => self.with_read(|read| sameness::of_reply(read, body, &reply)),
            Held::FromTiles(found) => self.with_request(|request, _| {
                sameness::of_search(found, &reply, request.has_word(2, "count"))
            }),
        };
        is_same.map(|is_same| !is_same)
    }

    fn held(&self) -> Option<Held> {
        let now = Time::now();
        let from_l1 = |read: &Read<'_>| {
            let peek = |(_, slot)| self.link.l1.peek(&slot, now, |body: Body<'_>| body.to_bytes());
            read.slots().map(peek).collect::<Option<Vec<_>>>()?.into_iter().next()
        };
        self.link.is_trusted(now).then_some(())?;
        (self.search_tiles(now).map(Held::FromTiles))
            .or_else(|| self.with_read(from_l1).map(Held::Reply))
    }

    fn search_tiles(&self, now: Time) -> Option<Vec<u8>> {
        self.with_request(|request, command| {
            let query = Query::parse(search_form(command)?, request.args_from(2))?;
            // Any members will do for ANY, so there is nothing to compare.
            let set = set_of(&self.link, self.db, request.arg(1), now)
                .filter(|set| set.allows(command) && !request.has_word(3, "any"))?;
            let mut found = Vec::new();
            let outcome = set.read(now, |tiles| tiles.search(&query, now.0, true, &mut found))?;
            matches!(outcome, Outcome::Answered).then_some(found)
        })
    }

    /// A search of tiles is compared by its distances, which show where members tie.
    fn with_distances(&self) -> Option<Bytes> {
        self.search_tiles(Time::now())?;
        self.with_request(|request, _| {
            let args: Vec<_> = request.args_from(0).chain([&b"WITHDIST"[..]]).collect();
            (!request.has_word(2, "withdist")).then(|| write::encoded(&args))
        })
    }

    fn with_request<T>(
        &self,
        use_it: impl FnOnce(&Request<'_>, &'static Command) -> Option<T>,
    ) -> Option<T> {
        RequestScanner::with_first(&self.request, |request| use_it(request, lookup(request)))?
    }

    fn with_read<T>(&self, use_it: impl FnOnce(&Read<'_>) -> Option<T>) -> Option<T> {
        self.with_request(|request, command| {
            let Kind::Read(reading) = command.kind_of(request) else { return None };
            use_it(&Read::new(*request, command, reading, self.protocol, self.db)?)
        })
    }
}

/// The replies reach no client, so no search need wait for them. The channel closes if the link fails.
fn ask(sender: &mut Sender<'_>, commands: &[u8], count: usize) -> oneshot::Receiver<Replies> {
    let (answer, answered) = oneshot::channel();
    let encode = |out: &mut Vec<u8>| out.extend_from_slice(commands);
    sender.send_aside(count, encode, |replies| drop(replies.map(|all| answer.send(all).is_ok())));
    answered
}

pub(super) fn search_form(command: &Command) -> Option<Form> {
    match command.geo? {
        Geo::Search => Some(Form::Search),
        Geo::Radius => Some(Form::Radius),
        Geo::RadiusByMember => Some(Form::RadiusByMember),
        _ => None,
    }
}

pub(super) fn has_tiles(link: &Link, db: u32, key: &[u8], now: Time) -> bool {
    set_of(link, db, key, now).is_some_and(|set| set.read(now, |_| ()).is_some())
}

fn set_of(link: &Link, db: u32, key: &[u8], now: Time) -> Option<Arc<GeoSet>> {
    let atlas = Atlas::of(link).filter(|atlas| atlas.is_trusted(now))?;
    atlas.find(db, key).filter(|set| !set.is_resting(now))
}
