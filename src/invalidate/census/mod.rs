//! Learns from Redis itself which of a rule's keys may exist, whoever wrote them and for how long.
//!
//! A connection to each primary asks to be told of every write under the rule's prefix, and of
//! every marker, which stands for a fill to come. It then lists the keys that were there before,
//! and the stale copies, which outlive theirs.
//! Nothing is kept in Redis, so no eviction or failover can leave a gap unnoticed.

mod ear;

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinSet,
    time::{Instant, timeout, timeout_at},
};

use self::ear::Ear;
use crate::{
    breaker::State,
    clock::Time,
    config::{Address, Credentials, EventsSettings, Rules, Searches, Settings},
    control::ControlError,
    events::LiveKeys,
    fill::leases::{OWN_PREFIX, accompanied_key},
    resp::Frame,
    telemetry::Throttle,
    topology::{Shard, Topology},
    upstream::{KeySlot, LinkError, SLOTS, Wire},
};

/// How long events wait for a new listing before they go on without it.
const LISTING_PATIENCE: Duration = Duration::from_millis(500);
const ANSWER_PATIENCE: Duration = Duration::from_secs(1);
const REST_AFTER_FAILURE: Duration = Duration::from_millis(200);
/// Each refusal is an entry in the ACL log.
const REST_AFTER_REFUSAL: Duration = Duration::from_secs(60);
/// Keys that have expired fill the index up, and only a new listing gets them out.
const REST_AFTER_OVERFLOW: Duration = Duration::from_secs(600);

/// How far the index can be relied on.
#[derive(Default)]
pub struct Standing {
    /// A node that can be reached may have keys that the index lacks.
    pub is_partial: bool,
    /// Why the same deletes must be made again later.
    pub gap: Option<ControlError>,
}

pub struct Census {
    topology: Arc<Topology>,
    book: Arc<Book>,
    listeners: tokio::sync::Mutex<Listeners>,
    refusal_log: Throttle,
    overflow_log: Throttle,
}

/// What the listeners share.
struct Book {
    keys: Mutex<LiveKeys>,
    searches: Searches,
    rules: Rules,
    prefix: Vec<u8>,
    db: u32,
    credentials: Option<Credentials>,
}

#[derive(Default)]
struct Listeners {
    each: Vec<Listener>,
    cleared_at: Time,
}

struct Listener {
    shard: Weak<Shard>,
    address: Address,
    began: Instant,
    status: Arc<Mutex<Status>>,
    /// Each is answered once all that Redis had announced before it has been noted.
    questions: mpsc::Sender<oneshot::Sender<()>>,
    _task: JoinSet<()>,
}

#[derive(Clone)]
enum Status {
    Listing,
    Listening,
    Ended { cause: LinkError, at: Time },
}

impl Census {
    /// Asks Redis nothing until the first event, so a sidecar that has no partition costs it nothing.
    pub fn new(
        settings: &Settings,
        events: &EventsSettings,
        topology: &Arc<Topology>,
    ) -> Option<Self> {
        let searches = events.searches.clone()?;
        let rule = settings.rules.iter().find(|rule| rule.name == searches.rule)?;
        let book = Book {
            keys: Mutex::new(LiveKeys::new(&searches)),
            searches,
            rules: settings.rules.clone(),
            prefix: rule.keys.prefix().to_vec(),
            db: events.db,
            credentials: settings.upstream.credentials.clone(),
        };
        let (listeners, refusal_log, overflow_log) = Default::default();
        let (topology, book) = (Arc::clone(topology), Arc::new(book));
        Some(Self { topology, book, listeners, refusal_log, overflow_log })
    }

    pub fn keys(&self) -> MutexGuard<'_, LiveKeys> {
        self.book.keys.lock()
    }

    pub fn may_delete(&self, key: &[u8]) -> bool {
        self.book.is_cache_key(key)
    }

    /// For keys that were taken out and may not have been deleted.
    pub fn put_back(&self, keys: &[Bytes]) {
        self.book.note(keys.iter().map(|key| &key[..]));
    }

    /// Brings the index up to date with every write that Redis has answered.
    pub async fn catch_up(&self) -> Standing {
        let mut listeners = self.listeners.lock().await;
        self.post(&mut listeners);
        // Such a slot's node has no listener, and only a redirect will name it.
        let slots = self.topology.slots();
        let lacks_owner =
            slots.is_cluster() && (0..SLOTS as KeySlot).any(|slot| slots.owner(slot).is_none());
        let is_partial = lacks_owner || self.keys().has_overflowed();
        let mut standing = Standing { is_partial, gap: None };
        let answers: Vec<_> = listeners.each.iter().map(Listener::ask).collect();
        for (listener, (answer, deadline)) in listeners.each.iter().zip(answers) {
            if matches!(timeout_at(deadline, answer).await, Ok(Ok(()))) {
                continue;
            }
            let cause = match listener.status.lock().clone() {
                Status::Ended { cause, .. } if is_refusal(&cause) => {
                    if self.refusal_log.allows_once() {
                        tracing::warn!(%cause, "without CLIENT TRACKING and SCAN, events find only the searches that followed a miss through a sidecar");
                    }
                    standing.is_partial = true;
                    continue;
                }
                Status::Ended { cause, .. } => cause.to_string(),
                Status::Listing => "its keys are still being listed".to_owned(),
                Status::Listening => "it is silent".to_owned(),
            };
            standing.is_partial |= !listener.is_down();
            standing.gap = Some(ControlError::Unanswered(format!("{}: {cause}", listener.address)));
        }
        standing
    }

    /// Sees to it that each primary has a listener.
    fn post(&self, listeners: &mut Listeners) {
        let (primaries, now) = (self.topology.primaries(), Time::now());
        let has_overflowed = self.keys().has_overflowed();
        if has_overflowed && now.since(listeners.cleared_at) >= REST_AFTER_OVERFLOW {
            listeners.each.clear();
            (*self.keys(), listeners.cleared_at) = (LiveKeys::new(&self.book.searches), now);
        } else if has_overflowed && self.overflow_log.allows_once() {
            let rule = &self.book.searches.rule;
            tracing::warn!(
                rule,
                "the rule has too many keys to index, so events are slower, and may miss keys that are beyond max_combinations or max_cells"
            );
        }
        let mut known = std::mem::take(&mut listeners.each);
        for (_, shard) in primaries {
            let kept = known.extract_if(.., |listener| listener.serves(&shard, now)).next();
            let patience = self.topology.commons.timeout();
            listeners
                .each
                .push(kept.unwrap_or_else(|| Listener::new(&shard, &self.book, patience)));
        }
    }
}

fn is_refusal(cause: &LinkError) -> bool {
    let has_code =
        |reply| ["NOPERM", "ERR"].iter().any(|code| Frame(reply).is_error_starting(code));
    matches!(cause, LinkError::Refused(reply) if has_code(reply))
}

impl Listener {
    fn new(shard: &Arc<Shard>, book: &Arc<Book>, patience: Duration) -> Self {
        let (dialer, book) = (Arc::clone(shard.node.dialer()), Arc::clone(book));
        let (status, (questions, asked)) =
            (Arc::new(Mutex::new(Status::Listing)), mpsc::channel(1));
        let (address, own_status, mut task) =
            (dialer.address(), Arc::clone(&status), JoinSet::new());
        task.spawn(async move {
            let mut asked = asked;
            let listening = async {
                let login = timeout(patience, Wire::log_in(&dialer, book.credentials.as_ref()));
                let wire = login.await.map_err(|_| LinkError::Silent(patience))??;
                let mut ear = Ear { wire, book: &book, patience };
                ear.list().await?;
                *own_status.lock() = Status::Listening;
                ear.listen(&mut asked).await
            };
            let Err(cause) = listening.await;
            *own_status.lock() = Status::Ended { cause, at: Time::now() };
        });
        let (shard, began) = (Arc::downgrade(shard), Instant::now());
        Self { shard, address, began, status, questions, _task: task }
    }

    fn serves(&self, shard: &Arc<Shard>, now: Time) -> bool {
        let is_due = match &*self.status.lock() {
            Status::Ended { cause, at } if is_refusal(cause) => now >= *at + REST_AFTER_REFUSAL,
            Status::Ended { at, .. } => now >= *at + REST_AFTER_FAILURE,
            _ => false,
        };
        !is_due
            && self.shard.as_ptr() == Arc::as_ptr(shard)
            && self.address == shard.node.dialer().address()
    }

    fn is_down(&self) -> bool {
        self.shard.upgrade().is_none_or(|shard| shard.node.health().state() == State::Open)
    }

    /// The answer, and until when it is worth waiting for.
    fn ask(&self) -> (oneshot::Receiver<()>, Instant) {
        let (question, answer) = oneshot::channel();
        // If an earlier question is still there, this one is dropped, and so fails at once.
        let _ = self.questions.try_send(question);
        let deadline = match *self.status.lock() {
            _ if self.is_down() => self.began,
            Status::Listing => self.began + LISTING_PATIENCE,
            _ => Instant::now() + ANSWER_PATIENCE,
        };
        (answer, deadline)
    }
}

impl Book {
    /// The rule's pattern may also fit the sidecar's own keys, and those that an earlier rule claims.
    fn is_cache_key(&self, key: &[u8]) -> bool {
        !key.starts_with(OWN_PREFIX)
            && self.rules.find(key).is_some_and(|(_, rule)| rule.cache.is_some())
    }

    fn note<'a>(&self, names: impl Iterator<Item = &'a [u8]>) {
        let mut keys = self.keys.lock();
        let names = names.map(|name| accompanied_key(name).unwrap_or(name));
        for key in names.filter(|key| self.is_cache_key(key)) {
            let rule = || self.rules.find(key).map(|(_, rule)| &rule.name);
            keys.note(key, || rule() == Some(&self.searches.rule));
        }
    }
}
