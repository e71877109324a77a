//! How a read waits for another's fill, and when it must stop.

use std::{future::poll_fn, time::Duration};

use tokio::time::{Instant, sleep_until};

use super::Reading;
use crate::{clock::Time, fill::leases::reread::Watch};

impl Reading {
    pub(super) fn has_timed_out(&self) -> bool {
        Instant::now() >= self.deadline
    }

    /// A read after a later command would break the connection's order.
    pub(super) fn is_followed(&self) -> bool {
        self.holder.is_followed()
    }

    pub(super) fn is_released(&self) -> bool {
        self.has_timed_out()
            || self.is_followed()
            || (!self.keeps_waiting && self.holder.holds_a_lease(Time::now()))
    }

    pub(super) fn watch(&self, keys: impl IntoIterator<Item = usize>) -> Watch {
        let refills = keys.into_iter().filter_map(|index| self.keys[index].refill.as_ref());
        Watch::set(self.user.link(), refills)
    }

    /// Tells whether something has changed. Otherwise the wait is over.
    pub(super) async fn wait(&mut self, mut watch: Watch, lease_ends: Time) -> bool {
        let lease_left = lease_ends.since(Time::now()).min(self.keys[0].rule.settings.lease);
        let until = self.deadline.min(Instant::now() + lease_left + Duration::from_millis(1));
        let changed = self.wait_for(poll_fn(|cx| watch.poll_change(cx)), until).await;
        changed.is_some() || !(self.is_followed() || self.has_timed_out())
    }

    /// `None` if `until` or another command comes first.
    pub(super) async fn wait_for<T>(
        &mut self,
        event: impl Future<Output = T>,
        until: Instant,
    ) -> Option<T> {
        let is_first = !std::mem::replace(&mut self.has_waited, true);
        self.keys[0].rule.metrics.waits.increment(is_first.into());
        tokio::select! {
            biased;
            () = self.holder.followed() => None,
            outcome = event => Some(outcome),
            () = sleep_until(until) => None,
        }
    }
}
