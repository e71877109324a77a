//! The events that have been read and not yet committed, and the steps that each takes.
//!
//! An event whose deletes Redis does not confirm still moves on, and is swept again until it does.
//! So a dead shard holds up the commits, and not the deletes on the other shards.

use std::{
    collections::{BTreeMap, HashMap, HashSet, VecDeque},
    time::Duration,
};

use metrics::Counter;

use super::{
    Sink,
    event::{Change, Event},
};
use crate::{
    clock::Time,
    config::{EventFields, EventsSettings},
    geo::Position,
    telemetry::{self, Throttle},
};

/// Events in one sweep. Those that lie close together share their deletes.
pub(super) const BATCH: usize = 256;
/// Reading stops here. With 5 s to settle, that allows 50,000 events a second.
const MAX_EVENTS: usize = 250_000;
const RETRY_AFTER: Duration = Duration::from_millis(100);

struct Entry {
    partition: i32,
    offset: i64,
    event: Event,
    /// Where the place was, or `None` while that is still to ask.
    recalled: Option<Option<Position>>,
    /// When to delete again.
    due: Time,
    /// Redis has confirmed the deletes of its present stage.
    is_swept: bool,
}

impl Entry {
    fn positions(&self) -> impl Iterator<Item = Position> {
        let Event { old, new, .. } = self.event;
        [
            old,
            new.filter(|_| new != old),
            self.recalled.flatten().filter(|&at| ![old, new].contains(&Some(at))),
        ]
        .into_iter()
        .flatten()
    }

    /// The id and where it is now, if the event says.
    fn outcome(&self) -> Option<(&str, Option<Position>)> {
        let Event { id, new, change, .. } = &self.event;
        (new.is_some() || *change == Change::Delete).then_some((id.as_deref()?, *new))
    }
}

/// A position that the sink has yet to be told.
struct Unsaved {
    position: Option<Position>,
    partition: i32,
    offset: i64,
}

/// What a step came to.
pub(super) struct Progress<E> {
    /// The next offset of each partition that can now be committed.
    pub offsets: BTreeMap<i32, i64>,
    pub outcome: Result<(), E>,
}

pub(super) struct Backlog {
    fresh: VecDeque<Entry>,
    /// In the order in which they come due.
    settling: VecDeque<Entry>,
    /// Past their settling time.
    closing: VecDeque<Entry>,
    /// When to go over what has failed.
    retry_at: Time,
    unsaved: HashMap<String, Unsaved>,
    sweeper: Sweeper,
    read: Counter,
    unreadable: Counter,
    failures: Counter,
    flaw_log: Throttle,
    placeless: Counter,
    /// An event has had a position, or the log has said that none has.
    is_placing_settled: bool,
}

struct Sweeper {
    settings: EventsSettings,
    unknown: Counter,
    unknown_log: Throttle,
}

impl Backlog {
    pub fn new(settings: &EventsSettings) -> Self {
        let counter = |name, help| telemetry::counter(name, help, &labels(settings));
        let unknown = counter(
            "events_without_old_position",
            "Possible moves and deletes of a place whose position was never seen.",
        );
        Self {
            fresh: VecDeque::new(),
            settling: VecDeque::new(),
            closing: VecDeque::new(),
            retry_at: Time::NEVER,
            unsaved: HashMap::new(),
            sweeper: Sweeper {
                settings: settings.clone(),
                unknown,
                unknown_log: Throttle::default(),
            },
            read: counter("events", "Events read from Kafka."),
            unreadable: counter("events_unreadable", "Events skipped in whole or in part."),
            failures: counter("events_retries", "Steps that Redis failed, to be tried again."),
            flaw_log: Throttle::default(),
            placeless: counter(
                "events_without_position",
                "Creates and updates that gave no position.",
            ),
            is_placing_settled: false,
        }
    }

    pub fn push(&mut self, partition: i32, offset: i64, key: Option<&[u8]>, value: Option<&[u8]>) {
        let event = Event::read(&self.sweeper.settings, key, value);
        self.read.increment(1);
        if let Some(cause) = event.flaw {
            self.unreadable.increment(1);
            if self.flaw_log.allows(Time::now()) {
                let topic = &self.sweeper.settings.topic;
                tracing::warn!(topic, partition, offset, %cause, "an event cannot be read in full");
            }
        }
        self.note_position(&event);
        let (recalled, due, is_swept) = (None, Time::NEVER, false);
        self.fresh.push_back(Entry { partition, offset, event, recalled, due, is_swept });
    }

    /// An update may leave the position out. If all do, the settings name the wrong fields.
    fn note_position(&mut self, event: &Event) {
        let EventsSettings { topic, fields, searches, .. } = &self.sweeper.settings;
        self.is_placing_settled |= event.new.is_some();
        let is_row =
            matches!(event.change, Change::Create | Change::Update) && event.flaw.is_none();
        if !is_row || event.new.is_some() || searches.is_none() {
            return;
        }
        self.placeless.increment(1);
        if !std::mem::replace(&mut self.is_placing_settled, true) {
            let EventFields { lat, lon, point, .. } = fields;
            tracing::warn!(
                topic,
                lat,
                lon,
                point,
                "no event so far has had a position in these fields"
            );
        }
    }

    /// Drops a partition that has gone to another sidecar, which starts from its last commit.
    /// Finishing here could overwrite a newer position with an older one.
    pub fn revoke(&mut self, partition: i32) {
        for stage in [&mut self.fresh, &mut self.settling, &mut self.closing] {
            stage.retain(|entry| entry.partition != partition);
        }
        self.unsaved.retain(|_, unsaved| unsaved.partition != partition);
    }

    pub fn is_full(&self) -> bool {
        self.fresh.len() + self.settling.len() + self.closing.len() >= MAX_EVENTS
    }

    /// When [`Self::step`] next has something to do.
    pub fn due(&self) -> Time {
        let may_close = self.retry_at == Time::NEVER && !self.closing.is_empty();
        match may_close || !self.fresh.is_empty() {
            true => Time::default(),
            false => {
                self.settling.front().map_or(Time::NEVER, |entry| entry.due).min(self.retry_at)
            }
        }
    }

    /// Moves one batch on from each stage. If it is dropped, call [`Self::note_failure`].
    pub async fn step<S: Sink>(&mut self, sink: &S) -> Progress<S::Error> {
        let retried = self.retry(sink).await;
        let from = self.settling.len();
        self.take_fresh();
        let first = self.sweeper.sweep(self.settling.range_mut(from..).collect(), sink).await;

        let (now, from) = (Time::now(), self.closing.len());
        let count = self.settling.partition_point(|entry| entry.due <= now).min(BATCH);
        let settled = self.settling.drain(..count).map(|entry| Entry { is_swept: false, ..entry });
        self.closing.extend(settled);
        let second = self.sweeper.sweep(self.closing.range_mut(from..).collect(), sink).await;

        let mut offsets = BTreeMap::new();
        let outcome = self.close(sink, &mut offsets).await.and(first).and(second).and(retried);
        if outcome.is_err() {
            self.note_failure();
        }
        Progress { offsets, outcome }
    }

    pub fn note_failure(&mut self) {
        self.failures.increment(1);
        self.retry_at = self.retry_at.min(Time::now() + RETRY_AFTER);
    }

    async fn retry<S: Sink>(&mut self, sink: &S) -> Result<(), S::Error> {
        if Time::now() < self.retry_at {
            return Ok(());
        }
        let entries = self.closing.iter_mut().chain(&mut self.settling);
        let batch: Vec<_> = entries.filter(|entry| !entry.is_swept).take(BATCH).collect();
        let may_be_more = batch.len() == BATCH;
        let outcome = self.sweeper.sweep(batch, sink).await;
        if outcome.is_err() || !may_be_more {
            self.retry_at = Time::NEVER;
        }
        outcome
    }

    fn take_fresh(&mut self) {
        // The clock rounds down.
        let due = Time::now() + self.sweeper.settings.settle + Duration::from_millis(1);
        for entry in self.fresh.drain(..self.fresh.len().min(BATCH)) {
            let Entry { partition, offset, .. } = entry;
            let recalled = match &entry.event.id {
                Some(id) => self.unsaved.get(id).map(|last| last.position),
                None => {
                    self.sweeper.note_unseen(&entry);
                    Some(None)
                }
            };
            if let Some((id, position)) = entry.outcome() {
                self.unsaved.insert(id.to_owned(), Unsaved { position, partition, offset });
            }
            self.settling.push_back(Entry { recalled, due, ..entry });
        }
    }

    /// Ends the events that are done, as far as none before them is left.
    async fn close<S: Sink>(
        &mut self,
        sink: &S,
        offsets: &mut BTreeMap<i32, i64>,
    ) -> Result<(), S::Error> {
        let count = self.closing.iter().take(2 * BATCH).take_while(|entry| entry.is_swept).count();
        let places: HashMap<_, _> =
            self.closing.range(..count).filter_map(Entry::outcome).collect();
        if !places.is_empty() {
            sink.remember(&Vec::from_iter(places)).await?;
        }
        for Entry { partition, offset, event, .. } in self.closing.drain(..count) {
            let is_saved = |last: &Unsaved| (last.partition, last.offset) == (partition, offset);
            if let Some(id) = event.id.filter(|id| self.unsaved.get(id).is_some_and(is_saved)) {
                self.unsaved.remove(&id);
            }
            offsets.insert(partition, offset + 1);
        }
        Ok(())
    }
}

impl Sweeper {
    /// Deletes all that it can of what these events make stale.
    async fn sweep<S: Sink>(&self, mut batch: Vec<&mut Entry>, sink: &S) -> Result<(), S::Error> {
        if batch.is_empty() {
            return Ok(());
        }
        let recalled = self.recall(&mut batch, sink).await;
        let named: HashSet<_> = batch.iter().flat_map(|entry| &entry.event.keys).collect();
        let positions: Vec<_> = batch.iter().flat_map(|entry| entry.positions()).collect();
        sink.delete(named.into_iter().cloned().collect(), &positions).await?;
        batch.iter_mut().for_each(|entry| entry.is_swept = entry.recalled.is_some());
        recalled
    }

    async fn recall<S: Sink>(&self, batch: &mut [&mut Entry], sink: &S) -> Result<(), S::Error> {
        let asking: Vec<_> = batch.iter_mut().filter(|entry| entry.recalled.is_none()).collect();
        let ids: Vec<_> = asking.iter().filter_map(|entry| entry.event.id.as_deref()).collect();
        let (answers, mut outcome) = (sink.recall(&ids).await, Ok(()));
        for (entry, answer) in asking.into_iter().zip(answers) {
            entry.recalled = answer.map_err(|error| outcome = Err(error)).ok();
            if entry.recalled == Some(None) {
                self.note_unseen(entry);
            }
        }
        outcome
    }

    /// No earlier position of the event's place is known.
    fn note_unseen(&self, Entry { partition, offset, event, .. }: &Entry) {
        let may_move = matches!(event.change, Change::Update | Change::Delete);
        if !may_move || event.old.is_some() || self.settings.searches.is_none() {
            return;
        }
        self.unknown.increment(1);
        if self.unknown_log.allows(Time::now()) {
            tracing::warn!(
                topic = self.settings.topic,
                partition,
                offset,
                "a place's old position was never seen; if it had one, searches there keep it until they expire"
            );
        }
    }
}

/// For the metrics of one `[[events]]` table.
pub fn labels(settings: &EventsSettings) -> [(&'static str, String); 2] {
    [("topic", settings.topic.clone()), ("group", settings.group.clone())]
}
