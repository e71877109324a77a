//! The last few minutes, second by second, so that the page's plots are full when it opens.

use std::{
    collections::VecDeque,
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    task::spawn_blocking,
    time::{MissedTickBehavior, interval},
};

use crate::{clock::Time, insight, telemetry::Snapshot};

const SECONDS: usize = 300;
const COUNTERS: [&str; 4] = ["hits", "coalesced", "misses", "forwarded"];

#[derive(Default)]
pub(super) struct History(Mutex<VecDeque<Point>>);

#[derive(Clone, Copy)]
struct Point {
    at: Time,
    counters: [f64; COUNTERS.len()],
    at_once: Option<[f64; 2]>,
    waited: Option<[f64; 2]>,
}

impl History {
    /// Never ends.
    pub async fn record(&self) {
        let mut seconds = interval(Duration::from_secs(1));
        seconds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            seconds.tick().await;
            // With thousands of rules a snapshot would hold up clients.
            let Ok(point) = spawn_blocking(Point::take).await else { continue };
            let mut points = self.0.lock();
            if points.len() > SECONDS {
                points.pop_front();
            }
            points.push_back(point);
        }
    }

    /// Rates per second and latencies in seconds, each for the second that ends at `time`.
    pub fn to_json(&self) -> Value {
        let points = Vec::from(self.0.lock().clone());
        let epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let describe = |[last, point]: &[Point; 2]| {
            let time = epoch.saturating_sub(Time::now().since(point.at)).as_millis() as u64;
            let mut json =
                json!({ "time": time, "at_once": point.at_once, "waited": point.waited });
            let seconds = point.at.since(last.at).as_secs_f64().max(0.001);
            for (index, name) in COUNTERS.into_iter().enumerate() {
                json[name] =
                    ((point.counters[index] - last.counters[index]) / seconds).round().into();
            }
            json
        };
        points.array_windows().map(describe).collect()
    }
}

impl Point {
    fn take() -> Self {
        let (at, snapshot, latencies) = (Time::now(), Snapshot::take(), insight::take_latencies());
        let totals = snapshot.totals();
        Self {
            at,
            counters: COUNTERS.map(|name| totals.get(name).copied().unwrap_or_default()),
            at_once: median_and_p99(latencies.at_once),
            waited: median_and_p99(latencies.waited),
        }
    }
}

fn median_and_p99(mut latencies: Vec<Duration>) -> Option<[f64; 2]> {
    latencies.sort_unstable();
    let percentile = |rank| latencies.get(latencies.len() * rank / 100).map(Duration::as_secs_f64);
    Some([percentile(50)?, percentile(99)?])
}
