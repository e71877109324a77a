//! Finds what would stop a sidecar from starting, without listening or connecting.

use std::net::SocketAddr;

use super::{Events, StartError, runtime, summary::summary, warn_of_doubts};
use crate::{
    config::{Address, ListenAddr, Settings},
    doctor,
    fill::leases,
    origin::Origin,
};

/// Gives a summary of the settings, if they are valid.
pub fn check(settings: &Settings) -> Result<String, StartError> {
    warn_of_doubts(settings);
    check_addresses(settings)?;
    let runtime = runtime(1)?;
    // Only a server in this process can be asked for its password without connecting.
    if let Address::Standalone { .. } = settings.upstream.address {
        runtime.block_on(doctor::check_exposure(settings))?;
    }
    let _context = runtime.enter();
    check_parts(settings).map(|()| summary(settings))
}

fn check_addresses(settings: &Settings) -> Result<(), StartError> {
    let admin = settings.admin.map(ListenAddr::Tcp);
    let all: Vec<_> = settings.listen.iter().chain(&admin).collect();
    for (position, &later) in all.iter().enumerate() {
        if let Some(&earlier) = all[..position].iter().find(|earlier| clash(earlier, later)) {
            return Err(StartError::Clash(earlier.clone(), later.clone()));
        }
    }
    Ok(())
}

fn clash(one: &ListenAddr, other: &ListenAddr) -> bool {
    let (ListenAddr::Tcp(one), ListenAddr::Tcp(other)) = (one, other) else { return one == other };
    // `[::]` takes IPv4 too.
    let covers = |wide: &SocketAddr, narrow: &SocketAddr| {
        wide.ip().is_unspecified() && (wide.is_ipv6() || narrow.is_ipv4())
    };
    one.port() != 0
        && one.port() == other.port()
        && (one == other || covers(one, other) || covers(other, one))
}

/// Blocks, and needs a Tokio runtime.
pub(super) fn check_parts(settings: &Settings) -> Result<(), StartError> {
    for origin in settings.rules.iter().filter_map(|rule| rule.origin.as_ref()) {
        Origin::new(origin).map_err(leases::SetupError::from)?;
    }
    Events::check(settings)
}
