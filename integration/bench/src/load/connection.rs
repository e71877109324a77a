//! One socket of the generator, with at most one batch of requests in flight.

use std::io::{self, ErrorKind, Read};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use rustls::ClientConfig;
use socket2::{SockAddr, Socket, Type};

use super::PATIENCE;
use super::check::Owed;
use super::script::{Expect, Script};
use super::tls::Session;

pub struct Connection<'a> {
    socket: Socket,
    tls: Option<Session>,
    token: Token,
    unsent: &'a [u8],
    awaits_room: bool,
    pub owed: Owed,
    /// When the batch in flight was due.
    pub started: Instant,
}

impl<'a> Connection<'a> {
    pub fn open(
        address: &SockAddr,
        tls: Option<&Arc<ClientConfig>>,
        greeting: Option<&str>,
        registry: &Registry,
        token: Token,
    ) -> Result<Self> {
        let socket = Socket::new(address.domain(), Type::STREAM, None)?;
        if !address.is_unix() {
            socket.set_tcp_nodelay(true)?;
            // Leaves no TIME_WAIT behind, which would slow later runs and use up ports.
            socket.set_linger(Some(Duration::ZERO))?;
        }
        socket.connect(address).context("cannot connect")?;
        let tls = tls
            .map(|config| Session::open(config, &socket))
            .transpose()?;
        if let Some(greeting) = greeting {
            ensure!(tls.is_none(), "a greeting cannot be sent by TLS");
            greet(&socket, greeting)?;
        }
        socket.set_nonblocking(true)?;
        registry.register(
            &mut SourceFd(&socket.as_raw_fd()),
            token,
            Interest::READABLE,
        )?;
        Ok(Self {
            socket,
            tls,
            token,
            unsent: &[],
            awaits_room: false,
            owed: Owed::default(),
            started: Instant::now(),
        })
    }

    pub fn send(
        &mut self,
        script: &'a Script,
        steps: Range<usize>,
        registry: &Registry,
    ) -> io::Result<()> {
        self.unsent = script.requests(steps.clone());
        self.owed = Owed::new(steps);
        self.flush(registry)
    }

    pub fn flush(&mut self, registry: &Registry) -> io::Result<()> {
        let is_blocked = match self.write() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => true,
            outcome => outcome.map(|()| false)?,
        };
        // Asking for writability all the time would double the events on a Unix socket.
        if self.awaits_room != is_blocked {
            self.awaits_room = !self.awaits_room;
            let interest = match self.awaits_room {
                true => Interest::READABLE | Interest::WRITABLE,
                false => Interest::READABLE,
            };
            let descriptor = self.socket.as_raw_fd();
            registry.reregister(&mut SourceFd(&descriptor), self.token, interest)?;
        }
        Ok(())
    }

    fn write(&mut self) -> io::Result<()> {
        if let Some(tls) = &mut self.tls {
            return tls.send(std::mem::take(&mut self.unsent), &self.socket);
        }
        while !self.unsent.is_empty() {
            self.unsent = &self.unsent[self.socket.send(self.unsent)?..];
        }
        Ok(())
    }

    /// Gives what has arrived, which may be nothing.
    pub fn receive<'b>(&mut self, buffer: &'b mut [u8]) -> Result<&'b [u8]> {
        let mut length = match self.socket.read(buffer) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(&[]),
            outcome => outcome?,
        };
        ensure!(length > 0, "the server closed a connection");
        if let Some(tls) = &mut self.tls {
            ensure!(length < buffer.len() / 2, "too large a batch for TLS");
            length = tls.decrypt(buffer, length)?;
        }
        Ok(&buffer[..length])
    }
}

fn greet(mut socket: &Socket, greeting: &str) -> Result<()> {
    let mut script = Script::default();
    let words: Vec<_> = greeting.split(' ').map(str::as_bytes).collect();
    script.push(&words, Expect::Success);
    socket.set_read_timeout(Some(PATIENCE))?;
    io::Write::write_all(&mut socket, script.requests(0..1))?;

    let mut owed = Owed::new(0..1);
    let mut buffer = [0; 1024];
    while !owed.is_settled() {
        let length = socket.read(&mut buffer)?;
        ensure!(length > 0, "the server hung up on {greeting}");
        owed.take(&script, &mut &buffer[..length])?;
    }
    Ok(())
}
