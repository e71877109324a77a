//! Tests of the built binary against real servers. `make setup` installs those.

mod rig;
pub mod support;
