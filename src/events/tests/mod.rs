mod coverage;
#[cfg(feature = "kafka")]
mod kafka;
mod live;
mod shapes;
mod steps;

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use bytes::Bytes;
use parking_lot::Mutex;

use super::{Coverage, Sink};
use crate::{
    config::EventsSettings,
    geo::{Position, geohash_of},
};

const PARIS: Position = Position { lon: 2.35, lat: 48.85 };
const LIMA: Position = Position { lon: -77.04, lat: -12.05 };
const OSLO: Position = Position { lon: 10.75, lat: 59.91 };

/// For a table that never connects.
fn settings(more: &str) -> EventsSettings {
    let start = "brokers = 'unused'\ntopic = 'places'\nrule = 'nearby'\nkeys = 'place:{id}'";
    EventsSettings::parse(&format!("{start}\n{more}")).unwrap()
}

fn moved(id: usize, to: Position) -> String {
    format!(r#"{{"id":{id},"lat":{},"lon":{}}}"#, to.lat, to.lon)
}

fn search_at(position: Position) -> String {
    format!("geo:{}:500:10", geohash_of(position, 6).unwrap())
}

/// Counts what it is asked, and can be taken down.
#[derive(Clone, Default)]
struct Recorder {
    deleted: Arc<Mutex<HashMap<Bytes, usize>>>,
    places: Arc<Mutex<HashMap<String, Option<Position>>>>,
    down: Arc<AtomicBool>,
}

impl Recorder {
    fn deletes(&self, key: &str) -> usize {
        self.deleted.lock().get(key.as_bytes()).copied().unwrap_or(0)
    }

    fn place(&self, id: &str) -> Option<Position> {
        self.places.lock().get(id).copied().flatten()
    }

    fn check(&self) -> Result<(), &'static str> {
        if self.down.load(SeqCst) { Err("down") } else { Ok(()) }
    }
}

impl Sink for Recorder {
    type Error = &'static str;

    async fn delete(&self, keys: Vec<Bytes>, positions: &[Position]) -> Result<(), Self::Error> {
        self.check()?;
        let coverage = Coverage::new(&settings("").searches.unwrap());
        for key in keys.into_iter().chain(coverage.keys(b"geo:000000:500:10", positions)) {
            *self.deleted.lock().entry(key).or_default() += 1;
        }
        Ok(())
    }

    async fn recall(&self, ids: &[&str]) -> Vec<Result<Option<Position>, Self::Error>> {
        ids.iter().map(|id| self.check().map(|()| self.place(id))).collect()
    }

    async fn remember(&self, places: &[(&str, Option<Position>)]) -> Result<(), Self::Error> {
        self.check()?;
        self.places.lock().extend(places.iter().map(|&(id, at)| (id.to_owned(), at)));
        Ok(())
    }
}

/// The value of a metric, for one group.
fn metric(name: &str, group: &str) -> Option<f64> {
    let (name, label) = (format!("nearside_{name}{{"), format!("group=\"{group}\""));
    let text = crate::telemetry::prometheus();
    let line = text.lines().find(|line| line.starts_with(&name) && line.contains(&label))?;
    line.rsplit_once(' ')?.1.parse().ok()
}
