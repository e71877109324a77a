//! Decides what each request needs, and does it. Replies leave in request order.
//!
//! [`route`] is the decision. A [`Session`] then serves a request in one of four ways:
//! at once; as a step of its [`pipeline`] on the shared link; in a [`conversation`] on a pinned
//! link; or as a task, which runs alone and holds up the requests behind it.

mod access;
mod assembly;
mod budget;
mod client;
mod conversation;
mod fills;
mod forward;
mod geo;
mod hits;
mod input;
mod leasing;
mod outage;
mod pacing;
mod pinning;
mod pipeline;
mod reads;
mod route;
mod session;
mod start;
mod subscriptions;

use std::sync::{Arc, LazyLock};

pub use input::Input;
pub use session::{Session, Turn};

use crate::{
    admission::Admission,
    cache::Budget,
    config::{Address, Consistency, Limits, Settings},
    control::{Pool, Sampler},
    fill::{
        Loader, Tiler,
        leases::{self, Leases},
    },
    standalone::Standalone,
    telemetry::declare_metrics,
    upstream::Node,
};

declare_metrics! {
    static METRICS: Metrics {
        counter hits "Reads answered from L1. MGET counts once for each key.",
        counter misses "Reads that L1 could have held, sent to Redis.",
        counter coalesced "Reads that shared another client's read from Redis.",
        counter forwarded "Other commands sent to Redis.",
        counter protocol_errors "Connections closed for a malformed request.",
    }
}

/// What every session works with.
pub struct Services {
    pub node: Node,
    pub limits: Limits,
    /// The pool for the sidecar's own commands to the upstream.
    pub control: Arc<Pool>,
    standalone: Option<Standalone>,
    admission: Arc<Admission>,
    threads: usize,
    tiler: Arc<Tiler>,
    loader: Arc<Loader>,
    /// `None` if no key is a cache key.
    pub leases: Option<Arc<Leases>>,
    consistency: Consistency,
}

impl Services {
    pub fn start(settings: &Settings) -> Result<Arc<Self>, leases::SetupError> {
        LazyLock::force(&METRICS);
        let budget = Budget::new(settings.l1.size);
        let standalone = match settings.upstream.address {
            Address::Standalone { size } => Some(Standalone::new(size)),
            _ => None,
        };
        let control = standalone
            .clone()
            .map_or_else(|| Pool::new(&settings.upstream), |server| Ok(Pool::standalone(server)))?;
        let node = Node::open(settings, Arc::clone(&budget), standalone.clone());
        let has_cache_keys = settings.rules.iter().any(|rule| rule.cache.is_some());
        let admission = Admission::new(settings.admission, has_cache_keys);
        let loader = Arc::new(Loader {
            admission: Arc::clone(&admission),
            rules: settings.rules.clone(),
            l1_ttl: settings.l1.ttl,
        });
        Ok(Arc::new(Self {
            tiler: Tiler::new(
                settings,
                budget,
                Arc::clone(&admission),
                node.housekeeping().cloned(),
            ),
            node,
            limits: settings.limits.clone(),
            leases: Leases::new(settings, Arc::clone(&loader), Arc::clone(&control))?,
            control,
            standalone,
            admission,
            threads: settings.threads,
            loader,
            consistency: settings.consistency,
        }))
    }

    /// The upkeep of every part. Runs for as long as the sidecar does.
    pub async fn tidy(&self) {
        let leases = async {
            if let Some(leases) = &self.leases {
                leases.tidy(&self.node).await;
            }
        };
        let expiry = async {
            if let Some(standalone) = self.standalone.clone() {
                standalone.expire_keys().await;
            }
        };
        let sampler = Sampler::new(&self.admission, &self.control, self.threads);
        tokio::join!(
            expiry,
            self.node.tidy(),
            sampler.run(),
            self.node.recover(leases::companions),
            leases
        );
    }
}
