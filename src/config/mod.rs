//! Settings: a flag beats `NEARSIDE_*`, which beats the file, which beats the default.
//!
//! Each table of the file has a source file here that reads its own [`section::Section`].
//! This module imports nothing from the rest of the crate and opens no sockets.

mod admission;
mod cache;
mod cgroup;
mod cli;
mod cluster;
mod error;
mod events;
mod file;
mod geo;
mod l1;
mod limits;
mod listen;
mod login;
mod origin;
mod pattern;
mod process;
mod rules;
mod section;
mod settings;
mod status;
#[cfg(test)]
mod tests;
mod tls;
mod trust;
mod upstream;
mod values;

pub use admission::AdmissionSettings;
pub use cache::CacheSettings;
pub use cgroup::Cgroup;
pub use cli::{Cli, Subcommand, UserRole};
pub use cluster::ClusterSettings;
pub use error::{ConfigError, Invalid};
pub use events::{EventFields, EventsSettings, Property, RADIUS, Searches};
pub use geo::GeoSettings;
pub use l1::L1Settings;
pub use limits::Limits;
pub use listen::ListenAddr;
pub use origin::{GEOHASH, JsonStep, OriginSettings};
pub use pattern::{Parts, Pattern, Template};
pub use process::{LogFormat, ProcessSettings};
pub use rules::{Rule, Rules};
pub use settings::{Consistency, Settings};
pub use status::{StatusSettings, Token};
pub use tls::{ListenTls, TlsSettings, crypto_provider};
pub use trust::{is_ca_certificate, is_from_webpki};
pub use upstream::{Address, Credentials, Sentinels, Upstream};
