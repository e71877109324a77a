//! One module for each promise, in order, and one for strict mode.
//!
//! Most tests make an invalidation late, so that only the mechanism under test stands between a
//! client and an old value. A slow machine can make such a test pass too easily, but never fail.

mod late_pushes;
pub mod relayed;

mod p1_drop_in;
mod p2_read_your_writes;
mod p3_order_through_redis;
mod p4_bounded_staleness;
mod p5_never_past_a_ttl;
mod p6_no_write_lost;
mod p6_no_write_misplaced;
mod p7_no_added_access;
mod p8_bounded_memory;
mod strict;
