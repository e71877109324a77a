//! One relayed connection.

use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use super::Direction;
use super::pipe::{Faults, Pipe};

/// The methods that set faults mean what those of [`Relay`](super::Relay) do.
#[derive(Clone, Debug)]
pub struct Link {
    /// Indexed by [`Direction`].
    pipes: [Arc<Pipe>; 2],
    addr: SocketAddr,
}

impl Link {
    pub(super) fn start(sidecar: TcpStream, redis: TcpStream, faults: [Faults; 2]) -> Self {
        let addr = redis.local_addr().expect("the link's address");
        let (sidecar, redis) = (Arc::new(sidecar), Arc::new(redis));
        let pipes = [
            Pipe::start(&sidecar, &redis, faults[Direction::ToRedis as usize]),
            Pipe::start(&redis, &sidecar, faults[Direction::FromRedis as usize]),
        ];
        Self { pipes, addr }
    }

    /// The `addr` that CLIENT LIST shows for this link.
    pub fn addr(&self) -> SocketAddr {
        self.addr
    }

    /// False once the link is cut or either end has closed it, even if the close is held.
    pub fn is_open(&self) -> bool {
        self.pipes.iter().all(|pipe| pipe.is_open())
    }

    /// Whether `text`, in any letter case, has reached the relay in the link's first MiB.
    pub fn has_seen(&self, direction: Direction, text: &str) -> bool {
        contains(&self.transcript(direction), text)
    }

    /// The first MiB that reached the relay.
    pub fn transcript(&self, direction: Direction) -> Vec<u8> {
        self.pipe(direction).transcript()
    }

    /// Whether `text`, in any letter case, is among the bytes not delivered yet.
    pub fn is_holding(&self, direction: Direction, text: &str) -> bool {
        contains(&self.pipe(direction).undelivered(), text)
    }

    pub fn delay(&self, direction: Direction, delay: Duration) {
        self.pipe(direction).change(|faults| faults.delay = delay);
    }

    pub fn hold(&self, direction: Direction) {
        self.pipe(direction).change(|faults| faults.held = true);
    }

    pub fn release(&self, direction: Direction) {
        self.pipe(direction).change(|faults| faults.held = false);
    }

    pub fn silence(&self) {
        Direction::BOTH.into_iter().for_each(|d| self.hold(d));
    }

    pub fn cut(&self) {
        self.pipes.iter().for_each(|pipe| pipe.discard());
        self.pipes.iter().for_each(|pipe| pipe.close_sockets());
    }

    pub(super) fn is_finished(&self) -> bool {
        self.pipes.iter().all(|pipe| pipe.is_finished())
    }

    pub(super) fn pipe(&self, direction: Direction) -> &Pipe {
        &self.pipes[direction as usize]
    }
}

fn contains(bytes: &[u8], text: &str) -> bool {
    bytes
        .windows(text.len())
        .any(|window| window.eq_ignore_ascii_case(text.as_bytes()))
}
