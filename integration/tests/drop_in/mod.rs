//! An app changes only its Redis address: everything that is more than a command and its reply.

mod blocking;
mod client_command;
mod connection;
mod nul_in_options;
mod observability;
mod protocol_errors;
mod pubsub;
mod scripts;
mod sharing;
mod tracking;
mod transactions;
mod transport;

use harness::{Redis, eventually};

/// Waits until an INFO field of `redis` has the value.
#[track_caller]
fn await_field(redis: &Redis, field: &str, value: u64) {
    eventually(&format!("{field} is {value}"), || {
        redis.info().number(field) == value
    });
}
