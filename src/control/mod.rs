//! The sidecar's own questions and locks, over bb8-redis, under the credentials in each URL.
//!
//! No client's command comes this way, and nothing here is ordered against the links.

mod redlock;
mod router;

pub use crate::pool::{ControlError, Pool};
pub use redlock::{Ballot, Election, Lock, RedLock, new_token};
pub use router::{Call, Router};
