//! Results, their medians, and how they stand against their targets.

mod markdown;
pub mod page;

pub use markdown::{details, figure_table, summary};

use crate::rig::Peer;

/// One peer's figures for one run.
pub struct Run {
    /// The traffic that is compared, then whatever ran alongside it.
    pub timings: Vec<Timing>,
    pub proxy_cpu_us: Option<f64>,
    pub redis_cpu_us: Option<f64>,
    pub hit_share: Option<f64>,
    /// How much of its core the generator used.
    pub generator_share: f64,
}

pub struct Timing {
    pub name: &'static str,
    /// Requests a second.
    pub rate: f64,
    pub p50_ms: f64,
    pub p99_ms: f64,
}

/// Nearside's goal, as a multiple of another peer's figure.
#[derive(Clone, Copy)]
pub enum Target {
    /// At least this rate.
    Rate(f64, Peer),
    /// At most this much of Redis's CPU for each request.
    RedisCpu(f64, Peer),
}

/// Every run of one row.
pub struct Comparison {
    pub title: &'static str,
    pub targets: &'static [Target],
    pub results: Vec<(Peer, Vec<Run>)>,
}

impl Comparison {
    /// Nothing if the peer did not run, or has no such figure.
    fn median(&self, peer: Peer, figure: impl Fn(&Run) -> Option<f64>) -> Option<f64> {
        let (_, runs) = self.results.iter().find(|(ran, _)| *ran == peer)?;
        median(runs.iter().filter_map(figure).collect())
    }

    fn rate(&self, peer: Peer) -> Option<f64> {
        self.median(peer, |run| Some(run.timings[0].rate))
    }

    /// Nearside's ratio, and whether it meets the target. Nothing unless both peers ran.
    fn standing(&self, target: Target) -> Option<(f64, bool)> {
        match target {
            Target::Rate(least, peer) => {
                let ratio = self.rate(Peer::Nearside)? / self.rate(peer)?;
                Some((ratio, ratio >= least))
            }
            Target::RedisCpu(most, peer) => {
                let cpu = |peer| self.median(peer, |run| run.redis_cpu_us);
                let ratio = cpu(Peer::Nearside)? / cpu(peer)?;
                Some((ratio, ratio <= most))
            }
        }
    }
}

fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    let last = values.len().checked_sub(1)?;
    Some(values[last / 2].midpoint(values[last.div_ceil(2)]))
}

/// A single measurement, from a scenario that compares no rates.
pub struct Figure {
    pub name: String,
    /// Nothing if the scenario never reached the state in which it can be measured.
    pub value: Option<f64>,
    /// The same measurement without the sidecar, where there is one.
    pub direct: Option<f64>,
    pub unit: &'static str,
    pub goal: Option<Goal>,
}

#[derive(Clone, Copy)]
pub enum Goal {
    Under(f64),
    AtLeast(f64),
    Exactly(f64),
}

impl Figure {
    pub fn new(name: impl Into<String>, value: impl Into<Option<f64>>, unit: &'static str) -> Self {
        Self {
            name: name.into(),
            value: value.into(),
            direct: None,
            unit,
            goal: None,
        }
    }

    pub fn beside(self, direct: impl Into<Option<f64>>) -> Self {
        Self {
            direct: direct.into(),
            ..self
        }
    }

    pub fn aiming(self, goal: Goal) -> Self {
        Self {
            goal: Some(goal),
            ..self
        }
    }

    pub fn under(self, limit: f64) -> Self {
        self.aiming(Goal::Under(limit))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn runs(rates: &[f64], redis_cpu_us: f64) -> Vec<Run> {
        let run = |&rate| Run {
            timings: vec![Timing {
                name: "",
                rate,
                p50_ms: 1.0,
                p99_ms: 1.0,
            }],
            proxy_cpu_us: None,
            redis_cpu_us: Some(redis_cpu_us),
            hit_share: None,
            generator_share: 1.0,
        };
        rates.iter().map(run).collect()
    }

    #[test]
    fn targets_are_judged_on_medians_and_only_when_both_peers_ran() {
        let row = Comparison {
            title: "",
            targets: &[],
            results: vec![
                (Peer::Redis, runs(&[110.0, 90.0], 4.0)),
                (Peer::Nearside, runs(&[900.0, 100.0, 200.0], 5.0)),
            ],
        };
        assert_eq!(
            row.standing(Target::Rate(2.0, Peer::Redis)),
            Some((2.0, true))
        );
        assert_eq!(
            row.standing(Target::Rate(2.1, Peer::Redis)),
            Some((2.0, false))
        );
        assert_eq!(
            row.standing(Target::RedisCpu(1.1, Peer::Redis)),
            Some((1.25, false))
        );
        assert_eq!(row.standing(Target::Rate(0.9, Peer::Floor)), None);
    }
}
