//! What a sample of the traffic shows: hot keys, latency, advice and the audit.
//!
//! A connection asks [`draw`] before each round of work, which is all that most rounds pay. For
//! the few that are drawn, a [`Sample`] notes the requests and an [`Awaited`] times the first.
//! [`Traffic`] keeps what they show in tables of fixed size. Like the metrics, there is one of it
//! for the process.

mod advice;
mod audit;
mod fading;
mod herds;
mod pace;
mod patterns;
mod sameness;
mod sample;
mod traffic;
mod viewpoint;

use std::{sync::LazyLock, time::Duration};

pub use advice::Advice;
use parking_lot::Mutex;
pub use sample::{Awaited, Sample};
use tokio::time::{MissedTickBehavior, interval};
use traffic::Traffic;
pub use traffic::{Latencies, Rates, Report};
pub use viewpoint::{Viewpoint, Who};

use crate::{
    clock::Time,
    telemetry::{self, declare_metrics},
};

declare_metrics! {
    static METRICS: Metrics {
        counter audit_checks "Hits that the audit has compared with Redis.",
        counter audit_stale "Audited hits that were still wrong a second after the last write.",
        counter audit_undecided "Audited hits that a write, an expiry or an error overtook.",
        gauge stampeding_patterns "Key patterns that are stampeding and are not cache keys.",
    }
}

static PACE: pace::Pace = pace::Pace::new();
static TRAFFIC: LazyLock<Mutex<Traffic>> = LazyLock::new(Mutex::default);

/// If this round of a connection is to be sampled: how many rounds it stands for.
#[inline]
pub fn draw() -> Option<u32> {
    PACE.draw()
}

/// Registers the metrics, so that zeros show.
pub fn prepare() {
    LazyLock::force(&METRICS);
    LazyLock::force(&sample::LATENCY);
}

/// Lets old samples fade. Runs for as long as the sidecar does.
pub async fn run() {
    let mut seconds = interval(Duration::from_secs(1));
    seconds.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        seconds.tick().await;
        PACE.end_second();
        let stampedes = TRAFFIC.lock().end_second(Time::now());
        METRICS.stampeding_patterns.set(stampedes as f64);
        telemetry::tidy();
    }
}

/// It names keys and places, so mind who gets it.
pub fn report() -> Report {
    TRAFFIC.lock().report(Time::now())
}

/// The latencies since the last call.
pub fn take_latencies() -> Latencies {
    std::mem::take(&mut TRAFFIC.lock().latencies)
}

/// The advice that one user's own traffic gives, as lines of INFO. A pattern can spell out a key, so
/// another host gets none.
pub fn info_lines(user: &[u8], is_remote: bool) -> String {
    let advice = TRAFFIC.lock().advice(Some(user), Time::now());
    advice.iter().enumerate().map(|(rank, advice)| advice.info_line(rank, !is_remote)).collect()
}
