//! Log lines wait here for a thread of their own, so a reader that stalls holds up only that thread.
//!
//! tracing-appender will not do: when its queue is full, it prints a complaint as the process ends,
//! and that blocks on the same pipe.

use std::{
    collections::VecDeque,
    io::{self, Write},
    thread,
    time::Duration,
};

use parking_lot::{Condvar, Mutex, MutexGuard};

const MOST_LINES: usize = 1024;
/// A line with none ahead of it is waited for, so that it is out before any crash that follows.
/// A stall therefore costs this once.
const HANDOVER: Duration = Duration::from_millis(10);

static LINES: Mutex<Lines> = Mutex::new(Lines { unwritten: VecDeque::new(), lost: 0 });
static CHANGED: Condvar = Condvar::new();

struct Lines {
    /// The first keeps its place, emptied, while it is being written.
    unwritten: VecDeque<Vec<u8>>,
    lost: u64,
}

/// Takes one whole line in each write.
pub(super) struct Backlog;

impl Backlog {
    pub fn start() -> io::Result<()> {
        thread::Builder::new().name("log".into()).spawn(write_forever).map(drop)
    }
}

impl Write for Backlog {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut lines = LINES.lock();
        let ahead = lines.unwritten.len();
        if ahead < MOST_LINES {
            lines.unwritten.push_back(line.to_vec());
            CHANGED.notify_all();
        } else {
            lines.lost += 1;
        }
        if ahead == 0 {
            await_written(&mut lines, HANDOVER);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Waits until all that has been logged is written, or for `patience`.
pub fn flush_logs(patience: Duration) {
    await_written(&mut LINES.lock(), patience);
}

fn await_written(lines: &mut MutexGuard<'_, Lines>, patience: Duration) {
    CHANGED.wait_while_for(lines, |lines| !lines.unwritten.is_empty(), patience);
}

fn write_forever() {
    let mut lines = LINES.lock();
    loop {
        CHANGED.wait_while(&mut lines, |lines| lines.unwritten.is_empty());
        let line = std::mem::take(&mut lines.unwritten[0]);
        let is_last = lines.unwritten.len() == 1;
        let lost = if is_last { std::mem::take(&mut lines.lost) } else { 0 };
        MutexGuard::unlocked(&mut lines, || {
            // There is nowhere to report that standard error is closed.
            let _ = io::stderr().write_all(&line);
            if lost > 0 {
                tracing::warn!(lost, "log lines were dropped, since nothing read them in time");
            }
        });
        lines.unwritten.pop_front();
        CHANGED.notify_all();
    }
}
