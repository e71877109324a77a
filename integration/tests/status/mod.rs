//! The status page, advice, the audit, and what a monitoring system gets.

mod advice;
mod audit;
#[cfg(feature = "kafka")]
mod monitoring;
mod page;
mod privacy;

use std::path::{Path, PathBuf};

use harness::{Client, Sidecar};
use serde_json::Value as Json;

const TOKEN: &str = "correct-horse-battery-staple";

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn status(sidecar: &Sidecar) -> Json {
    serde_json::from_str(&sidecar.http_get("/status.json").1).expect("JSON")
}

/// The lines of advice in `INFO nearside`, without their numbers.
fn advice(client: &mut Client) -> Vec<String> {
    let info = client.info("nearside").0;
    let lines = info.lines().filter(|line| line.starts_with("advice"));
    lines
        .map(|line| line.split_once(':').unwrap().1.to_owned())
        .collect()
}

/// Every client finds the key missing, and then each stores it.
fn stampede(herd: &mut [Client], key: &str) {
    for client in &mut *herd {
        assert!(client.call(["GET", key]).is_nil());
    }
    for client in herd {
        client.ok(["SET", key, "value", "EX", "60"]);
    }
}

fn herd(sidecar: &Sidecar) -> Vec<Client> {
    (0..12).map(|_| sidecar.client()).collect()
}
