//! Leases: one client in the fleet recomputes a missing cache key, and a late fill is not kept.
//!
//! A read that may miss [claims](claim) its key: that tries for the RedLock, and makes sure that a
//! *marker* stands beside the key in Redis. The marker's value, its *generation*, lasts until a
//! delete or an overwrite removes it. The [`ledger`] remembers each miss given, so that the write
//! that follows is known for a fill. That goes out in one transaction with a check of the marker.
//!
//! [`reading`] decides who gets the miss and who waits; [`writing`] plans what a write becomes.

mod absent;
mod claim;
mod confined;
mod holder;
mod ledger;
mod lookout;
mod names;
mod origin;
mod presence;
mod read_through;
mod reading;
mod redirects;
mod reread;
mod rewrite;
mod rule;
mod scripts;
mod shedding;
mod table;
mod write_rights;
mod writing;

use std::{sync::Arc, time::Duration};

pub use absent::{Absent, AbsentReply, Unanswered};

use claim::Claim;
pub use holder::Holder;
pub use names::{MARKER_PREFIX, OWN_PREFIX, accompanied_key};
pub use read_through::ReadThrough;
pub use reading::Reading;
pub use redirects::Journey;
pub use rewrite::Rewrite;
pub use rule::CacheRule;
pub use scripts::companions;
use table::Table;
use tokio::task::JoinSet;
pub use writing::{Plan, Writes};

use super::Loader;
use crate::{
    admission::Admission,
    clock::{AtomicTime, Time},
    config::{Address, Settings},
    control::{Pool, RedLock, Router},
    telemetry::Throttle,
    topology::Topology,
    upstream::Dialer,
};

const SWEEP_EVERY: Duration = Duration::from_secs(1);
const HAND_OVER_TIME: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error(transparent)]
    Origin(#[from] crate::origin::SetupError),
}

pub struct Leases {
    loader: Arc<Loader>,
    topology: Arc<Topology>,
    upstream: Router,
    redlock: RedLock,
    /// Whether the one lock node is the upstream itself.
    locks_upstream: bool,
    /// In standalone mode this sidecar is the whole fleet, and needs neither locks nor markers.
    is_alone: bool,
    has_origins: bool,
    /// By the rule's position.
    rules: Vec<Option<Arc<CacheRule>>>,
    table: Arc<Table>,
    overflow: shedding::Overflow,
    exists_told: presence::ExistsTold,
    /// Until then, a miss for which Redis took no marker may be unanswered.
    unmarked_until: AtomicTime,
    fallback_log: Throttle,
}

impl Leases {
    /// `None` if no key is a cache key. Misses that `predecessor` gave still count.
    pub fn new(
        settings: &Settings,
        loader: Arc<Loader>,
        topology: &Arc<Topology>,
        predecessor: Option<&Self>,
    ) -> Result<Option<Arc<Self>>, SetupError> {
        let upstream = Router::Upstream(Arc::clone(topology));
        let cache_rule = |(position, rule)| CacheRule::new(position, rule, settings, &upstream);
        let rules =
            settings.rules.iter().enumerate().map(cache_rule).collect::<Result<Vec<_>, _>>()?;
        if rules.iter().all(Option::is_none) {
            return Ok(None);
        }
        names::prepare();
        let locks_upstream = settings.redlock.iter().all(|node| *node == settings.upstream);
        let nodes = match locks_upstream {
            true => vec![upstream.clone()],
            false => settings
                .redlock
                .iter()
                .map(|node| Pool::new(Dialer::new(node, &settings.tls), node.credentials.as_ref()))
                .map(Router::Server)
                .collect(),
        };
        let table = predecessor.map(|leases| Arc::clone(&leases.table)).unwrap_or_default();
        let (exists_told, fallback_log) = Default::default();
        let redlock = RedLock::new(nodes);
        Ok(Some(Arc::new(Self {
            topology: Arc::clone(topology),
            overflow: shedding::Overflow::default(),
            is_alone: matches!(settings.upstream.address, Address::Standalone { .. }),
            has_origins: rules.iter().flatten().any(|rule| rule.origin.is_some()),
            loader,
            upstream,
            redlock,
            locks_upstream,
            rules,
            table,
            exists_told,
            unmarked_until: AtomicTime::default(),
            fallback_log,
        })))
    }

    #[inline]
    pub fn rule_for(&self, key: &[u8]) -> Option<&Arc<CacheRule>> {
        self.rules[self.loader.rules.find(key)?.0].as_ref()
    }

    /// Whether a fill may be on its way that Redis knows nothing of.
    pub fn has_unmarked(&self, now: Time) -> bool {
        self.is_alone || now < self.unmarked_until.get()
    }

    /// What the key's node can bear.
    fn admission(&self, key: &[u8]) -> Arc<Admission> {
        Arc::clone(self.topology.shard_of(key).node.admission())
    }

    /// Runs for as long as the sidecar does.
    pub async fn tidy(self: &Arc<Self>) {
        let sweep = async {
            loop {
                tokio::time::sleep(SWEEP_EVERY).await;
                for shard in 0..Table::SHARDS {
                    self.table.sweep(shard, Time::now());
                    tokio::task::yield_now().await;
                }
            }
        };
        tokio::join!(sweep, self.keep_fresh(), self.learn_writing_rights());
    }

    /// Gives up every lock that this sidecar holds, so that others need not wait them out.
    pub async fn hand_over(&self) {
        let mut releases: JoinSet<_> = self
            .table
            .all()
            .into_iter()
            .filter_map(|refill| refill.releasing(None, &self.upstream))
            .collect();
        let _ = tokio::time::timeout(HAND_OVER_TIME, async {
            while releases.join_next().await.is_some() {}
        })
        .await;
    }
}
