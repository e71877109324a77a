//! What every test against real servers shares.
//!
//! - [`Redis`]: a throwaway server of one [`Flavour`].
//! - [`Cluster`]: several of them, with slots to move and replicas to elect.
//! - [`Sentinels`]: three of them, over a primary and its replica.
//! - [`Sidecar`]: the binary under test, with its log and counters.
//! - [`Client`]: a raw connection that shows the exact bytes, or a [`Value`].
//! - [`Tls`]: a private CA and its certificates, for any of those.
//! - [`Relay`]: a TCP hop that delays, holds, cuts or silences links.
//!
//! Everything blocks, panics on failure and stops what it started when dropped.

mod client;
mod cluster;
mod flavour;
mod info;
mod port;
mod process;
mod redis;
mod relay;
mod request;
mod sentinels;
mod sidecar;
mod tls;
mod value;
mod wait;

pub use client::{Client, Endpoint, Protocol};
pub use cluster::Cluster;
pub use flavour::{Flavour, on_every_flavour, tools_dir};
pub use info::Info;
pub use port::Port;
pub use process::{Process, Signal, allow_many_open_files};
pub use redis::{Redis, RedisBuilder};
pub use relay::{Direction, Link, Relay};
pub use request::Request;
pub use sentinels::Sentinels;
pub use sidecar::{Sidecar, SidecarBuilder};
pub use tls::Tls;
pub use value::Value;
pub use wait::{PATIENCE, eventually, eventually_some, within};
