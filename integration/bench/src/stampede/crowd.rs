//! Cache-aside clients on one event loop: GET, and after a nil, recompute and SET.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::{ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use harness::{PATIENCE, Request};
use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};

use super::RECOMPUTATION;
use crate::data::keys::OK;
use crate::load::bulk;

const NIL: &[u8] = b"$-1\r\n";
const VALUE: [u8; 100] = [b'v'; 100];

/// What every client of a crowd does.
pub struct Plan {
    pub key: String,
    pub ttl: Duration,
    pub start: Instant,
    /// The time between one client's reads, over which clients are spread evenly, and how long
    /// they keep that up. Without it, all read once, at the start.
    pub repeat: Option<(Duration, Duration)>,
}

#[derive(Default)]
pub struct Record {
    /// From each nil to the sending of its fill.
    pub recomputations: Vec<Range<Instant>>,
    /// From the sending of each GET that found a value to its answer.
    pub reads: Vec<Range<Instant>>,
}

#[derive(Clone, Copy)]
enum State {
    Resting,
    Reading(Instant),
    Recomputing(Instant),
    Filling,
}

struct Client {
    stream: TcpStream,
    state: State,
    next_read: Instant,
    received: Vec<u8>,
}

pub struct Crowd {
    poll: Poll,
    clients: Vec<Client>,
}

impl Crowd {
    /// Clients take `addresses` in turn. Each has had an answer before this returns.
    pub fn connect(addresses: &[SocketAddr], size: usize) -> Result<Self> {
        let poll = Poll::new()?;
        let mut clients = Vec::new();
        for (index, &address) in addresses.iter().cycle().take(size).enumerate() {
            let mut client = harness::Client::connect(address);
            ensure!(
                client.call("GET greeting").is_nil(),
                "a client was turned away"
            );
            let socket = client.socket().try_clone()?;
            socket.set_nonblocking(true)?;
            let mut stream = TcpStream::from_std(socket.into());
            poll.registry()
                .register(&mut stream, Token(index), Interest::READABLE)?;
            clients.push(Client {
                stream,
                state: State::Resting,
                next_read: Instant::now(),
                received: Vec::new(),
            });
        }
        Ok(Self { poll, clients })
    }

    pub fn run(&mut self, plan: &Plan) -> Result<Record> {
        let get = ["GET", &plan.key].encode();
        let ttl = plan.ttl.as_millis().to_string();
        let set = [b"SET", plan.key.as_bytes(), &VALUE, b"PX", ttl.as_bytes()].encode();
        let value = bulk(&VALUE);
        let (interval, duration) = plan.repeat.unwrap_or_default();

        let mut active = self.clients.len();
        let mut timers = BinaryHeap::new();
        for (index, client) in self.clients.iter_mut().enumerate() {
            client.next_read = plan.start + interval.mul_f64(index as f64 / active as f64);
            timers.push(Reverse((client.next_read, index)));
        }
        let mut record = Record::default();
        let mut events = Events::with_capacity(active);
        while active > 0 {
            while let Some(&Reverse((due, index))) = timers.peek()
                && due <= Instant::now()
            {
                timers.pop();
                self.clients[index].act(&get, &set, &mut record)?;
            }
            let due = timers.peek().map(|&Reverse((due, _))| due);
            let wait = due.map_or(PATIENCE, |due| {
                due.saturating_duration_since(Instant::now())
            });
            self.poll.poll(&mut events, Some(wait))?;
            ensure!(
                due.is_some() || !events.is_empty(),
                "no reply in {PATIENCE:?}"
            );

            for Token(index) in events.iter().map(|event| event.token()) {
                let client = &mut self.clients[index];
                let Some(now) = client.receive(&value, &mut record)? else {
                    continue;
                };
                if let State::Recomputing(_) = client.state {
                    timers.push(Reverse((now + RECOMPUTATION, index)));
                } else if now < plan.start + duration {
                    // Keeping to its own beat stops a fill from bunching the clients up.
                    while client.next_read <= now {
                        client.next_read += interval;
                    }
                    timers.push(Reverse((client.next_read, index)));
                } else {
                    active -= 1;
                }
            }
        }
        Ok(record)
    }
}

impl Client {
    /// Ends a rest or a recomputation.
    fn act(&mut self, get: &[u8], set: &[u8], record: &mut Record) -> Result<()> {
        let now = Instant::now();
        let request;
        (request, self.state) = match self.state {
            State::Recomputing(began) => {
                record.recomputations.push(began..now);
                (set, State::Filling)
            }
            _ => (get, State::Reading(now)),
        };
        Ok(self.stream.write_all(request)?)
    }

    /// Reads what has arrived. If that completes a reply, moves on and gives the time.
    fn receive(&mut self, value: &[u8], record: &mut Record) -> Result<Option<Instant>> {
        let mut buffer = [0; 256];
        let length = match self.stream.read(&mut buffer) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
            outcome => outcome?,
        };
        ensure!(length > 0, "the server closed a connection");
        let now = Instant::now();
        self.received.extend_from_slice(&buffer[..length]);
        self.state = match (self.state, self.received.as_slice()) {
            (State::Reading(_), NIL) => State::Recomputing(now),
            (State::Reading(asked), reply) if reply == value => {
                record.reads.push(asked..now);
                State::Resting
            }
            (State::Filling, OK) => State::Resting,
            (_, part) if [NIL, OK, value].iter().any(|whole| whole.starts_with(part)) => {
                return Ok(None);
            }
            (_, reply) => bail!("unexpected reply: {}", reply.escape_ascii()),
        };
        self.received.clear();
        Ok(Some(now))
    }
}
