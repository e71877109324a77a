//! What the last survey found, for those who need the whole cluster and not one key's owner.

use std::{hash::BuildHasher, sync::Arc};

use tokio::time::timeout;

use super::{Shard, Topology, View};
use crate::{clock::Time, upstream::Node};

#[derive(Clone, Default)]
pub(super) enum Findings {
    #[default]
    Awaited,
    Refused,
    /// With when it was asked for.
    View(Arc<View>, Time),
}

/// Every primary of a cluster.
pub struct Census {
    /// In the order of their slots. Those with none come last: they may be importing their first.
    pub primaries: Vec<Arc<Shard>>,
    /// Changes when any slot changes owner.
    pub fingerprint: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum Unsurveyed {
    #[error("the cluster's nodes are not known, since none has answered CLUSTER SLOTS")]
    Silent,
    #[error("the cluster's nodes are not known, since the sidecar may not run CLUSTER SLOTS")]
    Refused,
}

impl Topology {
    /// For a command that would be wrong on only some of the primaries. Waits for the first survey.
    pub async fn census(&self) -> Result<Census, Unsurveyed> {
        self.census_after(None).await
    }

    /// Likewise, from a survey that has yet to be made.
    pub async fn fresh_census(&self) -> Result<Census, Unsurveyed> {
        self.slots().doubt();
        self.census_after(Some(Time::now())).await
    }

    async fn census_after(&self, moment: Option<Time>) -> Result<Census, Unsurveyed> {
        let mut findings = self.findings.subscribe();
        let found = findings.wait_for(|findings| match findings {
            Findings::View(_, asked_at) => Some(*asked_at) > moment,
            findings => matches!(findings, Findings::Refused),
        });
        let found = timeout(self.commons.timeout(), found).await;
        let view = match found.ok().and_then(|found| Some(found.ok()?.clone())) {
            Some(Findings::View(view, _)) => view,
            Some(_) => return Err(Unsurveyed::Refused),
            None => return Err(Unsurveyed::Silent),
        };
        let mut primaries: Vec<_> = self.primaries().into_iter().map(|(_, shard)| shard).collect();
        let spares = view.spares.iter().map(|address| self.shard_at(address.clone()));
        primaries.extend(spares.filter(|spare| spare.first_slot().is_none()));
        let layout = (&view.ranges, &view.spares);
        Ok(Census {
            primaries,
            fingerprint: foldhash::quality::FixedState::default().hash_one(layout),
        })
    }

    /// False only if the cluster has been seen without this node.
    pub fn may_be_member(&self, node: &Node) -> bool {
        match &*self.findings.borrow() {
            Findings::View(view, _) => view.members().any(|one| *one == node.dialer().address()),
            _ => true,
        }
    }
}
