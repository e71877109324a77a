//! Tests of the built binary against real servers. `make setup` installs those.

mod access;
mod admission;
mod clients;
mod cluster;
mod command_table;
pub mod differential;
mod drop_in;
mod events;
mod geo;
mod history;
mod l1;
mod layout;
mod leases;
mod operate;
mod origin;
mod outage;
mod promises;
mod rig;
mod sentinel;
mod settings;
mod standalone;
mod status;
pub mod support;
mod tls;
