//! Logs go to standard error, and repeat slowly.

use std::time::Duration;

use crate::clock::{AtomicTime, Time};

const REPEAT_AFTER: Duration = Duration::from_secs(30);

pub fn init_logs() {
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).init();
}

/// Keeps one kind of log line from flooding the log.
#[derive(Debug, Default)]
pub struct Throttle {
    quiet_until: AtomicTime,
}

impl Throttle {
    pub fn allows(&self, now: Time) -> bool {
        self.allows_until(now, now + REPEAT_AFTER)
    }

    pub fn allows_once(&self) -> bool {
        self.allows_until(Time::default(), Time::NEVER)
    }

    fn allows_until(&self, now: Time, next: Time) -> bool {
        let allowed = now >= self.quiet_until.get();
        if allowed {
            self.quiet_until.set(next);
        }
        allowed
    }
}
