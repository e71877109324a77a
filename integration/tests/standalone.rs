//! Serving with no Redis.
