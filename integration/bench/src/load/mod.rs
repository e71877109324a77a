//! The load generator: one thread that sends prepared requests and checks every reply.

mod check;
mod connection;
mod flow;
mod script;
mod tls;

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hdrhistogram::Histogram;
use mio::{Events, Poll};
use rustls::ClientConfig;
use socket2::SockAddr;

use flow::Flow;
pub use script::{Expect, Script, array, bulk};

/// How long a server may stay silent before the run fails.
const PATIENCE: Duration = Duration::from_secs(60);
/// The shortest wait that `epoll` can time.
const POLL_TICK: Duration = Duration::from_millis(1);

/// One kind of traffic: a set of connections that work through one script together.
#[derive(Clone)]
pub struct Stream {
    pub name: &'static str,
    pub script: Arc<Script>,
    /// The next step to send. It carries on from run to run, and returns to 0 at the script's end.
    pub cursor: usize,
    /// Whether to fail instead of sending any step twice.
    pub once_only: bool,
    pub connections: usize,
    /// Requests in each batch. A connection sends a batch when its last one is fully answered.
    pub depth: usize,
    pub pace: Pace,
    /// Commands to open a connection with, untimed; connections take them in turn.
    pub greetings: Vec<String>,
    /// Whether each batch opens a new connection, timed.
    pub reconnects: bool,
    /// Whether it goes straight to Redis, past any proxy.
    pub direct: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Pace {
    FlatOut,
    /// Batches a second. Latency counts from when a batch was due, even if it was sent late.
    Fixed(u32),
    /// Gets one reply for each request of the stream listed before it, as a blocked pop or a
    /// subscriber does. Latency counts from that request.
    Receiver,
}

impl Stream {
    pub fn new(script: Script) -> Self {
        Self {
            name: "",
            script: Arc::new(script),
            cursor: 0,
            once_only: false,
            connections: 50,
            depth: 1,
            pace: Pace::FlatOut,
            greetings: Vec::new(),
            reconnects: false,
            direct: false,
        }
    }

    /// A script that is to be played quickly, not measured.
    pub fn sweep(script: Script) -> Self {
        Self::new(script).over(4).at_depth(100)
    }

    pub fn at_depth(self, depth: usize) -> Self {
        Self { depth, ..self }
    }

    pub fn over(self, connections: usize) -> Self {
        Self {
            connections,
            ..self
        }
    }
}

/// Where a run's requests go.
#[derive(Clone, Default)]
pub struct Route {
    /// Connections take these in turn.
    pub addresses: Vec<SockAddr>,
    /// Where direct streams go.
    pub redis: Vec<SockAddr>,
    pub tls: Option<Arc<ClientConfig>>,
    /// How long each batch is held before it is sent: a network that costs nobody any CPU.
    pub delay: Duration,
}

impl Route {
    pub fn to(address: SockAddr) -> Self {
        Self {
            addresses: vec![address],
            ..Self::default()
        }
    }

    /// Only to this one of its addresses, with no delay.
    pub fn straight_to(&self, address: &SockAddr) -> Self {
        Self {
            tls: self.tls.clone(),
            ..Self::to(address.clone())
        }
    }
}

/// When to stop sending. Requests in flight are then waited for, and count.
#[derive(Clone, Copy)]
pub enum Until {
    Elapsed(Duration),
    /// Each stream has sent this many requests.
    Sent(usize),
}

/// What one stream achieved.
pub struct Tally {
    pub requests: u64,
    /// Nanoseconds from the start of a batch to the end of its last reply.
    latency: Histogram<u64>,
}

impl Default for Tally {
    fn default() -> Self {
        Self {
            requests: 0,
            latency: Histogram::new(3).expect("three significant digits are supported"),
        }
    }
}

impl Tally {
    pub fn record(&mut self, latency: Duration) {
        self.latency += latency.as_nanos() as u64;
    }

    pub fn quantile(&self, quantile: f64) -> Duration {
        Duration::from_nanos(self.latency.value_at_quantile(quantile))
    }
}

/// Connections that are open and ready, so that opening them is not measured.
pub struct Generator<'a> {
    poll: Poll,
    flows: Vec<Flow<'a>>,
}

impl<'a> Generator<'a> {
    pub fn connect(streams: &'a mut [Stream], route: &'a Route) -> Result<Self> {
        let poll = Poll::new()?;
        let flows = (streams.iter_mut().enumerate())
            .map(|(index, stream)| Flow::connect(index, stream, route, poll.registry()))
            .collect::<Result<_>>()?;
        Ok(Self { poll, flows })
    }

    /// Gives the time taken and a tally for each stream. Connections stay open until the drop.
    pub fn run(&mut self, until: Until) -> Result<(Duration, Vec<Tally>)> {
        let mut events = Events::with_capacity(1024);
        let mut buffer = vec![0; 256 << 10];
        let start = Instant::now();
        let mut last_heard = start;
        for flow in &mut self.flows {
            flow.begin(start, until);
        }

        loop {
            let now = Instant::now();
            for index in 0..self.flows.len() {
                self.send(index, now)?;
            }
            if self.flows.iter().all(|flow| flow.is_done(now)) {
                let tallies = self.flows.iter_mut().map(Flow::take_tally).collect();
                return Ok((now - start, tallies));
            }
            ensure!(now - last_heard < PATIENCE, "no reply in {PATIENCE:?}");

            let next_due = self.flows.iter().filter_map(Flow::next_due).min();
            let wait = next_due.map_or(PATIENCE, |due| due.saturating_duration_since(now));
            // Stops a tick short and spins for the rest, since `epoll` rounds a wait up.
            let wait = wait.saturating_sub(POLL_TICK);
            self.poll.poll(&mut events, Some(wait))?;
            if events.is_empty() {
                thread::yield_now();
            }
            for event in &events {
                let (index, connection) = Flow::locate(event.token());
                let (before, rest) = self.flows.split_at_mut(index);
                let registry = self.poll.registry();
                last_heard =
                    rest[0].serve(connection, event, before.last_mut(), &mut buffer, registry)?;
                self.send(index, last_heard)?;
            }
        }
    }

    fn send(&mut self, index: usize, now: Instant) -> Result<()> {
        let has_receiver = (self.flows.get(index + 1)).is_some_and(Flow::is_receiver);
        self.flows[index].send(now, has_receiver, self.poll.registry())
    }
}

/// Sends each request of a stream's script once, for its effect.
pub fn play(stream: &Stream, route: &Route) -> Result<()> {
    let until = Until::Sent(stream.script.len());
    Generator::connect(&mut [stream.clone()], route)?.run(until)?;
    Ok(())
}

/// A sidecar forwards a key's first read, loads it on the second and has it from the third.
/// It remembers only so many first reads, so a long script is taken a part at a time.
pub fn read_into_l1(reads: &Stream, route: &Route) -> Result<()> {
    const PART: usize = 10_000;
    for cursor in (0..reads.script.len()).step_by(PART) {
        let until = Until::Sent(PART.min(reads.script.len() - cursor));
        for _ in 0..3 {
            let part = Stream {
                cursor,
                ..reads.clone()
            };
            Generator::connect(&mut [part], route)?.run(until)?;
        }
    }
    Ok(())
}
