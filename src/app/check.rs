//! Finds what would stop a sidecar from starting, without listening or connecting.

use super::{Events, StartError, runtime, warn_of_doubts};
use crate::{config::Settings, fill::leases, origin::Origin};

pub fn check(settings: &Settings) -> Result<(), StartError> {
    warn_of_doubts(settings);
    let runtime = runtime(1)?;
    let _context = runtime.enter();
    check_parts(settings)
}

/// Blocks, and needs a Tokio runtime.
pub(super) fn check_parts(settings: &Settings) -> Result<(), StartError> {
    for origin in settings.rules.iter().filter_map(|rule| rule.origin.as_ref()) {
        Origin::new(origin).map_err(leases::SetupError::from)?;
    }
    Events::check(settings)
}
