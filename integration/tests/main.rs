//! Tests of the built binary against real servers. `make setup` installs those.

mod admission;
mod clients;
mod command_table;
pub mod differential;
mod drop_in;
mod events;
mod geo;
mod l1;
mod leases;
mod origin;
mod outage;
mod promises;
mod rig;
mod settings;
mod standalone;
pub mod support;
