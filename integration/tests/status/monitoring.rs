//! The list of metrics, the alert rules and the dashboard, against what a sidecar really exports.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use harness::{Flavour, Port, Process, Redis, Sidecar, eventually, tools_dir};
use serde_json::Value as Json;

use super::in_repository;
use crate::support::nearside;

fn read(path: &str) -> String {
    fs::read_to_string(in_repository(path)).unwrap()
}

fn tool(name: &str) -> Command {
    let installed = tools_dir().join("conda/bin").join(name);
    Command::new(if installed.exists() {
        installed
    } else {
        name.into()
    })
}

fn promtool(args: &[&str]) -> Result<String, String> {
    let mut promtool = tool("promtool");
    let output = promtool
        .args(args)
        .current_dir(in_repository("deploy/monitoring"))
        .output();
    let output = output.expect("promtool, which `make setup` installs");
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if output.status.success() {
        Ok(text)
    } else {
        Err(text)
    }
}

/// A sidecar with every feature that has metrics of its own. Its origin and broker are down.
fn with_every_feature() -> (Redis, Port, Sidecar) {
    let (redis, nobody) = (Redis::start(Flavour::any()), Port::reserve());
    let config = read("integration/example/nearside.toml")
        .replace(":9200", &format!(":{}", nobody.number()))
        .replace(":9092", &format!(":{}", nobody.number()));
    let sidecar = nearside().upstream(redis.url()).config(config).start();
    (redis, nobody, sidecar)
}

#[test]
fn the_docs_list_exactly_the_metrics_that_exist() {
    let (_redis, _nobody, sidecar) = with_every_feature();
    let (metrics, docs) = (sidecar.metrics(), read("docs/metrics.md"));
    let describe = |declaration: &str| {
        let (name, kind) = declaration.split_once(' ').unwrap();
        let labelled = metrics
            .lines()
            .filter_map(|line| line.strip_prefix("nearside_")?.strip_prefix(name));
        let labels =
            labelled.filter_map(|rest| rest.trim_start_matches("_count").strip_prefix('{'));
        let pairs = labels.flat_map(|labels| labels.split(','));
        let labels: BTreeSet<_> = pairs.filter_map(|pair| pair.split('=').next()).collect();
        format!(
            "{} {kind} {}",
            name.trim_end_matches("_total"),
            Vec::from_iter(labels).join(",")
        )
    };
    let exported: BTreeSet<_> = metrics
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE nearside_"))
        .map(describe)
        .collect();

    let mut listed = BTreeSet::new();
    for row in docs.lines().filter(|line| line.starts_with("| `")) {
        let cells: Vec<_> = row
            .split('|')
            .map(|cell| cell.replace(['`', ' '], ""))
            .collect();
        listed.extend(
            cells[1]
                .split(',')
                .map(|name| format!("{name} {} {}", cells[2], cells[3])),
        );
    }
    let differences: Vec<_> = exported.symmetric_difference(&listed).collect();
    assert!(
        differences.is_empty(),
        "only exported, or only in docs/metrics.md: {differences:?}"
    );
}

#[test]
fn each_alert_is_valid_and_fires_only_when_it_should() {
    promtool(&["check", "rules", "alerts.yml"]).unwrap();
    promtool(&["test", "rules", "alerts.test.yml"]).unwrap();
    let (rules, cases) = (
        read("deploy/monitoring/alerts.yml"),
        read("deploy/monitoring/alerts.test.yml"),
    );
    assert_eq!(
        rules.matches("- alert:").count(),
        cases.matches("alertname=").count()
    );
}

#[test]
fn prometheus_has_data_for_every_query_of_the_dashboard_and_the_alerts() {
    let (_redis, _nobody, sidecar) = with_every_feature();
    let (folder, port) = (tempfile::tempdir().unwrap(), Port::reserve());
    let config = format!(
        "scrape_configs: [{{ job_name: nearside, scrape_interval: 500ms, static_configs: [{{ targets: ['{}'] }}] }}]",
        sidecar.admin()
    );
    fs::write(folder.path().join("prometheus.yml"), config).unwrap();
    let mut prometheus = tool("prometheus");
    prometheus
        .current_dir(&folder)
        .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"])
        .arg(format!("--web.listen-address={}", port.addr()));
    let _prometheus = Process::spawn("Prometheus", &mut prometheus);

    let dashboard: Json = serde_json::from_str(&read("deploy/monitoring/dashboard.json")).unwrap();
    let targets = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|panel| panel["targets"].as_array().unwrap());
    let mut queries: Vec<_> = targets
        .map(|target| {
            let query = target["expr"].as_str().unwrap().replace("$instance", ".+");
            // A ratio of nothing is NaN, which this leaves out.
            format!(
                "({}) >= 0",
                query
                    .replace("$__rate_interval", "1m")
                    .replace("$__range", "1h")
            )
        })
        .collect();
    // Without its threshold, an alert's expression has a value even when all is well.
    let rules = read("deploy/monitoring/alerts.yml");
    let conditions = rules
        .lines()
        .filter_map(|line| line.trim().strip_prefix("expr: "));
    queries
        .extend(conditions.map(|condition| condition.rsplitn(3, ' ').last().unwrap().to_owned()));
    assert!(queries.len() > 40);

    let (mut client, url) = (sidecar.client(), format!("http://{}", port.addr()));
    for query in queries {
        eventually(&format!("there is data for {query}"), || {
            for line in ["GET key", "INCR counter"] {
                client.call(line);
            }
            promtool(&["query", "instant", &url, &query]).is_ok_and(|answer| answer.contains("=>"))
        });
    }
}
