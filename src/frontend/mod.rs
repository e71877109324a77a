//! Client connections: accepting them, and moving their bytes to and from a session.

mod buffers;
mod connection;
mod drain;
mod listener;

pub use drain::{Drain, Stage};
pub use listener::Listener;

use crate::telemetry::declare_metrics;

declare_metrics! {
    static METRICS: Metrics {
        counter connections "Client connections accepted.",
        counter refused_connections "Client connections closed at once, for want of room.",
        gauge clients "Open client connections.",
    }
}
