//! `/metrics`, `INFO nearside` and the start-up line.

use std::collections::HashSet;

use harness::{Flavour, Protocol, Value};

use crate::differential::in_every_setting;
use crate::support::{stack, warm};

#[test]
fn start_up_logs_one_line_that_names_both_ends() {
    let (redis, sidecar) = stack(Flavour::any());
    warm(&mut sidecar.client(), "GET key");
    let log = sidecar.log();
    assert_eq!(log.lines().count(), 1, "{log}");
    for addr in [sidecar.addr(), redis.addr()] {
        assert!(log.contains(&addr.to_string()), "{log}");
    }
}

#[test]
fn info_nearside_has_the_form_of_any_info_section() {
    let (_redis, sidecar) = stack(Flavour::any());
    for protocol in Protocol::BOTH {
        let reply = sidecar.client().speaking(protocol).call("info NearSide");
        assert_eq!(
            matches!(reply, Value::Verbatim(_)),
            protocol == Protocol::Resp3
        );
        let fields = reply
            .text()
            .strip_prefix("# Nearside\r\n")
            .expect("a heading");
        assert!(fields.ends_with("\r\n"));
        assert!(
            fields
                .split_terminator("\r\n")
                .all(|line| line.contains(':')),
            "{fields}"
        );
    }
}

#[test]
fn other_info_sections_are_the_servers_own() {
    in_every_setting(|twins, protocol| {
        let mut pair = twins.pair(protocol);
        pair.calls([
            "SET key value",
            "INFO keyspace",
            "INFO cluster",
            "INFO nosuch",
        ]);
        let info = pair.through.call("INFO");
        assert!(
            info.text()
                .contains(&format!("process_id:{}\r\n", twins.behind.pid()))
        );
    });
}

#[test]
fn info_and_metrics_count_the_reads_that_redis_never_saw() {
    let (redis, sidecar) = stack(Flavour::any());
    let mut client = sidecar.client();
    warm(&mut client, "GET key");
    client.pipeline(["GET key"; 100]);
    let (hits, reads) = (sidecar.hits(), redis.calls("get"));
    client.pipeline(["GET key"; 100]);
    let hits_now = sidecar.hits();
    assert!(hits_now > hits);
    assert_eq!(hits_now - hits + redis.calls("get") - reads, 100);
    assert_eq!(sidecar.metric("nearside_hits_total"), hits_now as f64);
}

#[test]
fn metrics_are_prometheus_text_and_name_no_key() {
    let (_redis, sidecar) = stack(Flavour::any());
    warm(&mut sidecar.client(), "GET private:name");
    let metrics = sidecar.metrics();
    let declared = |kind: &str| -> HashSet<_> {
        let lines = metrics.lines().filter_map(|line| line.strip_prefix(kind));
        lines.filter_map(|rest| rest.split(' ').next()).collect()
    };
    let (typed, described) = (declared("# TYPE "), declared("# HELP "));
    assert!(!typed.is_empty());
    assert_eq!(typed, described);

    let mut seen = HashSet::new();
    for sample in metrics
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
    {
        let (series, value) = sample.rsplit_once(' ').expect("a series and a value");
        assert!(series.starts_with("nearside_"), "{sample}");
        assert!(
            typed.iter().any(|name| series.starts_with(name)),
            "{sample}"
        );
        assert!(value.parse::<f64>().is_ok(), "{sample}");
        assert!(seen.insert(series), "{series} appears twice");
    }
    assert!(!(metrics.clone() + &sidecar.log() + &sidecar.info().0).contains("private"));
}
