//! The two cores, and what Linux says about processes.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use core_affinity::CoreId;
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process, setrlimit};

pub struct Machine {
    generator_core: CoreId,
    server_core: CoreId,
}

impl Machine {
    /// Takes the first two cores allowed, and moves this thread to the generator's.
    pub fn claim() -> Result<Self> {
        ensure!(cfg!(target_os = "linux"), "the benchmark needs Linux");
        let cores = core_affinity::get_core_ids().unwrap_or_default();
        let [generator_core, server_core, ..] = cores[..] else {
            bail!("the benchmark needs two cores");
        };
        move_to(generator_core);

        let maximum = getrlimit(Resource::Nofile).maximum;
        let current = maximum;
        setrlimit(Resource::Nofile, Rlimit { current, maximum })?;
        Ok(Self {
            generator_core,
            server_core,
        })
    }

    /// Processes and threads that `start` creates have only the server's core, from birth.
    pub fn on_server_core<T>(&self, start: impl FnOnce() -> T) -> T {
        move_to(self.server_core);
        let started = start();
        move_to(self.generator_core);
        started
    }
}

fn move_to(core: CoreId) {
    assert!(core_affinity::set_for_current(core), "cannot use {core:?}");
}

pub fn description() -> Result<String> {
    let model = field("/proc/cpuinfo", "model name").unwrap_or(std::env::consts::ARCH.into());
    let memory = kibibytes("/proc/meminfo", "MemTotal")? >> 30;
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    Ok(format!("{model}, {memory} GiB, Linux {}", kernel.trim()))
}

/// The CPU time, user and system, of a process's living threads.
pub fn process_cpu(pid: u32) -> Result<Duration> {
    let threads = fs::read_dir(format!("/proc/{pid}/task"))?;
    // A thread may end between the listing and the reading.
    Ok((threads.flatten())
        .filter_map(|thread| thread_cpu(&thread.path()).ok())
        .sum())
}

pub const THIS_THREAD: &str = "/proc/thread-self";

/// The CPU time of the thread with this directory under `/proc`.
pub fn thread_cpu(thread: &Path) -> Result<Duration> {
    let stats = fs::read_to_string(thread.join("schedstat"))?;
    let nanoseconds = stats.split(' ').next().unwrap_or_default().parse()?;
    Ok(Duration::from_nanos(nanoseconds))
}

pub fn resident_bytes(pid: u32) -> Result<u64> {
    kibibytes(&format!("/proc/{pid}/status"), "VmRSS")
}

pub fn peak_resident_bytes(pid: u32) -> Result<u64> {
    kibibytes(&format!("/proc/{pid}/status"), "VmHWM")
}

fn kibibytes(path: &str, name: &str) -> Result<u64> {
    Ok(field(path, name)?.trim_end_matches(" kB").parse::<u64>()? << 10)
}

fn field(path: &str, name: &str) -> Result<String> {
    let text = fs::read_to_string(path)?;
    let value = (text.lines().filter_map(|line| line.split_once(':')))
        .find(|(key, _)| key.trim() == name)
        .with_context(|| format!("no {name} in {path}"))?;
    Ok(value.1.trim().to_owned())
}

/// The harness reports failure by panicking, and a release build then aborts without running
/// the destructors that stop servers.
pub fn stop_children_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        let pid = std::process::id();
        let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children"));
        for child in children.unwrap_or_default().split_whitespace() {
            if let Some(child) = child.parse().ok().and_then(Pid::from_raw) {
                // Fails only if the child is gone already.
                let _ = kill_process(child, Signal::KILL);
            }
        }
    }));
}
