//! One member of the fleet's consumer group.

use std::{
    collections::BTreeMap,
    pin::pin,
    task::{Context, Poll, Waker},
    time::Duration,
};

use metrics::Gauge;
use parking_lot::Mutex;
use rdkafka::{
    ClientConfig, ClientContext, Message, Offset, Statistics, TopicPartitionList,
    config::RDKafkaLogLevel,
    consumer::{BaseConsumer, Consumer as _, ConsumerContext, Rebalance, StreamConsumer},
    error::{KafkaError, KafkaResult},
    message::BorrowedMessage,
};

use super::{
    Sink,
    backlog::{self, BATCH, Backlog},
};
use crate::{
    clock::Time,
    config::EventsSettings,
    telemetry::{self, Throttle},
};

/// The longest wait for a message, after which a rebalance is noticed.
const TICK: Duration = Duration::from_millis(100);
/// Well under the time for which the group lets a member not poll.
const STEP_TIMEOUT: Duration = Duration::from_secs(60);

/// The operator's properties come after these.
const DEFAULTS: [(&str, &str); 13] = [
    ("client.id", "nearside"),
    // Commits in the background, but only the offsets that are stored once an event has settled.
    ("enable.auto.commit", "true"),
    ("enable.auto.offset.store", "false"),
    ("auto.commit.interval.ms", "1000"),
    // Starting at the end would lose the events between a first start and a first commit.
    ("auto.offset.reset", "earliest"),
    ("partition.assignment.strategy", "cooperative-sticky"),
    // librdkafka's own waits would each leave keys stale for from seconds to minutes.
    ("session.timeout.ms", "10000"),
    ("reconnect.backoff.max.ms", "1000"),
    ("topic.metadata.refresh.interval.ms", "10000"),
    ("fetch.wait.max.ms", "100"),
    ("fetch.queue.backoff.ms", "10"),
    ("queued.max.messages.kbytes", "8192"),
    ("statistics.interval.ms", "1000"),
];

#[derive(Debug, thiserror::Error)]
#[error("events: {0}")]
pub struct SetupError(String);

impl From<KafkaError> for SetupError {
    fn from(error: KafkaError) -> Self {
        Self(match error {
            // librdkafka's own text may quote the value.
            KafkaError::ClientConfig(_, cause, name, _) if cause.contains("build") => {
                format!("the property {name} needs a build with the Cargo feature kafka-tls")
            }
            KafkaError::ClientConfig(_, _, name, _) => {
                format!("librdkafka has no property {name}, or refuses its value")
            }
            error => error.to_string(),
        })
    }
}

pub struct Consumer {
    kafka: StreamConsumer<Member>,
    backlog: Backlog,
}

impl Consumer {
    /// Checks the properties and starts to join the group, without waiting. Needs a Tokio runtime.
    pub fn new(settings: &EventsSettings) -> Result<Self, SetupError> {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", settings.brokers.join(","));
        config.set("group.id", &settings.group).set_log_level(RDKafkaLogLevel::Warning);
        let given = settings.properties.iter().map(|given| (&*given.name, &*given.value));
        for (name, value) in DEFAULTS.into_iter().chain(given) {
            config.set(name, value);
        }
        let help = "Events in this sidecar's partitions that are not yet committed.";
        let member = Member {
            topic: settings.topic.clone(),
            revoked: Mutex::default(),
            lag: telemetry::gauge("events_lag", help, &backlog::labels(settings)),
            kafka_log: Throttle::default(),
        };
        let kafka: StreamConsumer<_> = config.create_with_context(member)?;
        kafka.subscribe(&[&settings.topic])?;
        Ok(Self { kafka, backlog: Backlog::new(settings) })
    }

    /// Serves until `stop`, whatever fails. Then it commits what has settled
    /// and leaves, which can take as long as the session's timeout if Kafka is down.
    pub async fn run(mut self, sink: impl Sink, stop: impl Future<Output = ()>) {
        tokio::select! {
            () = self.serve(&sink) => {}
            () = stop => {}
        }
        // Leaving the group blocks.
        let _ = tokio::task::spawn_blocking(|| drop(self)).await;
    }

    async fn serve(&mut self, sink: &impl Sink) {
        let (mut paused, sink_log) = (false, Throttle::default());
        loop {
            // Kafka is polled even while the sink is down, or the group would wait for this member.
            let wait = self.backlog.due().since(Time::now());
            self.receive(wait.min(TICK)).await;
            if paused || self.backlog.is_full() {
                paused = self.backlog.is_full();
                self.kafka.context().report(self.set_paused(paused));
            }
            if self.backlog.due() <= Time::now() {
                let cause = match tokio::time::timeout(STEP_TIMEOUT, self.backlog.step(sink)).await
                {
                    Ok(progress) => {
                        self.kafka.context().report(self.store(progress.offsets));
                        progress.outcome.err().map(|error| error.to_string())
                    }
                    Err(timeout) => {
                        self.backlog.note_failure();
                        Some(timeout.to_string())
                    }
                };
                if let Some(cause) = cause.filter(|_| sink_log.allows(Time::now())) {
                    let topic = &self.kafka.context().topic;
                    tracing::warn!(topic, cause, "events wait for Redis");
                }
            }
            tokio::task::yield_now().await;
        }
    }

    /// Waits for one message at most, and takes those that have come with it.
    async fn receive(&mut self, wait: Duration) {
        let Self { kafka, backlog } = self;
        let member = kafka.context();
        if !wait.is_zero() {
            member.accept(tokio::time::timeout(wait, kafka.recv()).await.ok(), backlog);
        }
        for _ in 1..BATCH {
            match pin!(kafka.recv()).poll(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(message) => member.accept(Some(message), backlog),
                Poll::Pending => return member.accept(None, backlog),
            }
        }
    }

    fn set_paused(&self, paused: bool) -> KafkaResult<()> {
        let partitions = self.kafka.assignment()?;
        if paused { self.kafka.pause(&partitions) } else { self.kafka.resume(&partitions) }
    }

    fn store(&self, offsets: BTreeMap<i32, i64>) -> KafkaResult<()> {
        let (mut list, topic) = (TopicPartitionList::new(), &self.kafka.context().topic);
        for (&partition, &offset) in &offsets {
            list.add_partition_offset(topic, partition, Offset::Offset(offset))?;
        }
        if offsets.is_empty() { Ok(()) } else { self.kafka.store_offsets(&list) }
    }
}

/// Takes librdkafka's callbacks, which run inside a poll.
struct Member {
    topic: String,
    revoked: Mutex<Vec<i32>>,
    lag: Gauge,
    kafka_log: Throttle,
}

impl Member {
    /// Takes what a poll gave, after the revocations that came before it.
    fn accept(&self, polled: Option<KafkaResult<BorrowedMessage<'_>>>, backlog: &mut Backlog) {
        self.revoked.lock().drain(..).for_each(|partition| backlog.revoke(partition));
        match polled {
            Some(Ok(it)) => backlog.push(it.partition(), it.offset(), it.key(), it.payload()),
            Some(Err(error)) => self.report(Err(error)),
            None => {}
        }
    }

    fn report(&self, outcome: KafkaResult<()>) {
        if let Err(error) = outcome {
            self.warn(&error.to_string());
        }
    }

    fn warn(&self, cause: &str) {
        if self.kafka_log.allows(Time::now()) {
            tracing::warn!(topic = self.topic, cause, "trouble with Kafka");
        }
    }
}

impl ClientContext for Member {
    fn log(&self, _: RDKafkaLogLevel, _: &str, message: &str) {
        self.warn(message);
    }

    fn error(&self, _: KafkaError, reason: &str) {
        self.warn(reason);
    }

    fn stats(&self, statistics: Statistics) {
        let partitions = statistics.topics.values().flat_map(|topic| topic.partitions.values());
        let lags = partitions.filter(|partition| partition.desired).map(|partition| {
            partition.hi_offset - partition.committed_offset.max(partition.lo_offset).max(0)
        });
        self.lag.set(lags.map(|lag| lag.max(0)).sum::<i64>() as f64);
    }
}

impl ConsumerContext for Member {
    fn pre_rebalance(&self, _: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        if let Rebalance::Revoke(partitions) = rebalance {
            self.revoked.lock().extend(partitions.elements().iter().map(|gone| gone.partition()));
        }
    }
}
