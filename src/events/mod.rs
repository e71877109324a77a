//! Deletes the keys that change events on Kafka make stale.
//!
//! For each `[[events]]` table, build a `Consumer` (with the Cargo feature `kafka`) and give its
//! `run` a [`Sink`], which is this module's only way to Redis. An event takes these steps, and a
//! step that fails is tried again for as long as it takes:
//!
//! 1. Recall where the place was, and delete the keys that the event names and the searches that
//!    could include its old or new position.
//! 2. After the settling time, delete them again, since the origin may have lagged.
//! 3. Remember the new position. Any sooner, and a redelivered event would not find the old one.
//! 4. Let the offset be committed.
//!
//! The searches to delete come from [`LiveKeys`]. Where that may lack some, they are computed from
//! the combinations in use, so the miss path asks [`Combinations::register`] before a key of the
//! rule is computed. That also keeps the caps.

// Without a consumer, only the tests read events.
#![cfg_attr(not(feature = "kafka"), allow(dead_code))]

mod backlog;
mod combinations;
#[cfg(feature = "kafka")]
mod consumer;
mod coverage;
mod event;
mod grid;
mod live;
mod row;
#[cfg(test)]
mod tests;

use std::fmt::Display;

pub use backlog::labels;
use bytes::Bytes;
pub use combinations::{Combinations, Slots};
#[cfg(feature = "kafka")]
pub use consumer::{Consumer, SetupError};
pub use coverage::Coverage;
pub use live::LiveKeys;

use crate::geo::Position;

/// Redis, as one `[[events]]` table sees it. `Ok` means that Redis has confirmed.
///
/// Any call may be repeated, or dropped before it ends. Errors are logged, so they must hold no key.
pub trait Sink: Send + Sync {
    type Error: Display + Send;

    /// Deletes `keys` and the searches that could include one of `positions`, and voids their leases.
    /// It deletes all that it can, whatever fails.
    fn delete(
        &self,
        keys: Vec<Bytes>,
        positions: &[Position],
    ) -> impl Future<Output = Result<(), Self::Error>> + Send;

    /// The remembered position of each id, in the same order.
    fn recall(
        &self,
        ids: &[&str],
    ) -> impl Future<Output = Vec<Result<Option<Position>, Self::Error>>> + Send;

    /// Stores each id's position, or forgets it. No id comes twice.
    fn remember(
        &self,
        places: &[(&str, Option<Position>)],
    ) -> impl Future<Output = Result<(), Self::Error>> + Send;
}
