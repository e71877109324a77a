//! Metrics and logs. Each module declares its own metrics with [`declare_metrics`].

mod backlog;
mod log;

use std::{collections::BTreeMap, fmt::Write, sync::LazyLock};

pub use backlog::flush_logs;
pub use log::{Throttle, init_logs};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};

const PREFIX: &str = "nearside_";
const SECONDS: [f64; 16] = [
    1e-5, 2.5e-5, 5e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0,
    5.0,
];

static EXPORTER: LazyLock<PrometheusHandle> = LazyLock::new(|| {
    let builder = PrometheusBuilder::new().set_buckets(&SECONDS).unwrap_or_default();
    let recorder = builder.build_recorder();
    let handle = recorder.handle();
    // Fails only if a program that embeds the library has its own recorder, which then gets them.
    let _ = metrics::set_global_recorder(recorder);
    handle
});

/// Declares a static whose fields are metric handles, registered once.
///
/// `counter hits "…"` is exported as `nearside_hits_total`, and `gauge clients "…"` as
/// `nearside_clients`. Call `LazyLock::force` on it at start-up, so that zeros show.
macro_rules! declare_metrics {
    ($visibility:vis static $name:ident: $set:ident {
        $($kind:ident $field:ident $help:literal,)*
    }) => {
        $visibility struct $set {
            $(pub $field: $crate::telemetry::declare_metrics!(@handle $kind),)*
        }
        $visibility static $name: std::sync::LazyLock<$set> = std::sync::LazyLock::new(|| $set {
            $($field: $crate::telemetry::$kind(stringify!($field), $help, &[]),)*
        });
    };
    (@handle counter) => { metrics::Counter };
    (@handle gauge) => { metrics::Gauge };
}
pub(crate) use declare_metrics;

/// A label's value must come from the settings or a fixed list, never from a client.
pub type Labels<'a> = &'a [(&'static str, String)];

pub fn counter(name: &str, help: &'static str, labels: Labels<'_>) -> metrics::Counter {
    LazyLock::force(&EXPORTER);
    let name = format!("{PREFIX}{name}_total");
    metrics::describe_counter!(name.clone(), help);
    metrics::counter!(name, labels)
}

pub fn gauge(name: &str, help: &'static str, labels: Labels<'_>) -> metrics::Gauge {
    LazyLock::force(&EXPORTER);
    let name = format!("{PREFIX}{name}");
    metrics::describe_gauge!(name.clone(), help);
    metrics::gauge!(name, labels)
}

/// Of times. Its name ends in `_seconds`.
pub fn histogram(name: &str, help: &'static str, labels: Labels<'_>) -> metrics::Histogram {
    LazyLock::force(&EXPORTER);
    let name = format!("{PREFIX}{name}");
    metrics::describe_histogram!(name.clone(), help);
    metrics::histogram!(name, labels)
}

/// A level that each Redis node has. A node's number may have been another's, so it starts at zero.
pub fn node_gauge(name: &str, help: &'static str, node: u16) -> metrics::Gauge {
    let gauge = gauge(name, help, &[("node", node.to_string())]);
    gauge.set(0);
    gauge
}

/// Every metric, in Prometheus's text form.
pub fn prometheus() -> String {
    if let Ok(runtime) = tokio::runtime::Handle::try_current() {
        let help = "Tasks that are alive: one for each client and link, and some for upkeep.";
        gauge("tasks", help, &[]).set(runtime.metrics().num_alive_tasks() as f64);
    }
    EXPORTER.render()
}

/// Call it every few seconds, or histograms' samples pile up until the next scrape.
pub fn tidy() {
    EXPORTER.run_upkeep();
}

/// Every counter and gauge at one moment.
pub struct Snapshot(String);

/// One value of a metric. The name has no prefix and no `_total`.
pub struct Series<'a> {
    pub name: &'a str,
    /// As Prometheus writes them, without the braces.
    labels: &'a str,
    pub value: f64,
}

impl Snapshot {
    pub fn take() -> Self {
        Self(prometheus())
    }

    pub fn series(&self) -> impl Iterator<Item = Series<'_>> {
        self.0.lines().filter_map(|line| {
            let (series, value) = line.strip_prefix(PREFIX)?.rsplit_once(' ')?;
            let (name, labels) =
                series.trim_end_matches('}').split_once('{').unwrap_or((series, ""));
            let name =
                Some(name.trim_end_matches("_total")).filter(|name| !name.contains("_seconds_"))?;
            Some(Series { name, labels, value: value.parse().ok()? })
        })
    }

    /// Labelled series are summed. Of levels that each node has, it gives the highest.
    pub fn totals(&self) -> BTreeMap<&str, f64> {
        let mut totals = BTreeMap::<_, f64>::new();
        for Series { name, labels, value } in self.series() {
            let total = totals.entry(name).or_default();
            *total = if labels.starts_with("node=") { total.max(value) } else { *total + value };
        }
        totals
    }
}

impl Series<'_> {
    /// The value of its one label, if that is `name`.
    pub fn label(&self, name: &str) -> Option<String> {
        // Its escapes are among JSON's.
        serde_json::from_str(self.labels.strip_prefix(name)?.strip_prefix('=')?).ok()
    }
}

/// The totals, as a section of INFO.
pub fn info_section() -> String {
    let mut section = format!("# Nearside\r\nnearside_version:{}\r\n", env!("CARGO_PKG_VERSION"));
    for (name, total) in Snapshot::take().totals() {
        let _ = write!(section, "{name}:{total}\r\n");
    }
    section
}
