//! How often to sample, so that the work stays the same whatever the traffic.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

/// Keys looked at in a second.
const TARGET: u64 = 3000;
/// Traffic that has grown suddenly does not wait for the end of the second.
const LIMIT: u64 = 2 * TARGET;

pub(super) struct Pace {
    stride: Stride,
    spent: AtomicU64,
    /// What sampling every round would have cost in this second.
    demand: AtomicU64,
}

/// Every round reads it, so it shares no cache line with what samples write.
#[repr(align(128))]
struct Stride(AtomicU32);

impl Pace {
    pub const fn new() -> Self {
        let stride = Stride(AtomicU32::new(1));
        Self { stride, spent: AtomicU64::new(0), demand: AtomicU64::new(0) }
    }

    /// At random, since a fixed count could fall in step with an app's loop.
    #[inline]
    pub fn draw(&self) -> Option<u32> {
        let stride = self.stride();
        (fastrand::u32(..stride) == 0).then_some(stride)
    }

    #[inline]
    pub fn stride(&self) -> u32 {
        self.stride.0.load(Relaxed)
    }

    pub fn spend(&self, cost: u64, weight: u32) {
        self.demand.fetch_add(cost * u64::from(weight), Relaxed);
        if self.spent.fetch_add(cost, Relaxed) > LIMIT {
            self.spent.store(TARGET, Relaxed);
            self.stride.0.store(self.stride().saturating_mul(4), Relaxed);
        }
    }

    pub fn end_second(&self) {
        let stride = self.demand.swap(0, Relaxed).div_ceil(TARGET).max(1);
        self.spent.store(0, Relaxed);
        self.stride.0.store(stride.try_into().unwrap_or(u32::MAX), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_work_stays_bounded_and_the_weights_add_up_to_the_traffic() {
        fastrand::seed(1);
        let pace = Pace::new();
        let second = |rounds: u32| {
            let weights = (0..rounds).filter_map(|_| pace.draw()).inspect(|w| pace.spend(1, *w));
            let (samples, total) = weights.fold((0, 0), |(n, total), w| (n + 1, total + w));
            pace.end_second();
            assert!(total.abs_diff(rounds) <= rounds / 10, "{total} of {rounds}");
            samples
        };
        assert_eq!(second(100), 100);
        assert!(second(1_000_000) < 7 * TARGET);
        assert!(second(1_000_000) < LIMIT);
        second(0);
        assert_eq!(second(100), 100);
    }
}
