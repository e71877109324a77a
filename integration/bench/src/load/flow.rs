//! A stream during a run: which connection sends what and when, and how long replies took.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use mio::event::Event;
use mio::{Registry, Token};
use socket2::SockAddr;

use super::check::{Owed, excerpt};
use super::connection::Connection;
use super::{Pace, Route, Script, Stream, Tally, Until};

/// A token holds a connection's index in this many low bits, and its stream's above them.
const CONNECTION_BITS: u32 = 24;

pub struct Flow<'a> {
    index: usize,
    script: &'a Script,
    cursor: &'a mut usize,
    once_only: bool,
    depth: usize,
    pace: Pace,
    greetings: &'a [String],
    reconnects: bool,
    route: &'a Route,
    addresses: &'a [SockAddr],

    connections: Vec<Connection<'a>>,
    idle: Vec<usize>,
    /// Batches waiting out the route's delay, earliest first.
    held: VecDeque<(Instant, usize, Range<usize>)>,
    /// When each request that the receiving stream has yet to get was started.
    undelivered: VecDeque<Instant>,
    next_batch: Instant,
    deadline: Option<Instant>,
    allowance: usize,
    tally: Tally,
}

impl<'a> Flow<'a> {
    pub fn connect(
        index: usize,
        stream: &'a mut Stream,
        route: &'a Route,
        registry: &Registry,
    ) -> Result<Self> {
        let mut flow = Self {
            index,
            script: &stream.script,
            cursor: &mut stream.cursor,
            once_only: stream.once_only,
            depth: stream.depth,
            pace: stream.pace,
            greetings: &stream.greetings,
            reconnects: stream.reconnects,
            route,
            addresses: match stream.direct {
                true => &route.redis,
                false => &route.addresses,
            },
            connections: Vec::new(),
            idle: (0..stream.connections).collect(),
            held: VecDeque::new(),
            undelivered: VecDeque::new(),
            next_batch: Instant::now(),
            deadline: None,
            allowance: 0,
            tally: Tally::default(),
        };
        flow.connections = (0..stream.connections)
            .map(|connection| flow.open(connection, registry))
            .collect::<Result<_>>()?;
        Ok(flow)
    }

    fn open(&self, connection: usize, registry: &Registry) -> Result<Connection<'a>> {
        let address = &self.addresses[connection % self.addresses.len()];
        let greeting = self.greetings.get(connection % self.greetings.len().max(1));
        let token = Token(self.index << CONNECTION_BITS | connection);
        let tls = self.route.tls.as_ref();
        Connection::open(address, tls, greeting.map(String::as_str), registry, token)
    }

    /// The stream and the connection that a token stands for.
    pub fn locate(Token(token): Token) -> (usize, usize) {
        (token >> CONNECTION_BITS, token % (1 << CONNECTION_BITS))
    }

    pub fn begin(&mut self, start: Instant, until: Until) {
        self.next_batch = start;
        (self.deadline, self.allowance) = match until {
            _ if self.is_receiver() => (None, usize::MAX),
            Until::Elapsed(duration) => (Some(start + duration), usize::MAX),
            Until::Sent(requests) => (None, requests),
        };
    }

    pub fn is_receiver(&self) -> bool {
        self.pace == Pace::Receiver
    }

    fn has_more(&self, now: Instant) -> bool {
        self.allowance > 0 && self.deadline.is_none_or(|deadline| now < deadline)
    }

    /// A receiver always waits for more, so its sender answers for it.
    pub fn is_done(&self, now: Instant) -> bool {
        let quiet = self.idle.len() == self.connections.len() && self.undelivered.is_empty();
        self.is_receiver() || quiet && !self.has_more(now)
    }

    pub fn next_due(&self) -> Option<Instant> {
        let paced = matches!(self.pace, Pace::Fixed(_)) && !self.idle.is_empty();
        let release = self.held.front().map(|&(due, ..)| due);
        (paced.then_some(self.next_batch).into_iter())
            .chain(release)
            .min()
    }

    /// Starts every batch that is due, and sends those whose delay is over.
    pub fn send(&mut self, now: Instant, has_receiver: bool, registry: &Registry) -> Result<()> {
        // The bound on undelivered requests keeps a sender from outrunning its receiver.
        while self.has_more(now)
            && self.next_batch <= now
            && self.undelivered.len() < self.connections.len()
            && let Some(connection) = self.idle.pop()
        {
            let mut started = now;
            if let Pace::Fixed(rate) = self.pace {
                started = self.next_batch;
                self.next_batch += Duration::from_secs(1) / rate;
            }
            if has_receiver {
                self.undelivered.push_back(started);
            }
            if self.reconnects {
                self.connections[connection] = self.open(connection, registry)?;
            }
            self.connections[connection].started = started;
            let steps = self.next_steps()?;
            self.held
                .push_back((now + self.route.delay, connection, steps));
        }
        while let Some((_, connection, steps)) = self.held.pop_front_if(|(due, ..)| *due <= now) {
            self.connections[connection].send(self.script, steps, registry)?;
        }
        Ok(())
    }

    fn next_steps(&mut self) -> Result<Range<usize>> {
        if *self.cursor == self.script.len() {
            ensure!(!self.once_only, "ran out of distinct requests");
            *self.cursor = 0;
        }
        let start = *self.cursor;
        let count = (self.depth.min(self.allowance)).min(self.script.len() - start);
        *self.cursor += count;
        self.allowance -= count;
        if !self.is_receiver() {
            self.tally.requests += count as u64;
        }
        Ok(start..start + count)
    }

    /// Handles a connection's readiness, and gives the time afterwards.
    pub fn serve(
        &mut self,
        connection: usize,
        event: &Event,
        mut sender: Option<&mut Self>,
        buffer: &mut [u8],
        registry: &Registry,
    ) -> Result<Instant> {
        if event.is_writable() {
            self.connections[connection].flush(registry)?;
        }
        let capacity = buffer.len();
        loop {
            let input = self.connections[connection].receive(buffer)?;
            let now = self.take(connection, input, sender.as_deref_mut())?;
            // A short read has emptied the socket, which saves the read that would say so.
            if input.len() < capacity && (input.is_empty() || !event.is_read_closed()) {
                return Ok(now);
            }
        }
    }

    fn take(
        &mut self,
        index: usize,
        mut input: &[u8],
        mut sender: Option<&mut Self>,
    ) -> Result<Instant> {
        let now = Instant::now();
        let is_receiver = self.is_receiver();
        let connection = &mut self.connections[index];
        while !input.is_empty() {
            let unasked = || format!("a reply to no request: {}", excerpt(input));
            ensure!(!connection.owed.is_settled(), unasked());
            connection.owed.take(self.script, &mut input)?;
            if !connection.owed.is_settled() {
                break;
            }
            if is_receiver && let Some(sender) = &mut sender {
                let started = sender.undelivered.pop_front();
                connection.started = started.context("a delivery too many")?;
                self.tally.requests += 1;
            }
            self.tally.record(now - connection.started);
            if self.script.requests(0..1).is_empty() {
                // A subscriber is owed the next message without asking.
                connection.owed = Owed::new(0..1);
            } else {
                self.idle.push(index);
            }
        }
        Ok(now)
    }

    pub fn take_tally(&mut self) -> Tally {
        std::mem::take(&mut self.tally)
    }
}
