//! Whether loading a key pays. A load and its invalidation cost Redis and the sidecar about as
//! much as six pipelined reads, so a key that changes sooner than that is better forwarded.

/// What a hit saves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Saving {
    /// One command, in a batch that goes to Redis anyway.
    Command = 1,
    RoundTrip = 3,
}

const LOAD: u8 = 6;
/// At this debt, a key is loaded once in 127 reads.
const MAX_DEBT: u8 = 7 * LOAD;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Payoff {
    /// What the key's loads have lately cost, beyond what they saved.
    debt: u8,
    /// Reads to forward before the next load.
    rest: u8,
}

impl Payoff {
    /// Ends a load. Each load's worth of debt doubles the reads before the next.
    pub fn settle(&mut self, saved: u8) {
        self.debt = (self.debt + LOAD).saturating_sub(saved).min(MAX_DEBT);
        self.rest = (1u8 << (self.debt / LOAD)).saturating_sub(2);
    }

    /// Counts a miss, and tells whether it is too soon to load the key again.
    pub fn is_resting(&mut self) -> bool {
        let resting = self.rest > 0;
        self.rest = self.rest.saturating_sub(1);
        resting
    }
}

/// The mean debt of the keys that changed lately. A new key starts with it, since most keys change
/// too seldom to learn for themselves.
#[derive(Debug, Default)]
pub(super) struct UsualPayoff(f32);

impl UsualPayoff {
    pub fn note(&mut self, payoff: Payoff) {
        self.0 += (f32::from(payoff.debt) - self.0) / 256.0;
    }

    pub fn get(&self) -> Payoff {
        Payoff { debt: self.0 as u8, rest: 0 }
    }
}
