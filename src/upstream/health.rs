//! One server's breaker, as its links and its clients share it.

use std::{
    collections::VecDeque,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
};

use metrics::Gauge;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::{LinkError, METRICS, NodeId};
use crate::{
    breaker::{Breaker, State},
    clock::Time,
    telemetry::{self, Throttle},
};

pub struct Health {
    gauge: Gauge,
    breaker: Mutex<Breaker>,
    /// The breaker's state again: to wait on, and to check without a lock.
    state: watch::Sender<State>,
    is_troubled: AtomicBool,
    pub(super) links_up: AtomicUsize,
}

impl Health {
    pub(super) fn new(node: NodeId) -> Self {
        let help = "A node's breaker: 0 closed, 1 half-open, 2 open.";
        let gauge = telemetry::node_gauge("breaker_state", help, node);
        let (breaker, state, is_troubled, links_up) = Default::default();
        Self { gauge, breaker, state, is_troubled, links_up }
    }

    /// Ends every link for good, which is no outage.
    pub(super) fn shut(&self) {
        self.change(Breaker::open);
        self.gauge.set(0);
    }

    #[inline]
    pub fn is_closed(&self) -> bool {
        !self.is_troubled.load(Relaxed)
    }

    /// A server that has died loses its links at once, well before its breaker opens.
    pub fn has_links(&self) -> bool {
        self.links_up.load(Relaxed) > 0
    }

    pub fn state(&self) -> State {
        *self.state.borrow()
    }

    /// Makes a change to the breaker, and tells everyone of its new state.
    pub fn change<T>(&self, change: impl FnOnce(&mut Breaker) -> T) -> T {
        let mut breaker = self.breaker.lock();
        let (result, state) = (change(&mut breaker), breaker.state());
        if state != self.state() {
            // First, so that whoever has been told that it is open finds it so.
            self.is_troubled.store(state != State::Closed, Relaxed);
            self.state.send_replace(state);
            self.gauge.set(state as u8);
        }
        result
    }

    pub fn admit(&self, now: Time) -> bool {
        self.change(|breaker| breaker.admit(now))
    }

    pub fn open(&self, cause: &LinkError) {
        if self.change(Breaker::open) {
            METRICS.breaker_opens.increment(1);
            tracing::warn!(%cause, "the breaker is open: nothing goes to Redis until it answers again");
        }
    }

    /// Resolves when the breaker is, or is not, open.
    pub fn until_open_is(&self, open: bool) -> impl Future<Output = ()> + Send + use<> {
        let mut state = self.state.subscribe();
        async move { drop(state.wait_for(|state| (*state == State::Open) == open).await) }
    }
}

/// Repeats a cause slowly, yet shows a new one at once: a server that was down may come back with a
/// bad certificate.
#[derive(Default)]
pub(super) struct CauseLog(VecDeque<(String, Throttle)>);

impl CauseLog {
    const REMEMBERED: usize = 8;

    pub fn allows(&mut self, cause: &impl ToString, now: Time) -> bool {
        let cause = cause.to_string();
        if self.0.iter().all(|(known, _)| *known != cause) {
            self.0.truncate(Self::REMEMBERED - 1);
            self.0.push_front((cause.clone(), Throttle::default()));
        }
        self.0.iter().any(|(known, throttle)| *known == cause && throttle.allows(now))
    }
}
