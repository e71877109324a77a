//! A TCP hop that misbehaves on request.
//!
//! A fault set on the [`Relay`] applies to all its links, present and future.
//! One set on a [`Link`] applies to that link alone.

mod link;
mod pipe;

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::Duration;

pub use link::Link;
use pipe::Faults;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// Commands.
    ToRedis,
    /// Replies and pushes.
    FromRedis,
}

impl Direction {
    pub const BOTH: [Self; 2] = [Self::ToRedis, Self::FromRedis];
}

#[derive(Debug)]
pub struct Relay {
    addr: SocketAddr,
    state: Arc<Mutex<State>>,
    acceptor: Option<JoinHandle<()>>,
}

#[derive(Debug)]
struct State {
    target: SocketAddr,
    /// Indexed by [`Direction`].
    faults: [Faults; 2],
    links: Vec<Link>,
    connections: usize,
    refusing: bool,
    stopping: bool,
}

impl Relay {
    pub fn start(target: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a port for the relay");
        let addr = listener.local_addr().expect("the relay's address");
        let state = Arc::new(Mutex::new(State {
            target,
            faults: Default::default(),
            links: Vec::new(),
            connections: 0,
            refusing: false,
            stopping: false,
        }));
        let shared = Arc::clone(&state);
        let acceptor = Some(thread::spawn(move || accept(&listener, &shared)));
        Self {
            addr,
            state,
            acceptor,
        }
    }

    pub fn addr(&self) -> SocketAddr {
        self.addr
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.addr)
    }

    /// The open links, oldest first.
    pub fn links(&self) -> Vec<Link> {
        let mut links = self.state().links.clone();
        links.retain(Link::is_open);
        links
    }

    /// The newest open link on which the sidecar has sent `text`, such as `TRACKING` or a key.
    #[track_caller]
    pub fn link_that_sent(&self, text: &str) -> Link {
        crate::eventually_some(&format!("a link has sent {text}"), || {
            let mut links = self.links().into_iter();
            links.rfind(|link| link.has_seen(Direction::ToRedis, text))
        })
    }

    /// How many connections have arrived, closed and refused ones included.
    pub fn connections(&self) -> usize {
        self.state().connections
    }

    /// Delivers bytes this long after they arrive, in order.
    pub fn delay(&self, direction: Direction, delay: Duration) {
        self.change(direction, |faults| faults.delay = delay);
    }

    /// Keeps bytes, and a close, until [`Relay::release`].
    pub fn hold(&self, direction: Direction) {
        self.change(direction, |faults| faults.held = true);
    }

    pub fn release(&self, direction: Direction) {
        self.change(direction, |faults| faults.held = false);
    }

    /// Whether some link has `text` among the bytes that it has not delivered yet.
    pub fn is_holding(&self, direction: Direction, text: &str) -> bool {
        self.links()
            .iter()
            .any(|link| link.is_holding(direction, text))
    }

    /// Holds both directions: sockets stay open and nothing arrives.
    pub fn silence(&self) {
        Direction::BOTH.into_iter().for_each(|d| self.hold(d));
    }

    /// Closes every open link, dropping the bytes in flight. New links are still accepted.
    pub fn cut(&self) {
        self.state().links.drain(..).for_each(|link| link.cut());
    }

    /// Closes each new connection as it arrives, until [`Relay::heal`].
    pub fn refuse(&self) {
        self.state().refusing = true;
    }

    /// Ends every delay, hold and refusal.
    pub fn heal(&self) {
        for direction in Direction::BOTH {
            self.change(direction, |faults| *faults = Faults::default());
        }
        self.state().refusing = false;
    }

    /// Sends new links to another server.
    pub fn retarget(&self, target: SocketAddr) {
        self.state().target = target;
    }

    fn change(&self, direction: Direction, change: impl Fn(&mut Faults)) {
        let mut state = self.state();
        change(&mut state.faults[direction as usize]);
        for link in &state.links {
            link.pipe(direction).change(&change);
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("the relay's state")
    }
}

fn accept(listener: &TcpListener, state: &Mutex<State>) {
    for sidecar in listener.incoming().flatten() {
        let mut state = state.lock().expect("the relay's state");
        if state.stopping {
            return;
        }
        state.connections += 1;
        if state.refusing {
            continue;
        }
        if let Ok(redis) = TcpStream::connect(state.target) {
            let link = Link::start(sidecar, redis, state.faults);
            state.links.retain(|link| !link.is_finished());
            state.links.push(link);
        }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.state().stopping = true;
        self.cut();
        // A connection is the one portable way to wake a thread that is accepting.
        if let (Ok(_), Some(acceptor)) = (TcpStream::connect(self.addr), self.acceptor.take()) {
            let _ = acceptor.join();
        }
    }
}
