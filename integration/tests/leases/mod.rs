//! Leases on cache keys.
