//! Nearside's benchmark. `docs/benchmarks.md` has the method.
//!
//! - `groups`: the rows that can be run, one file for each group.
//! - `data`, `workload`: what a row stores and sends.
//! - `rig`, `machine`: the servers, and the cores that they run on.
//! - `load`: the generator.
//! - `stampede`: cache-aside clients and apps, for the group of that name.
//! - `compare`, `audit`, `report`: taking turns, checking GEO replies, and printing.

mod audit;
mod compare;
mod data;
mod groups;
mod load;
mod machine;
mod options;
mod report;
mod rig;
mod stampede;
mod workload;

use std::time::Instant;

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};

use groups::{Group, Job, Row};
use machine::Machine;
use options::Options;
use report::{Comparison, page};
use rig::Peer;

fn main() -> Result<()> {
    let options = Options::parse();
    if options.list {
        list();
        return Ok(());
    }
    let selection = options.selection()?;
    machine::stop_children_on_panic();
    let machine = Machine::claim()?;

    let rows = selection.iter().flat_map(|(_, rows)| rows);
    let peers: Vec<_> = rows.flat_map(|row| options.peers_of(row)).collect();
    let heading = heading(&peers, &options)?;
    println!("{heading}");
    options
        .write
        .iter()
        .try_for_each(|path| page::rewrite(path, "machine", &heading))?;
    for (group, rows) in &selection {
        run_group(group, rows, &options, &machine)?;
    }
    Ok(())
}

fn list() {
    for group in groups::ALL {
        let mark = if group.by_default { " (default)" } else { "" };
        println!("{:20}{}{mark}", group.name, group.title);
        for row in group.rows {
            let mark = if row.only_by_name {
                " (only by name)"
            } else {
                ""
            };
            println!("  {:18}{}{mark}", row.name, row.title);
        }
    }
}

fn heading(peers: &[Peer], options: &Options) -> Result<String> {
    let mut versions = Vec::new();
    for peer in Peer::value_variants() {
        if *peer == Peer::Redis || peers.contains(peer) {
            versions.extend(peer.version(options)?);
        }
    }
    Ok(format!(
        "{}: one core for the generator, one for the servers.\n{}.",
        machine::description()?,
        versions.join(", "),
    ))
}

fn run_group(group: &Group, rows: &[&Row], options: &Options, machine: &Machine) -> Result<()> {
    let (mut comparisons, mut figures) = (Vec::new(), Vec::new());
    let started = Instant::now();
    let outcome = rows.iter().try_for_each(|row| {
        eprintln!("running {}", row.name);
        match row.job {
            Job::Compare(workload) => {
                compare::run(&workload(options), &options.peers_of(row), options, machine).map(
                    |results| {
                        comparisons.push(Comparison {
                            title: row.title,
                            targets: row.targets,
                            results,
                        });
                    },
                )
            }
            Job::Measure(scenario) => scenario(options, machine).map(|found| figures.extend(found)),
        }
        .with_context(|| format!("{} failed", row.name))
    });

    eprintln!("{} took {:.0?}", group.name, started.elapsed());

    let mut tables = String::new();
    if !comparisons.is_empty() {
        let runs = match options.rounds {
            1 => "one run".to_owned(),
            rounds => format!("median of {rounds} runs"),
        };
        let (seconds, summary) = (options.seconds.as_secs_f64(), report::summary(&comparisons));
        tables += &format!("\nThousand requests a second, {runs} of {seconds} s.\n\n{summary}");
    }
    if !figures.is_empty() {
        tables += &format!("\n{}", report::figure_table(&figures));
    }
    // The rows before a failed one are still worth reading.
    print!("\n### {}\n{tables}", group.title);
    if !comparisons.is_empty() {
        let details = report::details(&comparisons);
        print!("\nLatency in ms, CPU in µs a request.\n\n{details}");
    }
    outcome?;
    options
        .write
        .iter()
        .try_for_each(|path| page::rewrite(path, group.name, &tables))
}
