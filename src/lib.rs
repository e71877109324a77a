//! A Redis-protocol caching sidecar.
//!
//! A module imports only from the rows below its own. Those below [`socket`] open no sockets.
//!
//! | Modules | Job |
//! |---|---|
//! | [`app`] | Builds the parts and owns their tasks. |
//! | [`frontend`], [`admin`], [`doctor`] | Client connections; HTTP for operators; the check-up. |
//! | [`dispatch`] | Decides what a request needs, then does it. |
//! | [`invalidate`], [`insight`] | Deletes in Redis what events name; samples of the traffic. |
//! | [`fill`] | The miss path: loads, tiles, leases and origins. |
//! | [`feed`], [`events`] | The change feed for geo sets; change events from Kafka. |
//! | [`control`] | The sidecar's own commands and locks. |
//! | [`topology`] | Which servers there are, and which has each key. |
//! | [`pool`], [`origin`] | One node's bb8-redis pool, and its INFO; HTTP calls. |
//! | [`upstream`] | Links to one Redis server. |
//! | [`standalone`], [`tls`] | A server inside the process; certificates. |
//! | [`socket`] | Streams of any kind. |
//! | [`command`], [`cache`], [`geo`], [`admission`], [`breaker`] | The command table; L1; GEO arithmetic; state machines for overload. |
//! | [`telemetry`] | Metrics and logs. |
//! | [`resp`], [`config`], [`clock`] | The protocol; settings; time. |

#![cfg_attr(not(test), warn(clippy::unwrap_used, clippy::expect_used, clippy::panic))]
#![warn(clippy::print_stdout, clippy::print_stderr)]

pub mod admin;
pub mod admission;
pub mod app;
pub mod breaker;
pub mod cache;
pub mod clock;
pub mod command;
pub mod config;
pub mod control;
pub mod dispatch;
pub mod doctor;
pub mod events;
pub mod feed;
pub mod fill;
pub mod frontend;
pub mod geo;
pub mod insight;
pub mod invalidate;
pub mod origin;
pub mod pool;
pub mod resp;
pub mod socket;
pub mod standalone;
pub mod telemetry;
pub mod tls;
pub mod topology;
pub mod upstream;
