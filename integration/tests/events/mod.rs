//! Invalidation from Kafka: the binary, real Redis, and librdkafka's mock cluster.

#![cfg(feature = "kafka")]

mod caps;
mod census;
mod cluster;
mod deletes;
mod delivery;
mod fills;
pub mod fleet;
pub mod kafka;
