//! The consumer, speaking Kafka's protocol to librdkafka's mock cluster.

use std::{ops::Range, time::Duration};

use harness::eventually;
use rdkafka::{
    ClientConfig, Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer as _},
    mocking::MockCluster,
    producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer},
};
use tokio::{runtime::Runtime, sync::oneshot, task::JoinHandle};

use super::*;
use crate::events::Consumer;

const PARTITIONS: i32 = 4;
const PATIENCE: Duration = Duration::from_secs(30);

/// The cluster comes last, since the others need it in order to close.
struct Rig {
    runtime: Runtime,
    producer: BaseProducer,
    group: &'static str,
    cluster: MockCluster<'static, DefaultProducerContext>,
}

impl Rig {
    fn new(group: &'static str) -> Self {
        let cluster = MockCluster::new(1).unwrap();
        cluster.create_topic("places", PARTITIONS, 1).unwrap();
        let mut config = ClientConfig::new();
        let producer = config.set("bootstrap.servers", cluster.bootstrap_servers()).create();
        Self { runtime: Runtime::new().unwrap(), producer: producer.unwrap(), group, cluster }
    }

    fn settings(&self, more: &str) -> EventsSettings {
        let mut settings = settings(&format!("group = '{}'\n{more}", self.group));
        settings.brokers = vec![self.cluster.bootstrap_servers()];
        settings
    }

    fn join(&self, sink: &Recorder, settle: &str) -> Member {
        // The mock makes each rebalance last for most of a session.
        let quick = "['session.timeout.ms=3000', 'heartbeat.interval.ms=200']";
        let settings = self.settings(&format!("settle = '{settle}'\nproperties = {quick}"));
        let _context = self.runtime.enter();
        let (stop, stopped) = oneshot::channel::<()>();
        let run =
            Consumer::new(&settings).unwrap().run(sink.clone(), async { drop(stopped.await) });
        Member { stop, task: tokio::spawn(run) }
    }

    fn leave(&self, member: Member) {
        drop(member.stop);
        self.runtime.block_on(member.task).unwrap();
    }

    fn send(&self, ids: Range<usize>, to: Position) {
        for id in ids {
            let value = moved(id, to);
            let record = BaseRecord::<(), _>::to("places").payload(&value);
            self.producer.send(record.partition(id as i32 % PARTITIONS)).unwrap();
        }
        self.producer.flush(PATIENCE).unwrap();
    }

    fn committed(&self) -> i64 {
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", self.cluster.bootstrap_servers())
            .set("group.id", self.group);
        let mut all = TopicPartitionList::new();
        all.add_partition_range("places", 0, PARTITIONS - 1);
        let all =
            config.create::<BaseConsumer>().unwrap().committed_offsets(all, PATIENCE).unwrap();
        let count = |offset| if let Offset::Offset(count) = offset { count } else { 0 };
        all.elements().iter().map(|partition| count(partition.offset())).sum()
    }

    fn await_lag(&self, lag: f64) {
        eventually("the lag shows", || metric("events_lag", self.group) == Some(lag));
    }
}

struct Member {
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

fn await_deletes(sink: &Recorder, ids: Range<usize>, times: usize) {
    let is_done = |id| sink.deletes(&format!("place:{id}")) >= times;
    eventually("every place is deleted", || ids.clone().all(is_done));
}

#[test]
fn events_wait_uncommitted_while_the_sink_is_down() {
    let (rig, sink) = (Rig::new("outage"), Recorder::default());
    sink.down.store(true, SeqCst);
    let member = rig.join(&sink, "50ms");
    rig.send(0..1000, PARIS);
    rig.await_lag(1000.0);
    eventually("it keeps trying", || metric("events_retries_total", rig.group) > Some(15.0));
    assert_eq!(rig.committed(), 0);
    sink.down.store(false, SeqCst);
    await_deletes(&sink, 0..1000, 1);
    rig.await_lag(0.0);
    assert_eq!(rig.committed(), 1000);
    rig.leave(member);
}

#[test]
fn events_flow_again_after_the_broker_restarts() {
    let (rig, sink) = (Rig::new("restart"), Recorder::default());
    let member = rig.join(&sink, "500ms");
    rig.send(0..8, PARIS);
    await_deletes(&sink, 0..8, 1);
    rig.cluster.broker_down(1).unwrap();
    await_deletes(&sink, 0..8, 2);
    rig.cluster.broker_up(1).unwrap();
    rig.send(8..16, LIMA);
    await_deletes(&sink, 8..16, 2);
    eventually("all is committed", || rig.committed() == 16);
    rig.leave(member);
}

#[test]
fn an_unsettled_move_is_redelivered_and_still_finds_its_old_position() {
    let (rig, first) = (Rig::new("redelivery"), Recorder::default());
    first.places.lock().insert("0".into(), Some(PARIS));
    let member = rig.join(&first, "1h");
    rig.send(0..1, LIMA);
    await_deletes(&first, 0..1, 1);
    rig.leave(member);
    assert_eq!(rig.committed(), 0);

    let second = Recorder { places: first.places, ..Recorder::default() };
    let member = rig.join(&second, "50ms");
    eventually("it is committed", || rig.committed() == 1);
    assert_eq!((second.deletes(&search_at(PARIS)), second.place("0")), (2, Some(LIMA)));
    rig.leave(member);
}

#[test]
fn a_rebalance_hands_over_the_events_that_a_stuck_member_holds() {
    let (rig, stuck, healthy) = (Rig::new("rebalance"), Recorder::default(), Recorder::default());
    let seen = |sink: &Recorder| (0..4).filter(|id| sink.place(&id.to_string()).is_some()).count();
    stuck.down.store(true, SeqCst);
    let first = rig.join(&stuck, "50ms");
    rig.send(0..4, PARIS);
    eventually("all are read", || metric("events_total", rig.group) == Some(4.0));
    let second = rig.join(&healthy, "50ms");
    eventually("half are handed over", || seen(&healthy) == 2);
    stuck.down.store(false, SeqCst);
    eventually("all is committed", || rig.committed() == 4);
    assert_eq!((seen(&stuck), seen(&healthy)), (2, 2));

    rig.leave(first);
    rig.send(4..8, LIMA);
    await_deletes(&healthy, 4..8, 2);
    rig.leave(second);
}

#[test]
fn a_refused_property_is_named_without_its_value() {
    let rig = Rig::new("properties");
    let _context = rig.runtime.enter();
    for name in ["sasl.pasword", "security.protocol"] {
        let settings = rig.settings(&format!("properties = '{name}=secret'"));
        let error = Consumer::new(&settings).err().unwrap().to_string();
        assert!(error.contains(name) && !error.contains("secret"), "{error}");
    }
}
