//! A child process whose output is captured and which never outlives its owner.

use std::fs;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;

pub use rustix::process::Signal;
use rustix::process::{
    Pid, Resource, WaitId, WaitIdOptions, getrlimit, kill_process, setrlimit, waitid,
};
use tempfile::NamedTempFile;

use crate::wait::eventually_some;

/// How much of the log a failing test shows.
const LOG_TAIL_LINES: usize = 40;

/// Raises the usual limit of 1,024 open files, for this process and those it starts later.
pub fn allow_many_open_files() {
    const WANTED: u64 = 10_240;
    let mut limit = getrlimit(Resource::Nofile);
    let allowed = limit.maximum.map_or(WANTED, |maximum| maximum.min(WANTED));
    limit.current = limit.current.map(|current| current.max(allowed));
    setrlimit(Resource::Nofile, limit).expect("a higher limit on open files");
}

#[derive(Debug)]
pub struct Process {
    name: String,
    child: Child,
    log: NamedTempFile,
}

impl Process {
    pub fn spawn(name: &str, command: &mut Command) -> Self {
        let log = NamedTempFile::new().expect("a log file");
        let output = || log.as_file().try_clone().expect("a handle on the log");
        let child = command
            .stdin(Stdio::null())
            .stdout(output())
            .stderr(output())
            .spawn()
            .unwrap_or_else(|e| panic!("cannot start {:?}: {e}", command.get_program()));
        let name = name.to_owned();
        Self { name, child, log }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Standard output and standard error so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log.path()).expect("the log")).into_owned()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).expect("the signal is sent");
    }

    /// Freezes the process, leaving its sockets open, and returns once it has stopped.
    pub fn pause(&self) {
        self.signal(Signal::STOP);
        let child = WaitId::Pid(Pid::from_child(&self.child));
        waitid(child, WaitIdOptions::STOPPED).expect("the process stops");
    }

    pub fn resume(&self) {
        self.signal(Signal::CONT);
    }

    pub fn is_running(&mut self) -> bool {
        self.status().is_none()
    }

    /// Waits for the process to end by itself.
    pub fn wait(&mut self) -> ExitStatus {
        eventually_some(&format!("{} exits", self.name), || self.status())
    }

    /// Sends SIGKILL and returns once the process is gone.
    pub fn kill(&mut self) {
        // Both fail only if it is gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("the child's status")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let tail = &lines[lines.len().saturating_sub(LOG_TAIL_LINES)..];
            println!("---- log of {} ----\n{}", self.name, tail.join("\n"));
        }
    }
}
