//! The events that have been read and not yet committed, and the steps that each takes.

use std::{
    collections::{BTreeMap, HashMap, HashSet, VecDeque},
    time::Duration,
};

use bytes::Bytes;
use metrics::Counter;

use super::{
    Coverage, Sink,
    event::{Change, Event},
};
use crate::{
    clock::Time,
    config::EventsSettings,
    geo::Position,
    telemetry::{self, Throttle},
};

/// Events in one step. Those that lie close together share their deletes.
pub(super) const BATCH: usize = 256;
/// Reading stops here. With 5 s to settle, that allows 50,000 events a second.
const MAX_EVENTS: usize = 250_000;
const KEYS_PER_DELETE: usize = 4096;

struct Entry {
    partition: i32,
    offset: i64,
    event: Event,
    recalled: Option<Position>,
    /// When to delete again.
    due: Time,
}

impl Entry {
    fn positions(&self) -> impl Iterator<Item = Position> {
        let Event { old, new, .. } = self.event;
        [
            old,
            new.filter(|_| new != old),
            self.recalled.filter(|&at| ![old, new].contains(&Some(at))),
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

pub(super) struct Backlog {
    settings: EventsSettings,
    coverage: Option<Coverage>,
    fresh: VecDeque<Entry>,
    /// Deleted once, in the order in which they come due.
    settling: VecDeque<Entry>,
    unsaved: HashMap<String, Unsaved>,
    pub counts: Counts,
    flaw_log: Throttle,
    unknown_log: Throttle,
}

pub(super) struct Counts {
    read: Counter,
    unreadable: Counter,
    unknown_origin: Counter,
    keys: Counter,
    pub failures: Counter,
}

impl Backlog {
    pub fn new(settings: &EventsSettings) -> Self {
        let counter = |name, help| telemetry::counter(name, help, &labels(settings));
        Self {
            settings: settings.clone(),
            coverage: settings.searches.as_ref().map(Coverage::new),
            fresh: VecDeque::new(),
            settling: VecDeque::new(),
            unsaved: HashMap::new(),
            counts: Counts {
                read: counter("events", "Events read from Kafka."),
                unreadable: counter("events_unreadable", "Events skipped in whole or in part."),
                unknown_origin: counter(
                    "events_without_old_position",
                    "Possible moves and deletes of a place whose position was never seen.",
                ),
                keys: counter("events_deletes", "Keys that events asked Redis to delete."),
                failures: counter("events_retries", "Steps that Redis failed, to be tried again."),
            },
            flaw_log: Throttle::default(),
            unknown_log: Throttle::default(),
        }
    }

    pub fn push(&mut self, partition: i32, offset: i64, key: Option<&[u8]>, value: Option<&[u8]>) {
        let event = Event::read(&self.settings, key, value);
        self.counts.read.increment(1);
        if let Some(cause) = event.flaw {
            self.counts.unreadable.increment(1);
            if self.flaw_log.allows(Time::now()) {
                let topic = &self.settings.topic;
                tracing::warn!(topic, partition, offset, %cause, "an event cannot be read in full");
            }
        }
        self.fresh.push_back(Entry { partition, offset, event, recalled: None, due: Time::NEVER });
    }

    /// Drops a partition that has gone to another sidecar, which starts from its last commit.
    /// Finishing here could overwrite a newer position with an older one.
    pub fn revoke(&mut self, partition: i32) {
        self.fresh.retain(|entry| entry.partition != partition);
        self.settling.retain(|entry| entry.partition != partition);
        self.unsaved.retain(|_, unsaved| unsaved.partition != partition);
    }

    pub fn is_full(&self) -> bool {
        self.fresh.len() + self.settling.len() >= MAX_EVENTS
    }

    /// When [`Self::step`] next has something to do.
    pub fn due(&self) -> Time {
        match self.fresh.is_empty() {
            true => self.settling.front().map_or(Time::NEVER, |entry| entry.due),
            false => Time::default(),
        }
    }

    /// Moves one batch on from each stage, and gives the next offset of each partition that can
    /// now be committed. If it fails or is dropped, nothing is lost.
    pub async fn step<S: Sink>(&mut self, sink: &S) -> Result<BTreeMap<i32, i64>, S::Error> {
        self.delete_fresh(sink).await?;
        let now = Time::now();
        let count = self.settling.partition_point(|entry| entry.due <= now).min(BATCH);
        let batch: Vec<_> = self.settling.range(..count).collect();
        self.delete(&batch, sink).await?;
        let places: HashMap<_, _> = batch.iter().filter_map(|entry| entry.outcome()).collect();
        if !places.is_empty() {
            sink.remember(&Vec::from_iter(places)).await?;
        }
        let mut offsets = BTreeMap::new();
        for Entry { partition, offset, event, .. } in self.settling.drain(..count) {
            let is_saved = |last: &Unsaved| (last.partition, last.offset) == (partition, offset);
            if let Some(id) = event.id.filter(|id| self.unsaved.get(id).is_some_and(is_saved)) {
                self.unsaved.remove(&id);
            }
            offsets.insert(partition, offset + 1);
        }
        Ok(offsets)
    }

    async fn delete_fresh<S: Sink>(&mut self, sink: &S) -> Result<(), S::Error> {
        let count = self.fresh.len().min(BATCH);
        let mut known = self.recall(count, sink).await?;
        let mut unknown = Vec::new();
        for entry in self.fresh.range_mut(..count) {
            let last = entry.event.id.as_ref().and_then(|id| known.get(id));
            entry.recalled = last.copied().flatten();
            let may_move = matches!(entry.event.change, Change::Update | Change::Delete);
            if may_move && last.is_none() && entry.event.old.is_none() && self.coverage.is_some() {
                unknown.push((entry.partition, entry.offset));
            }
            known.extend(entry.outcome().map(|(id, position)| (id.to_owned(), position)));
        }
        self.delete(&self.fresh.range(..count).collect::<Vec<_>>(), sink).await?;

        let now = Time::now();
        self.counts.unknown_origin.increment(unknown.len() as u64);
        if let Some((partition, offset)) = unknown.first().filter(|_| self.unknown_log.allows(now))
        {
            tracing::warn!(
                topic = self.settings.topic,
                partition,
                offset,
                "a place's old position was never seen; if it had one, searches there keep it until they expire"
            );
        }
        // The clock rounds down.
        let due = now + self.settings.settle + Duration::from_millis(1);
        for entry in self.fresh.drain(..count) {
            let Entry { partition, offset, .. } = entry;
            if let Some((id, position)) = entry.outcome() {
                self.unsaved.insert(id.to_owned(), Unsaved { position, partition, offset });
            }
            self.settling.push_back(Entry { due, ..entry });
        }
        Ok(())
    }

    /// What is known of the places of the first fresh events. `None` is a place just deleted.
    async fn recall<S: Sink>(
        &self,
        count: usize,
        sink: &S,
    ) -> Result<HashMap<String, Option<Position>>, S::Error> {
        let (mut known, mut asked) = (HashMap::new(), Vec::new());
        for id in self.fresh.range(..count).filter_map(|entry| entry.event.id.as_deref()) {
            match self.unsaved.get(id) {
                Some(unsaved) => known.extend([(id.to_owned(), unsaved.position)]),
                None => asked.push(id),
            }
        }
        if !asked.is_empty() {
            let found = asked.iter().zip(sink.recall(&asked).await?);
            known.extend(found.filter(|(_, at)| at.is_some()).map(|(&id, at)| (id.to_owned(), at)));
        }
        Ok(known)
    }

    async fn delete<S: Sink>(&self, batch: &[&Entry], sink: &S) -> Result<(), S::Error> {
        let named: HashSet<_> = batch.iter().flat_map(|entry| &entry.event.keys).collect();
        let mut keys: Vec<Bytes> = named.into_iter().cloned().collect();
        let positions: Vec<_> = batch.iter().flat_map(|entry| entry.positions()).collect();
        if let Some(coverage) = self.coverage.as_ref().filter(|_| !positions.is_empty()) {
            for combination in sink.combinations().await? {
                for key in coverage.keys(&combination, &positions) {
                    if keys.len() >= KEYS_PER_DELETE {
                        self.flush(&mut keys, sink).await?;
                    }
                    keys.push(key);
                }
            }
        }
        if keys.is_empty() { Ok(()) } else { self.flush(&mut keys, sink).await }
    }

    async fn flush<S: Sink>(&self, keys: &mut Vec<Bytes>, sink: &S) -> Result<(), S::Error> {
        sink.delete(keys).await?;
        self.counts.keys.increment(keys.len() as u64);
        keys.clear();
        Ok(())
    }
}

pub(super) fn labels(settings: &EventsSettings) -> [(&'static str, String); 2] {
    [("topic", settings.topic.clone()), ("group", settings.group.clone())]
}
