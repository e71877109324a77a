//! Tells listeners and connections how far a shutdown has come.

use std::{future::poll_fn, pin::Pin, task::Poll};

use tokio::{sync::watch, task::coop::unconstrained};

/// Which clients are let go. Each stage includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Serving,
    /// Those with no request or transaction under way. No more are accepted.
    Idle,
    /// Those that wait for something that may never come.
    Blocked,
    /// All: nothing more is read, and what has arrived is answered.
    Busy,
}

#[derive(Clone)]
pub struct Drain(watch::Receiver<Stage>);

impl Drain {
    pub fn new() -> (watch::Sender<Stage>, Self) {
        let (sender, receiver) = watch::channel(Stage::Serving);
        (sender, Self(receiver))
    }

    /// One load of a value that nobody writes until then.
    #[inline]
    pub(super) fn has_begun(&self) -> bool {
        self.0.has_changed().unwrap_or(true)
    }

    pub(super) fn stage(&self) -> Stage {
        *self.0.borrow()
    }

    pub(super) fn past(&self, stage: Stage) -> impl Future<Output = ()> + use<> {
        let mut receiver = self.0.clone();
        // So that one poll always registers the waker.
        unconstrained(async move { drop(receiver.wait_for(|now| *now > stage).await) })
    }

    /// Wakes the calling task when the drain begins, for as long as the result is kept. It is never
    /// polled again, since each poll takes a lock that connections share.
    pub(super) async fn alarm(&self) -> Pin<Box<impl Sized + use<>>> {
        let mut begun = Box::pin(self.past(Stage::Serving));
        let _ = poll_fn(|cx| Poll::Ready(begun.as_mut().poll(cx))).await;
        begun
    }
}
