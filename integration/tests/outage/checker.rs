//! Load that checks every reply, whatever happens to Redis meanwhile.
//!
//! Each client is the only writer of one list and of one cache key. Every value is
//! `OWNER:NUMBER` and is written once, so a reply shows whose it is and how old.

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use harness::{Client, Flavour, Redis, Request, Value, eventually};

const CLIENTS: usize = 4;
/// How many writes of each client count as progress.
const PROGRESS: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fate {
    Acknowledged,
    Refused,
    /// It may have run, and may yet run after later writes.
    Unknown,
}

/// The writes to one key.
#[derive(Default)]
struct Record {
    /// Indexed by the write's number.
    fates: Vec<Fate>,
    /// Writes below this number may have been lost by Redis itself.
    safe_from: usize,
}

impl Record {
    fn last_acknowledged(&self) -> Option<usize> {
        let acknowledged = |fate: &Fate| *fate == Fate::Acknowledged;
        self.fates.iter().rposition(acknowledged)
    }

    fn count(&self, fate: Fate) -> usize {
        self.fates.iter().filter(|one| **one == fate).count()
    }
}

#[derive(Default)]
struct Shared {
    lists: [Mutex<Record>; CLIENTS],
    cache_keys: [Mutex<Record>; CLIENTS],
    stop: AtomicBool,
}

fn lock(record: &Mutex<Record>) -> MutexGuard<'_, Record> {
    record.lock().expect("no client has found a fault")
}

pub struct Load {
    shared: Arc<Shared>,
    clients: Vec<JoinHandle<()>>,
}

impl Load {
    /// Returns once every client is making progress. `cache:*` should be cache keys.
    pub fn start(sidecar: SocketAddr) -> Self {
        let shared = Arc::<Shared>::default();
        let spawn = |id| {
            let shared = Arc::clone(&shared);
            let connection = Client::connect(sidecar);
            thread::spawn(move || {
                Worker {
                    id,
                    sidecar,
                    connection,
                }
                .run(&shared)
            })
        };
        let clients = (0..CLIENTS).map(spawn).collect();
        let load = Self { shared, clients };
        load.await_writes();
        load
    }

    pub fn await_writes(&self) {
        self.await_more(Fate::Acknowledged);
    }

    pub fn await_refusals(&self) {
        self.await_more(Fate::Refused);
    }

    fn await_more(&self, fate: Fate) {
        for list in &self.shared.lists {
            let goal = lock(list).count(fate) + PROGRESS;
            eventually(&format!("more writes are {fate:?}"), || {
                let failed = self.clients.iter().any(JoinHandle::is_finished);
                assert!(!failed, "a client found a fault");
                lock(list).count(fate) >= goal
            });
        }
    }

    /// Runs a fault in which Redis loses its data.
    pub fn losing_data(&self, fault: impl FnOnce()) {
        let lists = self.shared.lists.iter();
        lists.for_each(|list| lock(list).safe_from = usize::MAX);
        fault();
        for mut list in self.shared.lists.iter().map(lock) {
            list.safe_from = list.fates.len();
        }
    }

    /// Stops the clients, and compares what they were told with what Redis holds.
    pub fn finish(mut self, direct: &mut Client) {
        self.await_writes();
        self.shared.stop.store(true, Relaxed);
        for client in self.clients.drain(..) {
            client.join().expect("no client has found a fault");
        }
        for (owner, list) in self.shared.lists.iter().map(lock).enumerate() {
            let mut stored = HashSet::new();
            for value in direct.call(format!("LRANGE list:{owner} 0 -1")).items() {
                assert!(stored.insert(number(value, owner)), "{value:?} ran twice");
            }
            for (number, fate) in list.fates.iter().enumerate() {
                let is_right = match fate {
                    Fate::Acknowledged => stored.contains(&number) || number < list.safe_from,
                    Fate::Refused => !stored.contains(&number),
                    Fate::Unknown => true,
                };
                assert!(is_right, "{owner}:{number} was wrongly {fate:?}");
            }
        }
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.shared.stop.store(true, Relaxed);
    }
}

#[track_caller]
fn number(value: &Value, owner: usize) -> usize {
    let number = value.text().strip_prefix(&format!("{owner}:"));
    let number = number.and_then(|number| number.parse().ok());
    number.unwrap_or_else(|| panic!("{value:?} is the reply to another request"))
}

struct Worker {
    id: usize,
    sidecar: SocketAddr,
    connection: Client,
}

impl Worker {
    fn run(mut self, shared: &Shared) {
        let id = self.id;
        for round in (0..).take_while(|_| !shared.stop.load(Relaxed)) {
            self.write(&shared.lists[id], |value| push(id, value, round));
            // Repeated, so that some are hits.
            for owner in [id, round % CLIENTS].repeat(3) {
                let read = format!("LRANGE list:{owner} -1 -1");
                self.read(&shared.lists[owner], owner, read);
            }
            self.read(&shared.cache_keys[id], id, format!("GET cache:{id}"));
            self.write(&shared.cache_keys[id], |value| {
                vec![format!("SET cache:{id} {value}")]
            });
            thread::sleep(Duration::from_millis(1));
        }
    }

    fn write(&mut self, record: &Mutex<Record>, requests: impl FnOnce(&str) -> Vec<String>) {
        let number = lock(record).fates.len();
        lock(record).fates.push(Fate::Unknown);
        let fate = match self.exchange(&requests(&format!("{}:{number}", self.id))) {
            None => Fate::Unknown,
            Some(Value::Error(text)) if text.contains("may have run") => Fate::Unknown,
            Some(Value::Error(_) | Value::NullArray) => Fate::Refused,
            Some(Value::Int(_) | Value::Simple(_)) => Fate::Acknowledged,
            Some(Value::Array(results)) if matches!(results[..], [Value::Int(_)]) => {
                Fate::Acknowledged
            }
            Some(other) => panic!("{other:?} is the reply to another request"),
        };
        lock(record).fates[number] = fate;
    }

    fn read(&mut self, record: &Mutex<Record>, owner: usize, request: String) {
        let floor = lock(record).last_acknowledged();
        let value = match self.exchange(&[request]) {
            // A cache key may be missing at any moment.
            None | Some(Value::Error(_) | Value::NullBulk) => return,
            Some(Value::Array(mut last)) => last.pop(),
            value => value,
        };
        let record = lock(record);
        let Some(value) = value else {
            let is_lost = floor.is_some_and(|floor| floor >= record.safe_from);
            return assert!(!is_lost, "an empty list after {owner}:{floor:?}");
        };
        let number = number(&value, owner);
        let is_right = match record.fates[number] {
            Fate::Acknowledged => Some(number) >= floor,
            Fate::Refused => false,
            Fate::Unknown => true,
        };
        assert!(is_right, "read {value:?} after {floor:?} was acknowledged");
    }

    /// The reply to the last request, or `None` if the sidecar closed the connection.
    fn exchange(&mut self, requests: &[String]) -> Option<Value> {
        match self.try_exchange(requests) {
            Ok(reply) => Some(reply),
            Err(error) => {
                use ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
                let closed = matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof);
                assert!(closed, "no reply to {requests:?}: {error}");
                self.connection = Client::connect(self.sidecar);
                None
            }
        }
    }

    fn try_exchange(&mut self, requests: &[String]) -> io::Result<Value> {
        let bytes: Vec<_> = requests.iter().flat_map(Request::encode).collect();
        self.connection.try_send_bytes(&bytes)?;
        for _ in 1..requests.len() {
            self.connection.try_reply()?;
        }
        self.connection.try_reply()
    }
}

/// Each way that a write can take through the sidecar, in turn.
fn push(owner: usize, value: &str, round: usize) -> Vec<String> {
    let push = format!("RPUSH list:{owner} {value}");
    let script = "EVAL return(redis.call('RPUSH',KEYS[1],ARGV[1]))";
    let text = str::to_owned;
    match round % 4 {
        0 => vec![push],
        1 => vec![format!("{script} 1 list:{owner} {value}")],
        2 => vec![text("MULTI"), push, text("EXEC")],
        _ => vec![text("WATCH unused"), text("MULTI"), push, text("EXEC")],
    }
}

#[test]
#[should_panic(expected = "found a fault")]
fn it_notices_a_read_that_goes_back_in_time() {
    let redis = Redis::start(Flavour::any());
    let (load, mut direct) = (Load::start(redis.addr()), redis.client());
    eventually("a client stops", || {
        direct.call("RPUSH list:0 0:0");
        load.clients.iter().any(JoinHandle::is_finished)
    });
    load.finish(&mut direct);
}

#[test]
#[should_panic(expected = "0:0 was wrongly Acknowledged")]
fn it_notices_an_acknowledged_write_that_is_missing() {
    let redis = Redis::start(Flavour::any());
    let (load, mut direct) = (Load::start(redis.addr()), redis.client());
    direct.call("LPOP list:0");
    load.finish(&mut direct);
}
