//! Clients that check every reply, whatever happens to Redis meanwhile.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use fastrand::Rng;
use harness::{Client, Value, eventually};

use super::client::Connection;
use super::record::{Door, Kind, Record};
use super::roles::{Player, Role};

/// How many writes through each door count as progress.
const PROGRESS: u64 = 20;
const AT_A_SIDECAR: &[Role] = &[
    Role::App,
    Role::App,
    Role::Reader,
    Role::Poller,
    Role::Subscriber,
    Role::Popper,
];
const AT_REDIS: &[Role] = &[Role::App, Role::App];

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// Fixes what each client chooses to do, though not how their commands interleave.
    pub seed: u64,
    /// Between two turns of one client.
    pub pause: Duration,
    pub longest_pipeline: usize,
    pub is_cluster: bool,
}

impl Default for Plan {
    fn default() -> Self {
        Self {
            seed: super::seed(),
            pause: Duration::from_millis(2),
            longest_pipeline: 32,
            is_cluster: false,
        }
    }
}

pub struct Load {
    pub record: Arc<Record>,
    clients: Vec<JoinHandle<()>>,
}

impl Load {
    /// Through one sidecar, for which `cache:*` may be cache keys.
    pub fn start(sidecar: SocketAddr) -> Self {
        Self::through(
            vec![Door::new(Kind::Ordered, vec![sidecar])],
            Plan::default(),
        )
    }

    /// Returns once writes go through every door.
    pub fn through(doors: Vec<Door>, plan: Plan) -> Self {
        let about = Client::connect(doors[0].addrs.lock()[0]).call("COMMAND INFO HPEXPIREAT");
        let has_field_ttls = !about.items()[0].is_nil();
        let (record, mut rng) = (Arc::new(Record::new(doors)), Rng::with_seed(plan.seed));
        let mut clients = Vec::new();
        for (index, door) in record.doors.iter().enumerate() {
            for &role in if door.kind == Kind::Direct {
                AT_REDIS
            } else {
                AT_A_SIDECAR
            } {
                let (record, rng, number) = (Arc::clone(&record), rng.fork(), clients.len());
                let thread = thread::Builder::new().name(format!("{role:?} at door {index}"));
                let play = move || {
                    let door = &record.doors[index];
                    let connection = Connection::new(&record, door, rng, plan.is_cluster);
                    Player {
                        connection,
                        plan: &plan,
                        has_field_ttls,
                        number,
                    }
                    .play(role);
                };
                clients.push(thread.spawn(play).expect("a thread"));
            }
        }
        let load = Self { record, clients };
        load.await_writes();
        load
    }

    pub fn operations(&self) -> u64 {
        self.record.operations.load(Relaxed)
    }

    #[track_caller]
    pub fn assert_no_fault(&self) {
        let has_stopped = self.clients.iter().any(JoinHandle::is_finished);
        assert!(!has_stopped, "a client found a fault");
    }

    pub fn await_writes(&self) {
        self.await_more("more writes are acknowledged", |door| &door.acknowledged);
    }

    pub fn await_refusals(&self) {
        self.await_more("more writes are refused", |door| &door.refused);
    }

    fn await_more(&self, what: &str, counter: impl Fn(&Door) -> &AtomicU64) {
        let counters = self.record.doors.iter().map(counter);
        let goals: Vec<_> = counters
            .map(|one| (one, one.load(Relaxed) + PROGRESS))
            .collect();
        eventually(what, || {
            self.assert_no_fault();
            goals.iter().all(|(one, goal)| one.load(Relaxed) >= *goal)
        });
    }

    /// Runs a fault in which Redis loses its data.
    pub fn losing_data(&self, fault: impl FnOnce()) {
        self.record.erase(fault);
    }

    /// Stops the clients, and compares what they were told with what Redis holds.
    pub fn finish(self, direct: &mut Client) {
        self.finish_with(|key| direct.call(["GET", key]));
    }

    /// `get` reads a key from Redis itself.
    pub fn finish_with(mut self, mut get: impl FnMut(&str) -> Value) {
        self.await_writes();
        self.record.is_over.store(true, Relaxed);
        for client in self.clients.drain(..) {
            assert!(client.join().is_ok(), "a client found a fault");
        }
        let tallies = self.record.tallies.lock();
        for tally in tallies
            .iter()
            .filter(|one| !self.record.erasing.reaches(one.started))
        {
            let stored = Some(get(&tally.key)).filter(|value| !value.is_nil());
            let unanswered = stored.map_or(0, |value| value.int()) - tally.acknowledged;
            let is_right = (0..=i64::from(tally.is_in_doubt)).contains(&unanswered);
            assert!(is_right, "promise 6: {tally:?} is off by {unanswered}");
        }
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.record.is_over.store(true, Relaxed);
    }
}
