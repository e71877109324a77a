//! Tests of the built binary against real servers. `make setup` installs those.

mod clients;
pub mod differential;
mod drop_in;
mod l1;
mod promises;
mod rig;
mod settings;
pub mod support;
