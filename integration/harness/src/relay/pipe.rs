//! One direction of a link: a thread that stamps what arrives, and one that delivers it when due.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

const CHUNK_BYTES: usize = 64 << 10;
const TRANSCRIPT_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Faults {
    pub delay: Duration,
    pub held: bool,
}

#[derive(Debug)]
pub(super) struct Pipe {
    from: Arc<TcpStream>,
    to: Arc<TcpStream>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Debug, Default)]
struct State {
    faults: Faults,
    /// Chunks with their arrival times. An empty one is the sender's close.
    queue: VecDeque<(Instant, Vec<u8>)>,
    transcript: Vec<u8>,
    sender_closed: bool,
    /// Nothing more will be delivered.
    finished: bool,
}

impl Pipe {
    pub fn start(from: &Arc<TcpStream>, to: &Arc<TcpStream>, faults: Faults) -> Arc<Self> {
        // Fails only on a socket that is already closed, which the threads will find out.
        let _ = to.set_nodelay(true);
        let pipe = Arc::new(Self {
            from: Arc::clone(from),
            to: Arc::clone(to),
            state: Mutex::new(State {
                faults,
                ..State::default()
            }),
            changed: Condvar::new(),
        });
        for job in [Self::receive, Self::deliver] {
            let pipe = Arc::clone(&pipe);
            thread::spawn(move || job(&pipe));
        }
        pipe
    }

    pub fn change(&self, change: impl FnOnce(&mut Faults)) {
        change(&mut self.state().faults);
        self.changed.notify_one();
    }

    /// Drops what is queued and whatever arrives later.
    pub fn discard(&self) {
        let mut state = self.state();
        state.finished = true;
        state.queue.clear();
        self.changed.notify_one();
    }

    pub fn close_sockets(&self) {
        let _ = self.from.shutdown(Shutdown::Both);
        let _ = self.to.shutdown(Shutdown::Both);
    }

    pub fn is_open(&self) -> bool {
        let state = self.state();
        !state.sender_closed && !state.finished
    }

    pub fn is_finished(&self) -> bool {
        self.state().finished
    }

    pub fn transcript(&self) -> Vec<u8> {
        self.state().transcript.clone()
    }

    pub fn undelivered(&self) -> Vec<u8> {
        let state = self.state();
        state
            .queue
            .iter()
            .flat_map(|(_, chunk)| chunk)
            .copied()
            .collect()
    }

    fn receive(&self) {
        let mut buffer = vec![0; CHUNK_BYTES];
        loop {
            let length = (&*self.from).read(&mut buffer).unwrap_or(0);
            let chunk = &buffer[..length];
            let mut state = self.state();
            if state.finished {
                return;
            }
            if state.transcript.len() < TRANSCRIPT_BYTES {
                state.transcript.extend_from_slice(chunk);
            }
            state.queue.push_back((Instant::now(), chunk.to_vec()));
            state.sender_closed = chunk.is_empty();
            drop(state);
            self.changed.notify_one();
            if chunk.is_empty() {
                return;
            }
        }
    }

    fn deliver(&self) {
        while let Some(chunk) = self.next_due() {
            if chunk.is_empty() || (&*self.to).write_all(&chunk).is_err() {
                let _ = self.to.shutdown(Shutdown::Write);
                self.discard();
            }
        }
    }

    fn next_due(&self) -> Option<Vec<u8>> {
        let mut state = self.state();
        while !state.finished {
            let wait = match state.queue.front() {
                Some((arrived, _)) if !state.faults.held => {
                    state.faults.delay.saturating_sub(arrived.elapsed())
                }
                _ => Duration::MAX,
            };
            if wait.is_zero() {
                return state.queue.pop_front().map(|(_, chunk)| chunk);
            }
            (state, _) = self
                .changed
                .wait_timeout(state, wait)
                .expect("the pipe's state");
        }
        None
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("the pipe's state")
    }
}
