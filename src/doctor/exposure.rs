//! A Redis with no password is safe only while few can reach it. A sidecar must not widen that.

use std::time::Duration;

use crate::{
    config::{ListenAddr, Settings},
    upstream::{Dialer, Wire, in_time},
};

/// Start-up waits no longer. Each client from another host is checked again as it logs in.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
#[error("{}. {}", self.danger(), Self::FIX)]
pub struct Exposed(ListenAddr);

impl Exposed {
    pub(super) const FIX: &str = "Set a password in Redis (requirepass), or listen on 127.0.0.1. \
        If the network is trusted, pass --protected-mode off";

    pub(super) fn danger(&self) -> String {
        format!(
            "no password is needed, so listening on {} would open the data to the network",
            self.0
        )
    }
}

/// The first listener that other hosts may reach.
pub(super) fn public_listener(settings: &Settings) -> Option<&ListenAddr> {
    settings.listen.iter().find(|listener| match listener {
        ListenAddr::Tcp(address) => !address.ip().to_canonical().is_loopback(),
        ListenAddr::Unix(_) => false,
    })
}

/// Fails if other hosts could reach a Redis that needs no password. One that is down passes.
pub async fn check_exposure(settings: &Settings) -> Result<(), Exposed> {
    let Some(listener) = public_listener(settings).filter(|_| settings.protected_mode) else {
        return Ok(());
    };
    match in_time(PATIENCE, Wire::log_in(&Dialer::new(&settings.upstream, &settings.tls), None))
        .await
    {
        Ok(_) => Err(Exposed(listener.clone())),
        Err(_) => Ok(()),
    }
}
