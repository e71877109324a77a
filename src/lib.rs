//! A Redis-protocol caching sidecar.

pub mod config;
pub mod geo;
