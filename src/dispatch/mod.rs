//! Decides what each request needs, and does it. Replies leave in request order.
//!
//! [`route`] is the decision. A [`Session`] then serves a request in one of four ways:
//! at once; as a step of its [`pipeline`] on the shared link; in a [`conversation`] on a pinned
//! link; or as a task, which runs alone and holds up the requests behind it. In front of a
//! [`cluster`], a client has one session for each node.

mod access;
mod assembly;
mod budget;
mod client;
mod cluster;
mod conversation;
mod fills;
mod forward;
mod geo;
mod handler;
mod hits;
mod input;
mod leasing;
mod outage;
mod pacing;
mod pinning;
mod pipeline;
mod reads;
mod repeatable;
mod route;
mod sampling;
mod services;
mod session;
mod start;
mod subscriptions;
mod tentative;

pub use handler::Handler;
pub use input::Input;
pub use services::{Dispatcher, Services};
pub use session::Turn;

pub use self::client::Arrival;
use crate::telemetry::declare_metrics;

declare_metrics! {
    static METRICS: Metrics {
        counter hits "Reads answered from L1. MGET counts once for each key.",
        counter misses "Reads that L1 could have held, sent to Redis.",
        counter coalesced "Reads that shared another client's read from Redis.",
        counter forwarded "Other commands sent to Redis.",
        counter protocol_errors "Connections closed for a malformed request.",
    }
}
