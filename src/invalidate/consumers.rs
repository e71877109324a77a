//! The tasks that read the `[[events]]` tables.

use std::{sync::Arc, time::Duration};

use tokio::{sync::watch, task::JoinSet};

use super::RedisSink;
use crate::{
    config::{Address, Settings},
    control::new_token,
    events::{Consumer, SetupError},
    fill::leases::Leases,
    topology::Topology,
};

/// A member that cannot commit and leave in this time only has some events delivered again.
const TIME_TO_LEAVE: Duration = Duration::from_secs(3);

pub struct Consumers {
    tasks: JoinSet<()>,
    /// Dropped to stop them.
    running: watch::Sender<()>,
}

impl Consumers {
    /// Waits for neither Kafka nor Redis.
    pub fn start(
        settings: &Settings,
        topology: &Arc<Topology>,
        leases: Option<&Arc<Leases>>,
    ) -> Result<Self, SetupError> {
        let (mut tasks, running) = (JoinSet::new(), watch::Sender::new(()));
        for mut events in settings.events.iter().cloned() {
            // It shares no keys with other sidecars, so it must not share the events either.
            if let Address::Standalone { .. } = settings.upstream.address {
                events.group = format!("{}.{}", events.group, new_token());
            }
            let sink = RedisSink::new(settings, &events, topology, leases.cloned());
            let mut running = running.subscribe();
            let stop = async move { _ = running.changed().await };
            tasks.spawn(Consumer::new(&events)?.run(sink, stop));
        }
        Ok(Self { tasks, running })
    }

    pub async fn stop(self) {
        drop(self.running);
        if tokio::time::timeout(TIME_TO_LEAVE, self.tasks.join_all()).await.is_err() {
            tracing::warn!("Kafka did not answer in time; the last events will be delivered again");
        }
    }
}
