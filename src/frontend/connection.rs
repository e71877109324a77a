//! Moves one client's bytes. It never stops reading, since many clients send a whole pipeline
//! before they read any reply.

use std::{
    future::poll_fn,
    ops::ControlFlow,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::BytesMut;
use tokio::time::{Sleep, sleep, timeout};

use super::{
    Drain, Stage,
    buffers::{self, READ_SIZE},
};
use crate::{
    dispatch::{Handler, Input, Turn},
    resp::{Output, write},
    socket::Socket,
};

/// Rounds of work before other clients get their turn.
const ROUNDS: usize = 2;

/// How long a connection that is being closed waits for its client to read any more.
const LINGER: Duration = Duration::from_secs(10);

/// How long a client that is let go has to hang up. Closing a socket on which requests still arrive
/// resets it, and that would destroy replies on their way.
const FAREWELL: Duration = Duration::from_millis(250);

struct Connection {
    socket: Socket,
    handler: Handler,
    input: Input,
    output: Output,

    closing: bool,
    /// While closing: how much was unread, and when to give up if that does not change.
    linger: Option<(usize, Pin<Box<Sleep>>)>,
}

pub async fn serve(socket: Socket, handler: Handler, drain: Drain) {
    let (input, output) = Default::default();
    let mut connection =
        Connection { socket, handler, input, output, closing: false, linger: None };
    let _alarm = drain.alarm().await;
    while !drain.has_begun() {
        let serving = poll_fn(|cx| match drain.has_begun() {
            false => connection.poll(cx),
            true => Poll::Ready(ControlFlow::Continue(())),
        });
        if serving.await.is_break() {
            return;
        }
        tokio::task::yield_now().await;
    }
    Box::pin(connection.finish(&drain)).await;
}

/// Reads and drops what arrives, until the client hangs up.
fn poll_discard(socket: &mut Socket, cx: &mut Context<'_>) -> Poll<()> {
    let mut unwanted = BytesMut::with_capacity(READ_SIZE);
    while let Ok(1..) = ready!(socket.poll_read(cx, &mut unwanted)) {
        unwanted.clear();
    }
    Poll::Ready(())
}

impl Connection {
    /// Serves the client until the drain lets it go.
    async fn finish(mut self, drain: &Drain) {
        loop {
            let stage = drain.stage();
            tokio::select! {
                flow = poll_fn(|cx| self.poll_finishing(cx, stage)) => match flow {
                    ControlFlow::Break(()) => break,
                    ControlFlow::Continue(()) => tokio::task::yield_now().await,
                },
                () = drain.past(stage) => {}
            }
        }
        // At once, since that releases its leases.
        drop(self.handler);
        let farewell = async {
            let _ = poll_fn(|cx| self.socket.poll_shutdown(cx)).await;
            poll_fn(|cx| poll_discard(&mut self.socket, cx)).await;
        };
        let _ = timeout(FAREWELL, farewell).await;
    }

    /// A client is let go as if it had finished sending. So all that has been read is answered, and
    /// Redis itself ends a blocked pop, which therefore cannot take an item that nobody receives.
    fn poll_finishing(&mut self, cx: &mut Context<'_>, stage: Stage) -> Poll<ControlFlow<()>> {
        let flow = self.poll(cx);
        if self.input.ended || flow == Poll::Ready(ControlFlow::Break(())) {
            // It may not read its replies until it has sent everything.
            let _ = poll_discard(&mut self.socket, cx);
            return flow;
        }
        let has_bytes = flow.is_ready() || !self.input.buffer.is_empty() || !self.output.is_empty();
        let due = match () {
            () if self.handler.is_idle() && !has_bytes => Stage::Idle,
            () if self.handler.is_blocked() => Stage::Blocked,
            () => Stage::Busy,
        };
        self.input.ended = stage >= due;
        if self.input.ended { Poll::Ready(ControlFlow::Continue(())) } else { flow }
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<ControlFlow<()>> {
        buffers::borrow(&mut self.input.buffer, self.output.tail());
        let flow = self.work(cx);
        buffers::give_back(&mut self.input.buffer, self.output.tail());
        flow
    }

    fn work(&mut self, cx: &mut Context<'_>) -> Poll<ControlFlow<()>> {
        let mut has_work = true;
        for _ in 0..ROUNDS {
            let received = self.receive(cx);
            if !received && !has_work {
                return Poll::Pending;
            }
            let turn = if self.closing {
                Turn::Close
            } else {
                self.handler.poll(cx, &mut self.input, &mut self.output)
            };
            let flushed = turn != Turn::Gathering && self.send(cx);
            self.closing = turn == Turn::Close;
            if self.closing && (flushed || self.has_lingered(cx)) {
                return Poll::Ready(ControlFlow::Break(()));
            }
            has_work = turn == Turn::OutputFull && flushed;
            if !received && !has_work {
                return Poll::Pending;
            }
        }
        Poll::Ready(ControlFlow::Continue(()))
    }

    fn has_lingered(&mut self, cx: &mut Context<'_>) -> bool {
        let unread = self.output.len();
        self.linger.take_if(|(before, _)| *before != unread);
        let (_, deadline) = self.linger.get_or_insert_with(|| (unread, Box::pin(sleep(LINGER))));
        deadline.as_mut().poll(cx).is_ready()
    }

    /// Tells whether anything new has arrived.
    fn receive(&mut self, cx: &mut Context<'_>) -> bool {
        let buffer = &mut self.input.buffer;
        if self.input.ended {
            return false;
        }
        // The scanner keeps 32-bit offsets.
        let max_input = self.handler.limits().unread_pipeline.min(i32::MAX as usize);
        if buffer.len() > max_input && !self.closing {
            let text =
                format!("over {max_input} bytes of requests are waiting (limits.unread_pipeline)");
            self.output.push(&write::refusal(text));
            self.closing = true;
            return true;
        }
        if self.closing {
            *buffer = Default::default();
        }
        if buffer.capacity() - buffer.len() < READ_SIZE / 2 {
            buffer.reserve(READ_SIZE);
        }
        match self.socket.poll_read(cx, buffer) {
            Poll::Pending => return false,
            Poll::Ready(read) => self.input.ended = !matches!(read, Ok(1..)),
        }
        true
    }

    /// Tells whether all has been written. What a client that has gone did send still runs.
    fn send(&mut self, cx: &mut Context<'_>) -> bool {
        let written = self.socket.poll_write(cx, &mut self.output);
        if let Poll::Ready(Err(_)) = written {
            self.output = Output::default();
        }
        written.is_ready()
    }
}
