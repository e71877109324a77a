//! An encrypted stream that ends as a plain one does.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, Waker, ready},
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::cause::explained;
use crate::socket::Stream;

pub struct TlsStream<S: Stream>(tokio_rustls::TlsStream<S>);

impl<S: Stream> TlsStream<S> {
    pub(super) fn new(stream: impl Into<tokio_rustls::TlsStream<S>>) -> Self {
        Self(stream.into())
    }

    /// Under TLS 1.3 a server refuses a client's certificate after the handshake, and hangs up. A
    /// write may fail before the reason has been read.
    fn cause_of(&mut self, failure: io::Error) -> io::Error {
        let (socket, session) = match &mut self.0 {
            tokio_rustls::TlsStream::Client(stream) if stream.get_ref().1.wants_read() => {
                stream.get_mut()
            }
            _ => return failure,
        };
        let mut bytes = [0; 1024];
        let mut unread = ReadBuf::new(&mut bytes);
        let _ = Pin::new(socket).poll_read(&mut Context::from_waker(Waker::noop()), &mut unread);
        if !unread.filled().is_empty() {
            let _ = session.read_tls(&mut unread.filled());
        }
        session
            .process_new_packets()
            .map_or_else(|cause| explained(io::Error::other(cause)), |_| failure)
    }
}

impl<S: Stream> AsyncRead for TlsStream<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Poll::Ready(match ready!(Pin::new(&mut self.0).poll_read(cx, buffer)) {
            // Few peers say goodbye, and RESP shows by itself when a message is cut short.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(()),
            read => read.map_err(explained),
        })
    }
}

impl<S: Stream> AsyncWrite for TlsStream<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes).map_err(|error| self.cause_of(error))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}

/// Without a goodbye, OpenSSL reports an error where a client expects the end of the stream. What
/// still waits to be sent is abandoned, as on a plain socket.
impl<S: Stream> Drop for TlsStream<S> {
    fn drop(&mut self) {
        if !self.0.get_ref().1.wants_write() {
            let _ = Pin::new(&mut self.0).poll_shutdown(&mut Context::from_waker(Waker::noop()));
        }
    }
}
