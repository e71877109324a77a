//! One socket to Redis, read as frames.

use std::{
    future::poll_fn,
    task::{Context, Poll, ready},
};

use bytes::{Bytes, BytesMut};

use super::{Dialer, LinkError, endpoint::hello};
use crate::{
    config::Credentials,
    resp::{Frame, FrameScanner, Output, Protocol, write},
    socket::Socket,
};

const MIN_READ: usize = 4 * 1024;
const MAX_READ: usize = 256 * 1024;

pub struct Wire {
    socket: Socket,
    input: BytesMut,
    scanner: FrameScanner,
    /// Grows while reads fill it, so that thousands of quiet links stay small.
    read_size: usize,
    pub output: Output,
}

impl Wire {
    /// A connection with the rights of a client that has shown nothing.
    pub async fn connect(dialer: &Dialer) -> Result<Self, LinkError> {
        let mut wire = Self::connect_as_sidecar(dialer).await?;
        if dialer.shows_certificate() {
            wire.become_stranger().await?;
        }
        Ok(wire)
    }

    /// For a caller that logs in with `credentials` before anything else, and stops if that fails.
    pub async fn connect_for(
        dialer: &Dialer,
        credentials: Option<&Credentials>,
    ) -> Result<Self, LinkError> {
        match credentials {
            Some(_) => Self::connect_as_sidecar(dialer).await,
            None => Self::connect(dialer).await,
        }
    }

    /// Redis may log it in by the sidecar's certificate. That user is no client's.
    pub(super) async fn connect_as_sidecar(dialer: &Dialer) -> Result<Self, LinkError> {
        let socket = Socket::boxed(dialer.dial().await?);
        let (input, scanner, output) = Default::default();
        Ok(Self { socket, input, scanner, read_size: MIN_READ, output })
    }

    /// Sheds the user of the sidecar's certificate, or fails as Redis fails a stranger.
    async fn become_stranger(&mut self) -> Result<(), LinkError> {
        if self.reset().await? {
            return Ok(());
        }
        self.queue(&hello(Protocol::Resp2, None));
        match self.success().await {
            Err(error) if error.is_denial() => return Ok(()),
            greeting => greeting?,
        };
        // It is in, as the certificate's user or because `default` takes any password. ACL WHOAMI
        // could not tell which, since a certificate may stand for `default` too.
        let anyone = Credentials { user: Credentials::DEFAULT_USER.into(), password: Bytes::new() };
        self.queue(&hello(Protocol::Resp2, Some(&anyone)));
        match self.success().await {
            Err(error) if error.is_denial() => {
                Err(LinkError::Refused(write::error("NOAUTH Authentication required.")))
            }
            greeting => greeting.map(drop),
        }
    }

    /// Tells whether the server has RESET.
    pub(super) async fn reset(&mut self) -> Result<bool, LinkError> {
        self.queue(&[b"RESET"]);
        match self.success().await {
            Err(LinkError::Refused(reply)) if shows_no_reset(&reply) => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }

    /// A new RESP2 connection that Redis has let in.
    pub async fn log_in(
        dialer: &Dialer,
        credentials: Option<&Credentials>,
    ) -> Result<Self, LinkError> {
        let mut wire = Self::connect_for(dialer, credentials).await?;
        wire.queue(&hello(Protocol::Resp2, credentials));
        wire.success().await?;
        Ok(wire)
    }

    pub fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), LinkError>> {
        self.socket.poll_write(cx, &mut self.output).map_err(LinkError::from)
    }

    /// Tells Redis that no more is coming, once all has been written.
    pub fn poll_shutdown(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), LinkError>> {
        ready!(self.poll_flush(cx))?;
        self.socket.poll_shutdown(cx).map_err(LinkError::from)
    }

    /// Reads some more bytes.
    pub fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), LinkError>> {
        let owed = self.scanner.known_len().saturating_sub(self.input.len());
        if self.input.capacity() - self.input.len() < owed.max(self.read_size / 2) {
            self.input.reserve(owed + self.read_size);
        }
        let read = ready!(self.socket.poll_read(cx, &mut self.input))?;
        if read >= self.read_size / 2 {
            self.read_size = (self.read_size * 2).min(MAX_READ);
        }
        Poll::Ready(if read == 0 { Err(LinkError::Closed) } else { Ok(()) })
    }

    /// The next whole frame among the bytes read so far.
    #[inline]
    pub fn next_frame(&mut self) -> Result<Option<Bytes>, LinkError> {
        let Some(len) = self.scanner.scan(&self.input)? else { return Ok(None) };
        let frame = self.input.split_to(len).freeze();
        if len > MAX_READ {
            // What is left would keep the large buffer alive.
            self.input = BytesMut::from(&self.input[..]);
        }
        Ok(Some(frame))
    }

    /// The bytes read so far, whatever they are.
    pub fn take_bytes(&mut self) -> Bytes {
        self.scanner = FrameScanner::default();
        self.input.split().freeze()
    }

    pub fn queue(&mut self, command: &[&[u8]]) {
        write::command(self.output.tail(), command);
    }

    pub fn queue_select(&mut self, db: u32) {
        self.queue(&[b"SELECT", itoa::Buffer::new().format(db).as_bytes()]);
    }

    /// Sends what is queued, and waits for one reply.
    pub async fn reply(&mut self) -> Result<Bytes, LinkError> {
        poll_fn(|cx| self.poll_flush(cx)).await?;
        loop {
            match self.next_frame()? {
                Some(frame) if Frame(&frame).is_push() => {}
                Some(frame) => return Ok(frame),
                None => poll_fn(|cx| self.poll_fill(cx)).await?,
            }
        }
    }

    /// Like [`Self::reply`], for a command that must succeed.
    pub async fn success(&mut self) -> Result<Bytes, LinkError> {
        let reply = self.reply().await?;
        if Frame(&reply).is_error() {
            Err(LinkError::Refused(without_arguments(reply)))
        } else {
            Ok(reply)
        }
    }
}

/// A server that does not know HELLO quotes its arguments, password and all.
fn without_arguments(error: Bytes) -> Bytes {
    match Frame(&error).lossy_text().split_once(", with args beginning with") {
        Some((cause, _)) => write::error(cause),
        None => error.clone(),
    }
}

/// RESET needs no login, but Valkey tells a stranger nothing of which commands it has.
pub(super) fn shows_no_reset(reply: &[u8]) -> bool {
    ["ERR unknown command", "NOAUTH"].iter().any(|start| Frame(reply).is_error_starting(start))
}
