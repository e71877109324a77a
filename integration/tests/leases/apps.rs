//! Real libraries, unchanged, over repeated expiries of a hot key.

use std::time::Duration;

use harness::{Flavour, Redis, Sidecar};

use super::fleet::Fleet;
use app::{App, TTL};

#[path = "../../bench/src/stampede/app.rs"]
mod app;

const DURATION: Duration = Duration::from_secs(5);
/// Short, so that an early refill is in time on a busy machine too.
const RECOMPUTATION: Duration = Duration::from_millis(50);

/// The recomputations for a typical expiry, if the run had a plausible number of expiries.
fn typical(mut recomputations: Vec<usize>) -> Option<usize> {
    println!("{recomputations:?}");
    let plausible = 2..=2 * DURATION.div_duration_f64(TTL) as usize;
    recomputations.sort_unstable();
    let expiries = recomputations.len();
    plausible
        .contains(&expiries)
        .then(|| recomputations[expiries / 2])
}

/// A machine that stalls lets the key expire before its early refill, so a run gets other chances.
fn assert_stampedes_only_without_sidecars(app: App, fields: &str) {
    let run = |_| {
        let (fleet, plain) = (Fleet::start(fields), Redis::start(Flavour::any()));
        let urls = [
            fleet.sidecars.each_ref().map(Sidecar::url),
            [plain.url(), plain.url()],
        ];
        let running = urls.map(|urls| app.start(&urls, RECOMPUTATION, DURATION));
        let [through, direct] = running.map(|running| typical(running.recomputations()));
        through == Some(1) && direct > Some(1)
    };
    assert!(
        (0..3).any(run),
        "see the recomputations for each expiry, with sidecars and without"
    );
}

const WAITING_ALONE: &str = "wait = '20s'; early_refresh = false";

#[test]
fn redis_py_recomputes_once_for_each_expiry() {
    assert_stampedes_only_without_sidecars(App::RedisPy, "");
}

/// Its pool lends the holder's connection to other threads, which by default does not wait.
#[test]
fn redis_py_recomputes_once_without_early_refresh_if_its_reads_keep_waiting() {
    let fields = format!("{WAITING_ALONE}; keep_waiting = true");
    assert_stampedes_only_without_sidecars(App::RedisPy, &fields);
}

#[test]
fn django_recomputes_once_for_each_expiry() {
    assert_stampedes_only_without_sidecars(App::Django, "");
}

#[test]
fn django_recomputes_once_without_early_refresh() {
    assert_stampedes_only_without_sidecars(App::Django, WAITING_ALONE);
}

#[test]
fn ioredis_recomputes_once_for_each_expiry() {
    assert_stampedes_only_without_sidecars(App::Ioredis, "");
}

#[test]
fn ioredis_recomputes_once_without_early_refresh_if_its_reads_keep_waiting() {
    let fields = format!("{WAITING_ALONE}; keep_waiting = true");
    assert_stampedes_only_without_sidecars(App::Ioredis, &fields);
}
