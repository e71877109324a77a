//! A connection that fails as soon as the sentinels name another primary.
//!
//! A primary that has been replaced goes on taking writes for seconds, and then loses them. Failing
//! here, below TLS, ends links, pinned links, feeds and the pool alike.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use socket2::SockRef;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    sync::watch,
};

use super::sentinel::Primary;

pub(super) struct Tethered {
    stream: TcpStream,
    primary: watch::Receiver<Primary>,
    /// Only wakes the task.
    change: Pin<Box<dyn Future<Output = ()> + Send>>,
}

pub(super) fn moved() -> io::Error {
    io::Error::other("the sentinels have named a new primary")
}

impl Tethered {
    /// `primary` has last seen the address that `stream` is connected to.
    pub fn new(stream: TcpStream, primary: watch::Receiver<Primary>) -> Self {
        let mut watched = primary.clone();
        Self { stream, primary, change: Box::pin(async move { _ = watched.changed().await }) }
    }

    fn is_cut(&self) -> bool {
        self.primary.has_changed().unwrap_or(true)
    }

    fn poll_while_primary<T>(
        &mut self,
        cx: &mut Context<'_>,
        poll: impl FnOnce(Pin<&mut TcpStream>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if self.is_cut() {
            return Poll::Ready(Err(moved()));
        }
        match poll(Pin::new(&mut self.stream), cx) {
            Poll::Pending => self.change.as_mut().poll(cx).map(|()| Err(moved())),
            ready => ready,
        }
    }
}

impl AsyncRead for Tethered {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.poll_while_primary(cx, |stream, cx| stream.poll_read(cx, buffer))
    }
}

impl AsyncWrite for Tethered {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_while_primary(cx, |stream, cx| stream.poll_write(cx, bytes))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_while_primary(cx, AsyncWrite::poll_flush)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_while_primary(cx, AsyncWrite::poll_shutdown)
    }
}

impl Drop for Tethered {
    fn drop(&mut self) {
        if self.is_cut() {
            // Or the kernel would still deliver what it holds, once the old primary can be reached.
            let _ = SockRef::from(&self.stream).set_linger(Some(Duration::ZERO));
        }
    }
}
