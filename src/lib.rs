//! A Redis-protocol caching sidecar.
