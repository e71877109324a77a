//! twemproxy in front of one Redis, with its default settings.

use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::process::Command;
use std::{env, io};

use anyhow::{Context, Result};
use harness::{Port, Process, eventually};
use tempfile::NamedTempFile;

pub struct Twemproxy {
    pub process: Process,
    pub port: Port,
    _stats_port: Port,
}

impl Twemproxy {
    pub fn start(redis: SocketAddr) -> io::Result<Self> {
        let (port, stats_port) = (Port::reserve(), Port::reserve());
        let mut config = NamedTempFile::new()?;
        let listen = port.addr();
        writeln!(
            config,
            "bench:\n  listen: {listen}\n  redis: true\n  servers:\n    - {redis}:1"
        )?;
        let mut command = nutcracker();
        command.arg("--conf-file").arg(config.path());
        command.args(["--stats-addr", "127.0.0.1", "--stats-port"]);
        command.arg(stats_port.number().to_string());

        let mut process = Process::spawn("twemproxy", &mut command);
        eventually("twemproxy listens", || {
            assert!(process.is_running(), "twemproxy stopped: {}", process.log());
            TcpStream::connect(listen).is_ok()
        });
        Ok(Self {
            process,
            port,
            _stats_port: stats_port,
        })
    }
}

pub fn version() -> Result<String> {
    let output = (nutcracker().arg("--version").output())
        .context("cannot run twemproxy: install `nutcracker`, or leave it out with --peers")?;
    let text = String::from_utf8([output.stdout, output.stderr].concat())?;
    let version = (text.split_whitespace()).find_map(|word| word.strip_prefix("nutcracker-"));
    Ok(version.context("nutcracker gave no version")?.to_owned())
}

/// Debian installs it in a directory that only root's PATH has.
fn nutcracker() -> Command {
    let mut command = Command::new("nutcracker");
    command.env("PATH", env::var("PATH").unwrap_or_default() + ":/usr/sbin");
    command
}
