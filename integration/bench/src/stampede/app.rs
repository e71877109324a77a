//! Cache-aside apps on real client libraries. The tests of leases run them too.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use harness::{Process, tools_dir};

/// Of the hot key. Django counts in whole seconds.
pub const TTL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub enum App {
    RedisPy,
    Django,
    Ioredis,
}

impl App {
    /// Stores the key, then keeps asking for it as one server for each of `urls`.
    pub fn start(self, urls: &[String], recomputation: Duration, duration: Duration) -> Running {
        let mut command = match self {
            Self::RedisPy => python("redis-py"),
            Self::Django => python("django"),
            Self::Ioredis => node(),
        };
        let times = [TTL, recomputation, duration].map(|time| time.as_secs_f64().to_string());
        Running(Process::spawn("the app", command.args(times).args(urls)))
    }
}

/// Two packages build this file, and both are inside the checkout.
fn script(name: &str) -> PathBuf {
    let folders = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors();
    let mut scripts = folders.map(|folder| folder.join("integration/clients").join(name));
    scripts
        .find(|script| script.exists())
        .expect("the app's script")
}

fn python(library: &str) -> Command {
    let mut python = Command::new(tools_dir().join("python/bin/python"));
    python.arg(script("python/stampede.py")).arg(library);
    python
}

fn node() -> Command {
    // Set-up puts Node.js there when the machine's own is missing or too old.
    let installed = tools_dir().join("conda/bin/node");
    let mut node = Command::new(if installed.exists() {
        installed
    } else {
        "node".into()
    });
    node.env("NODE_PATH", tools_dir().join("node/node_modules"));
    node.arg(script("node/stampede.js"));
    node
}

pub struct Running(Process);

impl Running {
    /// Waits for the app to end, and gives its recomputations for each expiry.
    pub fn recomputations(mut self) -> Vec<usize> {
        assert!(self.0.wait().success(), "{}", self.0.log());
        let span = |line: &str| {
            let (began, ended) = line.split_once(' ')?;
            Some(began.parse().ok()?..ended.parse().ok()?)
        };
        let log = self.0.log();
        for_each_expiry(log.lines().map(|line| span(line).expect(line)).collect())
    }
}

/// Counts recomputations, given as spans of seconds. Those that overlap belong to one expiry.
pub fn for_each_expiry(mut spans: Vec<Range<f64>>) -> Vec<usize> {
    spans.sort_by(|a, b| a.start.total_cmp(&b.start));
    spans
        .chunk_by(|a, b| b.start < a.end)
        .map(<[_]>::len)
        .collect()
}
