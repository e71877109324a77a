//! Signals, health checks, logs and the doctor.

mod breaker;
mod certificates;
mod commands;
#[cfg(feature = "kafka")]
mod events;
mod logs;
mod reloading;
mod stopping;

use std::fs;
use std::process::Command;

use harness::{Client, Flavour, Port, Process, Redis, Sidecar, Signal, eventually_some};
use tempfile::{NamedTempFile, TempPath};

use crate::support::nearside;

const BINARY: &str = env!("CARGO_BIN_EXE_nearside");

/// Sends `signal`, and returns the first new line of the log that has `word`.
#[track_caller]
fn signal_until(sidecar: &Sidecar, signal: Signal, word: &str) -> String {
    let before = sidecar.log().len();
    sidecar.signal(signal);
    eventually_some(&format!("the log says {word}"), || {
        let log = sidecar.log();
        let mut lines = log[before..].split_inclusive('\n');
        let line = lines.find(|line| line.contains(word))?;
        line.strip_suffix('\n').map(str::to_owned)
    })
}

#[track_caller]
fn assert_exits_well(sidecar: &mut Sidecar) {
    assert_eq!(sidecar.process().wait().code(), Some(0));
    let log = sidecar.log();
    let (_, stopping) = log.split_once("stopping").expect(&log);
    assert_eq!(stopping.lines().count(), 1, "{log}");
}

/// A sidecar whose file the test rewrites.
struct Reloadable {
    sidecar: Sidecar,
    redis: Redis,
    file: TempPath,
}

impl Reloadable {
    fn start(text: &str) -> Self {
        let redis = Redis::start(Flavour::any());
        let file = NamedTempFile::new().unwrap().into_temp_path();
        fs::write(&file, text).unwrap();
        let sidecar = nearside().env("NEARSIDE_CONFIG", &file);
        Self {
            sidecar: sidecar.upstream(redis.url()).start(),
            redis,
            file,
        }
    }

    /// Returns what the log says of it.
    #[track_caller]
    fn hang_up(&self) -> String {
        signal_until(&self.sidecar, Signal::HUP, "reload")
    }

    #[track_caller]
    fn try_reload(&self, text: &str) -> String {
        fs::write(&self.file, text).unwrap();
        self.hang_up()
    }

    #[track_caller]
    fn reload(&self, text: &str) {
        let line = self.try_reload(text);
        assert!(line.ends_with("the settings are reloaded"), "{line}");
    }
}

/// A sidecar as a container runs it: with variables, and no flag or file.
struct Contained {
    process: Process,
    listen: Port,
}

impl Contained {
    fn start(upstream: &str, variables: &[(&str, &str)]) -> Self {
        let (listen, mut command) = (Port::reserve(), Command::new(BINARY));
        command.env_clear().envs(variables.iter().copied());
        command.env("NEARSIDE_UPSTREAM", upstream);
        command.env("NEARSIDE_LISTEN", listen.addr().to_string());
        let process = Process::spawn("the sidecar", &mut command);
        Self { process, listen }
    }

    #[track_caller]
    fn client(&self) -> Client {
        eventually_some("it listens", || {
            Client::try_connect(self.listen.addr()).ok()
        })
    }
}
