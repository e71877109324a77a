//! Holds a fill back for a moment: until it is known to fit in Redis, or to spare CPU.

use std::{sync::Arc, time::Duration};

use super::{
    input::{Incoming, Offset},
    session::{Outcome, Task},
};
use crate::{
    admission::{Admission, METRICS},
    clock::Time,
    fill::leases::Writes,
};

/// A connection that has other commands waiting spends one part in this many being slowed.
const BUSY_CONNECTION_SHARE: u32 = 10;

/// One connection's pauses. Each is a task, so nothing overtakes the fill.
#[derive(Default)]
pub struct Pacing {
    /// The request that has had its pause.
    paused: Option<Offset>,
    exempt_until: Time,
}

impl Pacing {
    /// The pause that the `length` bytes of `writes` need, if any. `can_start` tells whether a task
    /// would run now. If not, it only says that the request must be started again later.
    pub fn pause(
        &mut self,
        admission: &Arc<Admission>,
        writes: &Writes,
        (incoming, length): (&Incoming<'_>, usize),
        can_start: bool,
    ) -> Option<Task> {
        if self.paused == Some(incoming.offset) {
            return None;
        }
        let now = Time::now();
        let (bytes, delay) = writes.demand(admission, now)?;
        let is_followed = incoming.bytes.len() > length.max(incoming.request.wire_len());
        let delay = delay.filter(|_| now >= self.exempt_until || (can_start && !is_followed));
        if delay.is_none() && !admission.needs_sample_for(bytes, now) {
            return None;
        }
        if can_start {
            self.paused = Some(incoming.offset);
            let rest = delay.map_or(Duration::ZERO, |delay| delay * BUSY_CONNECTION_SHARE);
            self.exempt_until = self.exempt_until.max(now + rest);
        }
        let admission = Arc::clone(admission);
        Some(Box::pin(async move {
            if let Some(delay) = delay {
                METRICS.slowed_fills.increment(1);
                tokio::time::sleep(delay).await;
            }
            admission.await_sample_for(bytes).await;
            Outcome::TryAgain
        }))
    }
}
