//! Results as Markdown tables, padded so that they also read well in a terminal.

use clap::ValueEnum;

use super::{Comparison, Figure, Goal, Run, Target};
use crate::rig::Peer;

/// Rates against their targets.
pub fn summary(rows: &[Comparison]) -> String {
    let peers: Vec<_> = (Peer::value_variants().iter().copied())
        .filter(|&peer| rows.iter().any(|row| row.rate(peer).is_some()))
        .collect();
    let mut header = vec!["Workload"];
    header.extend(peers.iter().map(|peer| peer.name()));
    header.extend(["Ratio", "Target", "Result"]);

    let line = |row: &Comparison| {
        let mut cells = vec![row.title.to_owned()];
        cells.extend(peers.iter().map(|&peer| thousands(row.rate(peer))));
        cells.extend(verdict(row));
        cells
    };
    table(&header, rows.iter().map(line))
}

/// The ratios, the targets and whether they are met. A row without a target is set beside its first peer.
fn verdict(row: &Comparison) -> [String; 3] {
    let against = |target, times: f64| match target {
        Target::Rate(_, peer) => format!("{}× {}", number(times), peer.name()),
        Target::RedisCpu(_, peer) => format!("Redis's CPU {}× {}", number(times), via(peer)),
    };
    let reached = |target| Some(against(target, row.standing(target)?.0));
    if row.targets.is_empty() {
        let ratio = row
            .results
            .first()
            .and_then(|(peer, _)| reached(Target::Rate(1.0, *peer)));
        return [ratio.unwrap_or_default(), String::new(), String::new()];
    }
    let each = |cell: &dyn Fn(Target) -> Option<String>| {
        let cells: Vec<_> = row.targets.iter().copied().filter_map(cell).collect();
        cells.join(", ")
    };
    [
        each(&reached),
        each(&|target| match target {
            Target::Rate(least, peer) => Some(format!("{least}× {}", peer.name())),
            Target::RedisCpu(most, _) => Some(format!("at most {most}×")),
        }),
        each(&|target| Some(result(row.standing(target)?.1))),
    ]
}

fn via(peer: Peer) -> &'static str {
    if peer == Peer::Redis {
        "direct"
    } else {
        peer.name()
    }
}

/// Each peer's latency and cost.
pub fn details(rows: &[Comparison]) -> String {
    #[rustfmt::skip]
    let header = ["Workload", "Peer", "Rate", "Spread", "p50", "p99", "Proxy CPU", "Redis CPU", "L1 hits", "Generator busy"];
    let mut lines = Vec::new();
    for row in rows {
        let mut title = row.title;
        for (peer, runs) in &row.results {
            let median = |figure: &dyn Fn(&Run) -> Option<f64>| row.median(*peer, figure);
            for (index, timing) in runs[0].timings.iter().enumerate() {
                let name = match index {
                    0 => peer.name().to_owned(),
                    _ => format!("{}: {}", peer.name(), timing.name),
                };
                let mut cells = vec![
                    std::mem::take(&mut title).to_owned(),
                    name,
                    thousands(median(&|run| Some(run.timings[index].rate))),
                    percent(spread(runs.iter().map(|run| run.timings[index].rate))),
                    cell(median(&|run| Some(run.timings[index].p50_ms))),
                    cell(median(&|run| Some(run.timings[index].p99_ms))),
                ];
                if index == 0 {
                    cells.extend([
                        cell(median(&|run| run.proxy_cpu_us)),
                        cell(median(&|run| run.redis_cpu_us)),
                        percent(median(&|run| run.hit_share)),
                        percent(median(&|run| Some(run.generator_share))),
                    ]);
                }
                lines.push(cells);
            }
        }
    }
    table(&header, lines)
}

/// How far the slowest run was below the fastest.
fn spread(rates: impl ExactSizeIterator<Item = f64> + Clone) -> Option<f64> {
    let several = rates.len() > 1;
    let (least, most) = (rates.clone().reduce(f64::min)?, rates.reduce(f64::max)?);
    several.then_some(1.0 - least / most)
}

pub fn figure_table(figures: &[Figure]) -> String {
    let has_direct = figures.iter().any(|figure| figure.direct.is_some());
    let mut header = vec!["Figure"];
    header.extend(has_direct.then_some(Peer::Redis.name()));
    header.extend([Peer::Nearside.name(), "Target", "Result"]);

    let line = |figure: &Figure| {
        let Figure { value, unit, .. } = *figure;
        let amount = |value| format!("{} {unit}", number(value));
        let mut cells = vec![figure.name.clone()];
        cells.extend(has_direct.then(|| figure.direct.map(amount).unwrap_or_default()));
        cells.push(value.map_or("not reached".into(), amount));
        if let Some(goal) = figure.goal {
            let (target, met) = match goal {
                Goal::Under(limit) => (format!("under {limit}"), value.is_some_and(|v| v < limit)),
                Goal::AtLeast(least) => (
                    format!("at least {}", number(least)),
                    value.is_some_and(|v| v >= least),
                ),
                Goal::Exactly(wanted) => (format!("exactly {wanted}"), value == Some(wanted)),
            };
            cells.extend([format!("{target} {unit}"), result(met)]);
        }
        cells
    };
    table(&header, figures.iter().map(line))
}

fn result(met: bool) -> String {
    if met { "met" } else { "**missed**" }.to_owned()
}

fn thousands(value: Option<f64>) -> String {
    cell(value.map(|value| value / 1e3))
}

fn percent(share: Option<f64>) -> String {
    share.map_or_else(String::new, |share| format!("{:.1}%", share * 100.0))
}

fn cell(value: Option<f64>) -> String {
    value.map_or_else(String::new, number)
}

/// Three significant digits, or all the whole ones, and at most three decimals.
fn number(value: f64) -> String {
    let decimals = (2.0 - value.abs().log10().floor()).clamp(0.0, 3.0) as usize;
    format!("{value:.decimals$}")
}

fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut lines = vec![header.iter().map(|&title| title.to_owned()).collect()];
    lines.extend(rows);
    for line in &mut lines {
        line.resize(header.len(), String::new());
    }
    let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max();
    let widths: Vec<_> = (0..header.len()).filter_map(width).collect();
    lines.insert(1, widths.iter().map(|&width| "-".repeat(width)).collect());

    let render = |line: &Vec<String>| {
        let cells = line.iter().zip(&widths);
        let cells: String = cells
            .map(|(cell, &width)| format!(" {cell:width$} |"))
            .collect();
        format!("|{cells}\n")
    };
    lines.iter().map(render).collect()
}
