//! Leases on cache keys.
//!
//! Unless a test says otherwise, waits and leases outlast the harness's patience. So a reader that
//! is answered at all was woken by what the test did, and one that was not woken fails it.

mod fleet;

mod access;
mod apps;
mod bookkeeping;
mod cluster;
mod early_refresh;
mod left_alone;
mod mistaken;
mod never_a_hang;
mod redlock;
mod shapes;
mod stale;
mod ttl_spread;
mod voiding;
mod waking;
