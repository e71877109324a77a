//! A circuit breaker, as a state machine that is handed the time.
//!
//! *Closed*, traffic flows. *Open*, none does, and its owner probes. *Half-open*, a probe has
//! succeeded: nothing passes until the owner starts the ramp, then more and more does, and after a
//! second it is closed. A failure in any state opens it.

use std::time::Duration;

use crate::clock::Time;

const RAMP_STEP: Duration = Duration::from_millis(100);
const RAMP_STEPS: u32 = 10;
/// What the first step lets through. Each further step doubles it.
const FIRST_STEP: u64 = 100;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    #[default]
    Closed,
    HalfOpen,
    Open,
}

impl std::fmt::Display for State {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Closed => "closed",
            Self::HalfOpen => "half-open",
            Self::Open => "open",
        })
    }
}

#[derive(Debug, Default)]
pub struct Breaker {
    state: State,
    /// When the ramp began, and how many requests it has let through.
    ramp: Option<(Time, u64)>,
}

impl Breaker {
    pub const RAMP: Duration = RAMP_STEP.saturating_mul(RAMP_STEPS);

    pub fn state(&self) -> State {
        self.state
    }

    /// Tells whether it was not open already.
    pub fn open(&mut self) -> bool {
        self.ramp = None;
        std::mem::replace(&mut self.state, State::Open) != State::Open
    }

    pub fn probe_succeeded(&mut self) {
        if self.state == State::Open {
            self.state = State::HalfOpen;
        }
    }

    pub fn start_ramp(&mut self, now: Time) {
        if self.state == State::HalfOpen {
            self.ramp = Some((now, 0));
        }
    }

    /// Closes it if the ramp has run its course.
    pub fn advance(&mut self, now: Time) {
        if self.ramp.take_if(|(began, _)| now.since(*began) >= Self::RAMP).is_some() {
            self.state = State::Closed;
        }
    }

    /// Whether one more request may go now.
    pub fn admit(&mut self, now: Time) -> bool {
        self.advance(now);
        let Some((began, passed)) = &mut self.ramp else { return self.state == State::Closed };
        let step = now.since(*began).as_millis() / RAMP_STEP.as_millis();
        let admitted = *passed < (FIRST_STEP << (step + 1)) - FIRST_STEP;
        *passed += u64::from(admitted);
        admitted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admitted(breaker: &mut Breaker, now: u64) -> usize {
        (0..1_000).filter(|_| breaker.admit(Time(now))).count()
    }

    fn ramping() -> Breaker {
        let mut breaker = Breaker::default();
        assert!(breaker.open() && !breaker.open());
        assert_eq!(admitted(&mut breaker, 0), 0);
        breaker.probe_succeeded();
        assert_eq!(admitted(&mut breaker, 0), 0);
        breaker.start_ramp(Time(0));
        breaker
    }

    #[test]
    fn traffic_doubles_step_by_step_until_it_closes() {
        let mut breaker = ramping();
        assert_eq!([0, 99, 100, 200].map(|now| admitted(&mut breaker, now)), [100, 0, 200, 400]);
        assert_eq!(breaker.state(), State::HalfOpen);
        assert_eq!(admitted(&mut breaker, 1_000), 1_000);
        assert_eq!(breaker.state(), State::Closed);
    }

    #[test]
    fn a_failure_on_the_ramp_opens_it_again() {
        let mut breaker = ramping();
        assert!(breaker.open());
        assert_eq!(admitted(&mut breaker, 5_000), 0);
    }
}
