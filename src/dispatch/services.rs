//! What every session works with, and its replacement when the settings are read again.

use std::{
    future::pending,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use tokio::sync::watch;

use super::METRICS;
use crate::{
    config::{Consistency, Limits, Settings},
    fill::{
        Loader, Tiler,
        leases::{self, Leases},
    },
    insight,
    topology::Topology,
};

/// The parts that one reading of the settings gives. A session moves on to the next between requests.
pub struct Services {
    pub settings: Settings,
    pub topology: Arc<Topology>,
    pub limits: Limits,
    /// `None` if no key is a cache key.
    pub leases: Option<Arc<Leases>>,
    pub(super) tiler: Arc<Tiler>,
    pub(super) loader: Arc<Loader>,
    pub(super) consistency: Consistency,
    is_replaced: AtomicBool,
}

impl Services {
    fn new(
        settings: &Settings,
        topology: Arc<Topology>,
        predecessor: Option<&Leases>,
    ) -> Result<Arc<Self>, leases::SetupError> {
        let loader = Arc::new(Loader {
            rules: settings.rules.clone(),
            l1_ttl: settings.l1.ttl,
            is_strict: settings.consistency == Consistency::Strict,
        });
        Ok(Arc::new(Self {
            settings: settings.clone(),
            limits: settings.limits.clone(),
            leases: Leases::new(settings, Arc::clone(&loader), &topology, predecessor)?,
            tiler: Tiler::new(settings, Arc::clone(&topology.commons.budget)),
            loader,
            topology,
            consistency: settings.consistency,
            is_replaced: false.into(),
        }))
    }

    #[inline]
    pub(super) fn is_replaced(&self) -> bool {
        self.is_replaced.load(Relaxed)
    }
}

pub struct Dispatcher {
    services: watch::Sender<Arc<Services>>,
}

impl Dispatcher {
    /// Starts connecting, and does not wait for Redis.
    pub fn start(settings: &Settings) -> Result<Arc<Self>, leases::SetupError> {
        LazyLock::force(&METRICS);
        insight::prepare();
        let services = Services::new(settings, Topology::open(settings, leases::companions), None)?;
        Ok(Arc::new(Self { services: watch::Sender::new(services) }))
    }

    pub fn services(&self) -> Arc<Services> {
        Arc::clone(&self.services.borrow())
    }

    /// Takes on new rules, limits, TTLs and consistency. L1 is emptied, since it was filled under the
    /// old rules. On an error nothing changes.
    pub fn reload(&self, settings: &Settings) -> Result<(), leases::SetupError> {
        let old = self.services();
        let new = Services::new(settings, Arc::clone(&old.topology), old.leases.as_deref())?;
        old.topology.apply(settings);
        self.services.send_replace(new);
        old.is_replaced.store(true, Relaxed);
        old.topology.commons.peers.forget_all();
        Ok(())
    }

    /// The upkeep of every part. Runs for as long as the sidecar does.
    pub async fn tidy(&self) {
        let (topology, mut current) =
            (Arc::clone(&self.services().topology), self.services.subscribe());
        let leases = async {
            loop {
                let leases = current.borrow_and_update().leases.clone();
                let tidying = async {
                    match &leases {
                        Some(leases) => leases.tidy().await,
                        None => pending().await,
                    }
                };
                tokio::select! {
                    () = tidying => {}
                    _ = current.changed() => {}
                }
            }
        };
        tokio::join!(topology.run(), leases, insight::run());
    }
}
