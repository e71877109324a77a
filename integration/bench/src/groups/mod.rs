//! Everything that can be run. A group is one file, and a line in [`ALL`].

mod commands;
mod connections;
mod events;
mod geo;
mod keys;
mod latency;
mod lru;
mod memory;
mod modes;
mod network;
mod overload;
mod scale;
mod stampede;
mod uncached;
mod upstreams;
mod values;

use anyhow::Result;

use crate::machine::Machine;
use crate::options::Options;
use crate::report::{Figure, Target};
use crate::rig::Peer;
use crate::workload::Workload;

pub const ALL: &[Group] = &[
    keys::GROUP,
    geo::GROUP,
    stampede::GROUP,
    overload::GROUP,
    events::GROUP,
    network::GROUP,
    upstreams::GROUP,
    memory::GROUP,
    uncached::GROUP,
    connections::GROUP,
    values::GROUP,
    commands::GROUP,
    modes::GROUP,
    scale::GROUP,
    latency::GROUP,
];

pub struct Group {
    pub name: &'static str,
    pub title: &'static str,
    /// Whether it runs when nothing is named.
    pub by_default: bool,
    pub rows: &'static [Row],
}

pub struct Row {
    pub name: &'static str,
    pub title: &'static str,
    pub peers: &'static [Peer],
    pub targets: &'static [Target],
    /// Too slow to run with its group.
    pub only_by_name: bool,
    pub job: Job,
}

pub enum Job {
    /// A workload that each peer serves in turn.
    Compare(fn(&Options) -> Workload),
    /// A scenario that runs its own servers and gives its own figures.
    Measure(fn(&Options, &Machine) -> Result<Vec<Figure>>),
}

impl Row {
    const fn compare(
        name: &'static str,
        title: &'static str,
        targets: &'static [Target],
        workload: fn(&Options) -> Workload,
    ) -> Self {
        Self {
            name,
            title,
            peers: &[Peer::Redis, Peer::Twemproxy, Peer::Floor, Peer::Nearside],
            targets,
            only_by_name: false,
            job: Job::Compare(workload),
        }
    }

    const fn measure(
        name: &'static str,
        title: &'static str,
        scenario: fn(&Options, &Machine) -> Result<Vec<Figure>>,
    ) -> Self {
        Self {
            name,
            title,
            peers: &[Peer::Nearside],
            targets: &[],
            only_by_name: false,
            job: Job::Measure(scenario),
        }
    }

    const fn among(self, peers: &'static [Peer]) -> Self {
        Self { peers, ..self }
    }

    const fn without_floor(self) -> Self {
        self.among(&[Peer::Redis, Peer::Twemproxy, Peer::Nearside])
    }

    const fn beside_redis(self) -> Self {
        self.among(&[Peer::Redis, Peer::Nearside])
    }

    const fn only_by_name(self) -> Self {
        Self {
            only_by_name: true,
            ..self
        }
    }
}

/// The least that any traffic should reach, even when all of it is forwarded.
const HALF_OF_REDIS: &[Target] = &[Target::Rate(0.5, Peer::Redis)];

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::ALL;

    #[test]
    fn every_group_and_row_has_a_name_of_its_own() {
        let mut seen = HashSet::new();
        for group in ALL {
            for name in group.rows.iter().map(|row| row.name).chain([group.name]) {
                assert!(seen.insert(name), "{name} is used twice");
            }
        }
    }
}
