//! Turns CPU readings into a step of slowing: quickly up, slowly down.

use std::time::Duration;

const TOP_STEP: u8 = 4;
/// A shorter spike changes nothing.
const BUSY_READINGS: u8 = 2;
/// Load between this share of the threshold and the threshold holds the step where it is.
const CALM_SHARE: f64 = 0.8;
const LEAST_PATIENCE: u32 = 4;
const MOST_PATIENCE: u32 = 64;

pub(super) struct Governor {
    threshold: f64,
    step: u8,
    busy: u8,
    calm: u32,
    /// The calm readings needed for a step down. It doubles whenever one proves too early.
    patience: u32,
    last_went_down: bool,
}

impl Governor {
    pub fn new(threshold: f64) -> Self {
        let patience = LEAST_PATIENCE;
        Self { threshold, step: 0, busy: 0, calm: 0, patience, last_went_down: false }
    }

    pub fn step(&self) -> u8 {
        self.step
    }

    /// `load` is the share of the CPU that was used since the last reading.
    pub fn observe(&mut self, load: f64) {
        self.busy = if load > self.threshold { self.busy + 1 } else { 0 };
        self.calm = if load < self.threshold * CALM_SHARE { self.calm + 1 } else { 0 };
        if self.busy == BUSY_READINGS {
            if std::mem::take(&mut self.last_went_down) {
                self.patience = (self.patience * 2).min(MOST_PATIENCE);
            }
            (self.step, self.busy) = ((self.step + 1).min(TOP_STEP), 0);
        } else if self.calm >= self.patience {
            if self.last_went_down || self.step == 0 {
                self.patience = (self.patience / 2).max(LEAST_PATIENCE);
            }
            self.last_went_down = self.step > 0;
            (self.step, self.calm) = (self.step.saturating_sub(1), 0);
        }
    }

    /// How long a cold key's fill is held.
    pub fn delay(&self) -> Option<Duration> {
        (self.step > 0).then(|| Duration::from_millis(1 << self.step))
    }

    /// How many of `usual` background jobs may run.
    pub fn allowance(&self, usual: usize) -> usize {
        usual.div_ceil(1 << self.step)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn steps(governor: &mut Governor, loads: &[f64]) -> Vec<u8> {
        let observe = |&load| {
            governor.observe(load);
            governor.step()
        };
        loads.iter().map(observe).collect()
    }

    #[test]
    fn steps_ignore_spikes_hold_near_the_threshold_and_come_down_one_by_one() {
        let governor = &mut Governor::new(0.85);
        assert_eq!(steps(governor, &[1.0, 0.5, 1.0, 0.5]), [0; 4]);
        assert_eq!(steps(governor, &[1.0; 4]), [0, 1, 1, 2]);
        assert_eq!((governor.allowance(50), governor.allowance(1)), (13, 1));
        assert_eq!(steps(governor, &[0.8; 20]), [2; 20]);
        assert_eq!(steps(governor, &[0.2; 8]), [2, 2, 2, 1, 1, 1, 1, 0]);
        assert_eq!(governor.delay(), None);
    }

    #[test]
    fn a_load_that_no_step_suits_is_probed_ever_more_seldom() {
        let (mut governor, mut overloaded) = (Governor::new(0.85), 0);
        for _ in 0..1000 {
            let load = if governor.step() < 2 { 1.0 } else { 0.5 };
            overloaded += usize::from(load == 1.0);
            governor.observe(load);
        }
        assert!(overloaded < 50, "{overloaded}");
    }
}
