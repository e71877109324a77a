//! The consumers of `[[events]]`, across reloads. A build without Kafka refuses those tables when
//! it reads the settings, and so has none.

use tokio::task::JoinSet;

use super::StartError;
#[cfg(feature = "kafka")]
use crate::{config::EventsSettings, events::Consumer, invalidate::Consumers};
use crate::{config::Settings, dispatch::Services};

#[derive(Default)]
pub(super) struct Events {
    #[cfg(feature = "kafka")]
    running: Option<Consumers>,
    /// Earlier consumers, which are committing and leaving their groups.
    leaving: JoinSet<()>,
}

#[cfg_attr(not(feature = "kafka"), allow(unused_variables))]
impl Events {
    /// Has librdkafka judge the properties, with no broker to connect to. Blocks.
    pub fn check(settings: &Settings) -> Result<(), StartError> {
        #[cfg(feature = "kafka")]
        for events in &settings.events {
            Consumer::new(&EventsSettings { brokers: Vec::new(), ..events.clone() })?;
        }
        Ok(())
    }

    /// Replaces the consumers. What the old ones have not committed is delivered to the new.
    pub fn follow(&mut self, services: &Services) -> Result<(), StartError> {
        #[cfg(feature = "kafka")]
        {
            let Services { settings, topology, leases, .. } = services;
            let new = Consumers::start(settings, topology, leases.as_ref())?;
            self.stop();
            self.running = Some(new);
        }
        Ok(())
    }

    pub fn stop(&mut self) {
        while self.leaving.try_join_next().is_some() {}
        #[cfg(feature = "kafka")]
        if let Some(consumers) = self.running.take() {
            self.leaving.spawn(consumers.stop());
        }
    }

    pub async fn stopped(self) {
        self.leaving.join_all().await;
    }
}
