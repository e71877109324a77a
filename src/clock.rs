//! The one clock. Everything below the links is handed its reading.

use std::{
    ops::Add,
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use tokio::time::Instant;

/// Whole milliseconds since the process started, rounded down. Redis counts TTLs in the same unit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub u64);

impl Time {
    pub const NEVER: Self = Self(u64::MAX);

    #[inline]
    pub fn now() -> Self {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        Self(START.elapsed().as_millis() as u64)
    }

    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    #[inline]
    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)))
    }
}

#[derive(Debug, Default)]
pub struct AtomicTime(AtomicU64);

impl AtomicTime {
    #[inline]
    pub fn get(&self) -> Time {
        Time(self.0.load(Ordering::Acquire))
    }

    pub fn set(&self, time: Time) {
        self.0.store(time.0, Ordering::Release);
    }
}
