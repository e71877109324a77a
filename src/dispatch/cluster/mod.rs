//! Serves a client in front of Redis Cluster.
//!
//! The [`Router`] is a cluster client whose connections are [`lane`]s: one ordinary session for each
//! node that the client has used. L1, leases, admission and the breaker thus work as on one server.
//!
//! A request for one slot, or one split by slot, joins the [`flight`] and is pipelined. Everything
//! else is a [`job`], which runs alone; so does following the [`redirects`] that a flight meets.

mod fan_out;
mod flight;
mod job;
mod lane;
mod lanes;
mod layout;
mod merge;
mod parcel;
mod pubsub;
mod redirects;
mod router;
mod transaction;

pub use router::Router;

const CROSSSLOT: &[u8] = b"-CROSSSLOT Keys in request don't hash to the same slot\r\n";

/// A lane has closed, with state that the client relies on or because its user is gone. The client is
/// closed too, as it would be by its own node.
#[derive(Debug)]
struct Lost;
