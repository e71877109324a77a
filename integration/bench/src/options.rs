//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Parser;

use crate::groups::{self, Group, Row};
use crate::rig::Peer;

/// Runs workloads against Redis, twemproxy, a floor server and Nearside, and prints Markdown.
#[derive(Clone, Parser)]
pub struct Options {
    /// Groups or rows to run, or `all` for every group [default: the groups marked in --list]
    #[arg(value_name = "NAME", value_delimiter = ',')]
    names: Vec<String>,

    /// The sidecar's executable
    #[arg(long, value_name = "PATH", default_value = "target/release/nearside")]
    pub sidecar: PathBuf,

    /// Run only these peers
    #[arg(long, value_name = "PEER,...", value_delimiter = ',')]
    peers: Vec<Peer>,

    /// The length of each run
    #[arg(long, default_value = "0.8", default_value_if("hold", "true", "30"), value_parser = seconds)]
    pub seconds: Duration,

    /// Runs for each peer, of which the median is reported
    #[arg(long, default_value = "3", default_value_if("hold", "true", "1"), value_parser = clap::value_parser!(u32).range(1..))]
    pub rounds: u32,

    /// Keep the named row running against Nearside alone (30 s by default) and print its pid
    #[arg(long, requires = "names", conflicts_with = "peers")]
    pub hold: bool,

    /// Also put each group's figures in this page, in place of those that it has
    #[arg(long, value_name = "FILE", conflicts_with_all = ["peers", "hold"])]
    pub write: Option<PathBuf>,

    /// Print the groups and their rows
    #[arg(long)]
    pub list: bool,
}

fn seconds(text: &str) -> Result<Duration> {
    let duration = Duration::try_from_secs_f64(text.parse()?)?;
    ensure!(!duration.is_zero(), "a run must last some time");
    Ok(duration)
}

impl Options {
    /// The rows to run, in the order of the table, under their groups.
    pub fn selection(&self) -> Result<Vec<(&'static Group, Vec<&'static Row>)>> {
        for name in &self.names {
            let known = groups::ALL
                .iter()
                .any(|group| group.name == name || group.rows.iter().any(|row| row.name == name));
            ensure!(
                known || name == "all",
                "no group or row is named {name}; see --list"
            );
        }
        let named = |name: &str| self.names.iter().any(|given| given == name);
        let mut selection = Vec::new();
        for group in groups::ALL {
            let whole =
                named(group.name) || named("all") || self.names.is_empty() && group.by_default;
            let rows: Vec<_> = (group.rows.iter())
                .filter(|row| named(row.name) || whole && !row.only_by_name)
                .filter(|row| !self.peers_of(row).is_empty())
                .collect();
            if !rows.is_empty() {
                ensure!(
                    whole || self.write.is_none(),
                    "--write takes whole groups, such as {}",
                    group.name
                );
                selection.push((group, rows));
            }
        }
        ensure!(
            !selection.is_empty(),
            "none of those rows runs on those peers"
        );
        Ok(selection)
    }

    /// For what can happen only once to a set of servers: one run, as long as the rounds together.
    pub fn in_one_run(&self) -> Self {
        Self {
            seconds: self.seconds * self.rounds,
            rounds: 1,
            ..self.clone()
        }
    }

    pub fn peers_of(&self, row: &Row) -> Vec<Peer> {
        let wanted = |peer: &Peer| match self.hold {
            true => *peer == Peer::Nearside,
            false => self.peers.is_empty() || self.peers.contains(peer),
        };
        row.peers.iter().copied().filter(wanted).collect()
    }

    /// More requests than a peer can answer unpipelined in all its runs and warm-ups,
    /// up to what a script can hold.
    pub fn most_unpipelined_requests(&self) -> usize {
        const RATE: f64 = 200_000.0;
        const WARM_UP_SECONDS: f64 = 3.0;
        let seconds = WARM_UP_SECONDS + f64::from(self.rounds) * self.seconds.as_secs_f64();
        let most = if self.hold { 2_000_000 } else { 20_000_000 };
        ((RATE * seconds) as usize).min(most)
    }
}
