//! Connections to Redis.
//!
//! A [`Node`] is one server. Each [`User`] of it has one shared [`Link`], which carries all that
//! user's ordinary commands in one ordered stream together with the invalidations for its part of
//! L1, and a pool of [`PinnedLink`]s for everything else.

mod audit;
mod barrier;
mod batching;
mod commons;
mod crc;
mod dialer;
mod driver;
mod endpoint;
mod error;
mod follower;
mod gate;
mod health;
mod heartbeat;
mod link;
mod node;
mod pinned;
mod profile;
mod queue;
mod reconnect;
mod recovery;
mod rights;
mod slots;
mod user;
mod wire;

pub use barrier::{Barrier, Peers};
pub use commons::Commons;
pub use dialer::Dialer;
pub use endpoint::{hello, in_time};
pub use error::LinkError;
pub use follower::{FeedLink, Follower, Subscriber};
pub use gate::Gate;
pub use health::Health;
pub use link::Link;
pub use node::Node;
pub use pinned::PinnedLink;
pub use profile::{Label, Profile};
pub use queue::{Mark, Refusal, Replies, ReplyReceiver, RunReceiver, Sender};
pub use recovery::Companions;
pub use slots::{KeySlot, NodeId, SLOTS, SlotMap, slot_of, tag_for_slot};
pub use user::User;
pub use wire::Wire;

use crate::telemetry::declare_metrics;

declare_metrics! {
    static METRICS: Metrics {
        counter link_drops "Times that a shared link to Redis was lost.",
        counter barriers "Times that a reply waited for another link's invalidations.",
        counter breaker_opens "Times that the breaker has opened.",

        counter failovers "Times that the sentinels have named a new primary.",
        gauge sentinels "Sentinels that say where the primary is.",
        gauge deferred_deletes "Keys to delete in Redis before traffic resumes.",
        gauge shared_links "Open connections to Redis that carry many clients.",
        gauge pinned_links "Open connections to Redis that carry one client, idle ones included.",
    }
}
