//! A connected socket of any kind, for clients and for links alike.

use std::{
    io,
    pin::{Pin, pin},
    task::{Context, Poll, ready},
};

use bytes::{BufMut, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};

use crate::resp::Output;

/// The most that one call moves, so that a large value does not hold up other clients.
const MAX_BURST: usize = 512 * 1024;

/// Has the task polled again after sockets have been checked, which a plain wake-up would not wait for.
pub fn yield_to_others(cx: &mut Context<'_>) {
    let _ = pin!(tokio::task::yield_now()).poll(cx);
}

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub struct Socket(Box<dyn Stream>);

impl Socket {
    pub fn new(stream: impl Stream + 'static) -> Self {
        Self(Box::new(stream))
    }

    pub fn boxed(stream: Box<dyn Stream>) -> Self {
        Self(stream)
    }

    pub fn into_stream(self) -> Box<dyn Stream> {
        self.0
    }

    pub fn tcp(stream: tokio::net::TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        Ok(Self::new(stream))
    }

    /// Reads into the spare room of `buffer`. Zero means that the peer has finished sending.
    #[inline]
    pub fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        buffer: &mut BytesMut,
    ) -> Poll<io::Result<usize>> {
        pin!(self.0.read_buf(&mut buffer.limit(MAX_BURST))).poll(cx)
    }

    #[inline]
    pub fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        output: &mut Output,
    ) -> Poll<io::Result<()>> {
        let stop_at = output.len().saturating_sub(MAX_BURST);
        while !output.is_empty() {
            if output.len() <= stop_at {
                yield_to_others(cx);
                return Poll::Pending;
            }
            let bytes = &output.front()[..output.front().len().min(MAX_BURST)];
            match ready!(Pin::new(&mut *self.0).poll_write(cx, bytes))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => output.advance(written),
            }
        }
        Pin::new(&mut *self.0).poll_flush(cx)
    }

    pub fn poll_shutdown(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.0).poll_shutdown(cx)
    }
}
