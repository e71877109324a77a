//! TLS towards Redis, and on the listener.
