//! L1. It opens no sockets and is handed the time.
//!
//! Each link has a [`Partition`]: the replies that came over it, kept true by its invalidations.
//! A reply gets in one way only, [`Partition::commit`], with a [`Ticket`] taken before the read
//! was sent. All partitions share one [`Budget`].

mod budget;
mod doorkeeper;
mod entry;
mod history;
mod packed;
mod partition;
mod payoff;
mod place;
mod reserve;
mod slot;
mod store;
#[cfg(test)]
mod tests;
mod ticket;
mod tracking;

pub use budget::{Budget, Occupant};
pub use entry::Body;
pub use partition::{Fetched, Interest, Partition};
pub use payoff::Saving;
pub use reserve::Reserve;
pub use slot::{KeyHash, Slot, Tag};
pub use store::{BATCH, Garbage, Sweep};
pub use ticket::{Loaded, Ticket};

use crate::telemetry::declare_metrics;

/// A place in a link's stream: how many replies it has carried up to there.
pub type Position = u64;

declare_metrics! {
    static METRICS: Metrics {
        counter invalidations "Keys that Redis said had changed.",
        counter evictions "Keys dropped from L1 to stay within its budget.",
        counter flushes "Times that a link's whole share of L1 was dropped.",
        gauge l1_bytes "Memory that L1 holds, overhead included.",
        gauge l1_budget_bytes "The most memory that L1 may hold.",
        gauge l1_keys "Keys with a reply in L1.",
    }
}
