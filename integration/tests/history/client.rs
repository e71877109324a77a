//! One connection, which sends steps as a pipeline and judges each reply as it comes.

use std::io::ErrorKind;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use harness::{Client, Request, Value};

use super::places::{Id, PLACES, Read};
use super::record::{Door, Kind, Knowledge, Record, Tally};
use super::register::{Fate, Moment, Version};

/// Keeps clients from spinning while there is no service.
const BACK_OFF: Duration = Duration::from_millis(5);
/// How a command may be turned down. Any other error is a fault.
const REFUSALS: &[&str] = &[
    "ERR nearside:",
    "BUSY",
    "CLUSTERDOWN",
    "EXECABORT",
    "LOADING",
    "MASTERDOWN",
    "NOREPLICAS",
    "READONLY",
    "TRYAGAIN",
    "UNBLOCKED",
];
const REFUSALS_TO_DIRECT_CLIENTS: &[&str] = &["MOVED", "ASK", "CROSSSLOT"];

pub enum Step {
    Read(Read),
    /// The commands, and the write's version and time from [`Record::begin`].
    Write(Vec<String>, Id, (Version, Moment)),
    /// Increments this connection's tally. A pipeline has one at most.
    Count(Vec<String>),
    /// Commands that Redis itself must answer.
    Other(Vec<String>),
}

impl Step {
    fn commands(&self) -> &[String] {
        match self {
            Self::Read(read) => std::slice::from_ref(&read.command),
            Self::Write(commands, ..) | Self::Count(commands) | Self::Other(commands) => commands,
        }
    }
}

pub struct Connection<'a> {
    pub record: &'a Record,
    pub door: &'a Door,
    pub rng: Rng,
    client: Option<Client>,
    tally: Option<Tally>,
    /// On a cluster, a pipeline keeps the order of each key only.
    is_cluster: bool,
}

impl<'a> Connection<'a> {
    pub fn new(record: &'a Record, door: &'a Door, rng: Rng, is_cluster: bool) -> Self {
        Self {
            record,
            door,
            rng,
            client: None,
            tally: None,
            is_cluster,
        }
    }

    /// Speaks either protocol, as either user if Redis has two.
    pub fn dial(&mut self) -> Option<Client> {
        let addr = self.rng.choice(self.door.addrs.lock().clone())?;
        let mut client = Client::try_connect(addr).ok()?;
        for (greeting, one_in) in [("AUTH other other", 4), ("HELLO 3", 2)] {
            if self.rng.u8(..one_in) == 0 {
                client.try_call(greeting).ok()?;
            }
        }
        Some(client)
    }

    pub fn hang_up(&mut self) {
        self.client = None;
    }

    pub fn tally_key(&mut self) -> String {
        let tally = self.tally.get_or_insert_with(|| Tally {
            key: format!("tally:{{{}}}", self.rng.u64(..)),
            started: self.record.now(),
            acknowledged: 0,
            is_in_doubt: false,
        });
        tally.key.clone()
    }

    pub fn close_tally(&mut self) {
        self.record.tallies.lock().extend(self.tally.take());
    }

    /// Gives the last reply, unless that was an error or never came.
    pub fn run(&mut self, steps: &[Step]) -> Option<Value> {
        if self.client.is_none() {
            self.client = self.dial();
        }
        let mut known: Vec<_> = (0..PLACES.len())
            .map(|id| self.door.knowledge(id))
            .collect();
        let commands = steps.iter().flat_map(Step::commands);
        let bytes = commands.map(Request::encode).collect::<Vec<_>>().concat();
        let sent = self.record.now();
        self.client
            .take_if(|client| client.try_send_bytes(&bytes).is_err());

        let (mut last, mut heard) = (None, 0);
        for step in steps {
            let reply = self.reply_to(step.commands());
            let fate = self.fate_of(step, reply.as_ref());
            last = reply.filter(|_| fate == Fate::Acknowledged);
            let answered = last.as_ref().map_or(0, |_| step.commands().len() as u64);
            self.record.operations.fetch_add(answered, Relaxed);
            match (step, &last) {
                (Step::Read(read), Some(reply)) => {
                    let shown = self.judge(read, reply, sent, &mut known, heard);
                    heard = heard.max(if self.is_cluster { 0 } else { shown });
                }
                (&Step::Write(_, id, write), reply) => {
                    self.record.settle(self.door, id, write, fate);
                    self.count(fate);
                    reply
                        .iter()
                        .for_each(|_| known[id].wrote = known[id].wrote.max(write.1));
                }
                (Step::Count(_), reply) => self.judge_tally(fate, reply.as_ref()),
                (Step::Other(_), Some(_)) => self.door.heard.raise(sent),
                (Step::Read(_) | Step::Other(_), None) => {}
            }
        }
        if last.is_none() {
            thread::sleep(BACK_OFF);
            // A direct client may be at a replica.
            self.client
                .take_if(|_| self.door.kind == Kind::Direct && self.rng.u8(..8) == 0);
        }
        last
    }

    /// Gives when the latest write that the reply shows was sent.
    fn judge(
        &self,
        read: &Read,
        reply: &Value,
        sent: Moment,
        known: &mut [Knowledge],
        heard: Moment,
    ) -> Moment {
        let mut latest = 0;
        for (&id, version) in read.ids.iter().zip(read.versions(reply)) {
            let known = &mut known[id];
            known.heard = known.heard.max(heard);
            match self.record.read(self.door, (id, version), (sent, *known)) {
                Ok(shown) => (known.showed, latest) = (known.showed.max(shown), latest.max(shown)),
                Err(fault) => panic!(
                    "{fault}\n{} was sent to {:?} ({:?}) at {sent}, and gave {version:?} for {id}",
                    read.command,
                    self.door.addrs.lock(),
                    self.door.kind,
                ),
            }
        }
        latest
    }

    fn judge_tally(&mut self, fate: Fate, reply: Option<&Value>) {
        let mut tally = self.tally.take().expect("a tally");
        if self.record.erasing.reaches(tally.started) {
            return;
        }
        if let Some(reply) = reply {
            tally.acknowledged += 1;
            let count = if let Value::Array(results) = reply {
                &results[0]
            } else {
                reply
            };
            assert!(
                *count == tally.acknowledged,
                "promise 6: {tally:?} is {count:?}"
            );
        }
        tally.is_in_doubt = fate == Fate::Unknown;
        self.tally = Some(tally);
        if fate == Fate::Unknown {
            self.close_tally();
        }
    }

    fn count(&self, fate: Fate) {
        match fate {
            Fate::Acknowledged => self.door.acknowledged.fetch_add(1, Relaxed),
            Fate::Refused => self.door.refused.fetch_add(1, Relaxed),
            Fate::Unknown => 0,
        };
    }

    /// The reply to the last of the commands, or `None` if the connection has closed.
    fn reply_to(&mut self, commands: &[String]) -> Option<Value> {
        let mut last = None;
        for command in commands {
            match self.client.as_mut()?.try_reply() {
                Ok(reply) => last = Some(reply),
                Err(error) => {
                    use ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
                    let closed =
                        matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof);
                    assert!(closed, "no reply to {command}: {error}");
                    self.hang_up();
                    return None;
                }
            }
        }
        last
    }

    fn fate_of(&self, step: &Step, reply: Option<&Value>) -> Fate {
        match reply {
            None => Fate::Unknown,
            Some(Value::Error(text)) if text.contains("may have run") => Fate::Unknown,
            Some(Value::Error(text)) => {
                let is_direct = self.door.kind == Kind::Direct;
                let more = REFUSALS_TO_DIRECT_CLIENTS.iter().filter(|_| is_direct);
                let mut refusals = REFUSALS.iter().chain(more);
                assert!(
                    refusals.any(|code| text.starts_with(code)),
                    "promise 1: {text}"
                );
                Fate::Refused
            }
            // A transaction under WATCH, while its slot moves.
            Some(nil) if nil.is_nil() && matches!(step, Step::Write(..) | Step::Count(_)) => {
                Fate::Refused
            }
            Some(_) => Fate::Acknowledged,
        }
    }
}
