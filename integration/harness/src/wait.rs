//! Waiting for a condition instead of for a fixed time.

use std::thread;
use std::time::{Duration, Instant};

/// The deadline of every wait. It is there to catch a hang, not to measure anything.
pub const PATIENCE: Duration = Duration::from_secs(30);

const POLL: Duration = Duration::from_millis(2);

/// Waits until `condition` holds. `what` completes "timed out waiting until ...".
#[track_caller]
pub fn eventually(what: &str, condition: impl FnMut() -> bool) {
    within(PATIENCE, what, condition);
}

/// Like [`eventually`], with a deadline of its own.
#[track_caller]
pub fn within(limit: Duration, what: &str, mut condition: impl FnMut() -> bool) {
    poll(limit, what, || condition().then_some(()));
}

/// Waits until `probe` finds something, and returns it.
#[track_caller]
pub fn eventually_some<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    poll(PATIENCE, what, probe)
}

#[track_caller]
fn poll<T>(limit: Duration, what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + limit;
    loop {
        // Read before the probe, so that a thread that lost the CPU gets one more look.
        let late = Instant::now() > deadline;
        if let Some(found) = probe() {
            return found;
        }
        assert!(!late, "timed out after {limit:?} waiting until {what}");
        thread::sleep(POLL);
    }
}
