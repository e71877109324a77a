//! SIGTERM: lets the clients go, then settles what the fleet is owed, all within one deadline.

use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::Sidecar;
use crate::{admin, frontend::Stage, topology::Topology};

/// How long a blocked command may still take, and how long each of the last two steps has.
const LONGEST_STEP: Duration = Duration::from_secs(1);
const LOOK_EVERY: Duration = Duration::from_millis(10);

impl Sidecar {
    /// Once `hurry` resolves, it waits for nothing but the release of its leases.
    pub(super) async fn shut_down(self, hurry: impl Future<Output = ()>) {
        let Self { dispatcher, mut events, drain, mut listeners, .. } = self;
        let (services, start) = (dispatcher.services(), Instant::now());
        let timeout = services.settings.process.shutdown_timeout;
        let (deadline, step) = (start + timeout, LONGEST_STEP.min(timeout / 4));
        tracing::info!(?timeout, "stopping: requests in flight are being finished");
        admin::begin_draining();
        drain.send_replace(Stage::Idle);
        events.stop();

        let stages = async {
            for (stage, at) in [(Stage::Blocked, start + step), (Stage::Busy, deadline - step * 2)]
            {
                sleep_until(at).await;
                drain.send_replace(stage);
            }
            sleep_until(deadline - step).await;
        };
        let hand_over = async || {
            if let Some(leases) = &services.leases {
                leases.hand_over().await;
            }
        };
        let in_order = async {
            tokio::select! {
                () = async { while listeners.join_next().await.is_some() {} } => {}
                () = stages => tracing::warn!("clients were cut off at shutdown_timeout"),
            }
            listeners.shutdown().await;
            tokio::join!(hand_over(), events.stopped(), async {
                // Each node's recovery sends them, as soon as it answers again.
                while owes_deletes(&services.topology) {
                    sleep(LOOK_EVERY).await;
                }
            });
        };
        tokio::select! {
            _ = timeout_at(deadline, in_order) => {}
            () = hurry => drop(timeout_at(deadline, hand_over()).await),
        }
        if owes_deletes(&services.topology) {
            tracing::error!(
                "Redis is still unavailable, so cache keys that were filled during the outage \
                 keep their older values until those expire"
            );
        }
    }
}

fn owes_deletes(topology: &Topology) -> bool {
    topology.shards().iter().any(|shard| shard.node.owes_deletes())
}
