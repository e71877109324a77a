//! Whether loading a key's tiles pays, or its searches are better forwarded for a while.

use std::time::Duration;

use crate::clock::Time;

/// Losses in a row that cost no rest, so that a few writes never do.
const FORGIVEN: u32 = 2;
const FIRST_REST: Duration = Duration::from_millis(10);
const LONGEST_REST: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub(super) struct Payoff {
    /// Round trips that searches have made for the present tiles.
    pub rounds: u64,
    losses: u32,
    rests_until: Time,
}

impl Payoff {
    pub fn is_resting(&self, now: Time) -> bool {
        now < self.rests_until
    }

    /// The tiles are gone, after giving `answers`. Tells whether the key has long been a loss.
    pub fn settle(&mut self, answers: u64, now: Time) -> bool {
        match std::mem::take(&mut self.rounds) {
            0 => {}
            rounds if answers > rounds => self.losses = 0,
            _ => return self.lose(now) == LONGEST_REST,
        }
        false
    }

    /// Each loss in a row doubles the rest, which it gives.
    pub fn lose(&mut self, now: Time) -> Duration {
        self.losses = self.losses.saturating_add(1);
        let doublings = self.losses.checked_sub(FORGIVEN + 1);
        let rest =
            doublings.map_or(Duration::ZERO, |n| LONGEST_REST.min(FIRST_REST * (1 << n.min(16))));
        self.rests_until = now + rest;
        rest
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_rests_only_after_losses_in_a_row() {
        let mut payoff = Payoff::default();
        let mut rests_after = |answers, now| {
            payoff.rounds = 4;
            payoff.settle(answers, Time(now));
            payoff.is_resting(Time(now))
        };
        assert!(!rests_after(1, 0) && !rests_after(1, 0));
        assert!(rests_after(1, 0));
        assert!(!rests_after(100, 1000));
        assert!(!rests_after(1, 1000));
    }
}
