//! One topic on librdkafka's mock cluster, which speaks Kafka's protocol on a loopback port.
//! The benchmark and the example use this file too.

use harness::{PATIENCE, eventually};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

pub const TOPIC: &str = "places";
const PARTITIONS: i32 = 4;

/// The cluster comes last, since its clients need it in order to close.
pub struct Kafka {
    producer: BaseProducer,
    /// For a client that reads the group's offsets, without joining it.
    observer: ClientConfig,
    pub cluster: MockCluster<'static, DefaultProducerContext>,
}

impl Kafka {
    /// `group` is the sidecars' consumer group.
    pub fn start(group: &str) -> Self {
        let cluster = MockCluster::new(1).expect("a mock cluster");
        cluster.create_topic(TOPIC, PARTITIONS, 1).expect("a topic");
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", cluster.bootstrap_servers());
        config.set("reconnect.backoff.max.ms", "200");
        let mut observer = config.clone();
        observer.set("group.id", group);
        Self {
            producer: config.set("linger.ms", "0").create().expect("a producer"),
            observer,
            cluster,
        }
    }

    /// Does not wait for the broker. The key picks the partition, and no value is a tombstone.
    pub fn send(&self, key: &str, value: Option<&str>) {
        let mut record = BaseRecord::to(TOPIC).key(key);
        record.payload = value;
        self.producer.send(record).expect("room for an event");
    }

    /// Waits until the broker has all that was sent.
    pub fn flush(&self) {
        self.producer.flush(PATIENCE).expect("the broker answers");
    }

    /// How many events the group has committed.
    #[allow(dead_code, reason = "only the tests ask")]
    pub fn committed(&self) -> usize {
        committed(&self.observer())
    }

    #[track_caller]
    pub fn await_committed(&self, events: usize) {
        self.flush();
        let observer = self.observer();
        eventually("the events are committed", || {
            committed(&observer) >= events
        });
    }

    /// A new one each time, since one that is no member does not recover from a broker's restart.
    fn observer(&self) -> BaseConsumer {
        self.observer.create().expect("a consumer")
    }
}

fn committed(observer: &BaseConsumer) -> usize {
    let mut all = TopicPartitionList::new();
    all.add_partition_range(TOPIC, 0, PARTITIONS - 1);
    let all = observer
        .committed_offsets(all, PATIENCE)
        .expect("the group's offsets");
    let count = |offset| match offset {
        Offset::Offset(count) => count as usize,
        _ => 0,
    };
    all.elements().iter().map(|it| count(it.offset())).sum()
}
