//! Metrics and logs. Each module declares its own metrics with [`declare_metrics`].

mod log;

use std::{fmt::Write, sync::LazyLock};

pub use log::{Throttle, init_logs};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};

const PREFIX: &str = "nearside_";

static EXPORTER: LazyLock<PrometheusHandle> = LazyLock::new(|| {
    let recorder = PrometheusBuilder::new().build_recorder();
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

/// A level that each Redis node has. A node's number may have been another's, so it starts at zero.
pub fn node_gauge(name: &str, help: &'static str, node: u16) -> metrics::Gauge {
    let gauge = gauge(name, help, &[("node", node.to_string())]);
    gauge.set(0);
    gauge
}

/// Every metric, in Prometheus's text form.
pub fn prometheus() -> String {
    EXPORTER.render()
}

/// The same figures as a section of INFO, with labelled series summed. Of levels that each
/// node has, it gives the highest.
pub fn info_section() -> String {
    let text = prometheus();
    let mut totals = std::collections::BTreeMap::<&str, f64>::new();
    for (series, value) in
        text.lines().filter_map(|line| line.strip_prefix(PREFIX)?.rsplit_once(' '))
    {
        let name = series.split('{').next().unwrap_or(series).trim_end_matches("_total");
        let (total, value) = (totals.entry(name).or_default(), value.parse().unwrap_or_default());
        *total = if series.contains("{node=") { total.max(value) } else { *total + value };
    }
    let mut section = format!("# Nearside\r\nnearside_version:{}\r\n", env!("CARGO_PKG_VERSION"));
    for (name, total) in totals {
        let _ = write!(section, "{name}:{total}\r\n");
    }
    section
}
