//! What the clients do.

use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, SystemTime};

use harness::{Client, Value};

use super::client::{Connection, Step};
use super::load::Plan;
use super::places::{self, GUARDED, Id, PLACES, Read, Shape, Usage};
use super::register::{MILLISECOND, Moment, NEVER, SECOND};

const LOCK: &str = "{a}lock";
const LOCK_MILLIS: u64 = 300;
const UNLOCK: &str =
    "return(redis.call('GET',KEYS[1])==ARGV[1]and(redis.call('DEL',KEYS[1]))or(0))";
const RUN_ARGUMENTS: &str = "return(redis.call(unpack(ARGV)))";
/// A channel and a list. A note names a register that was just written, and the moment.
const NOTES: &str = "{notes}";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Reads, writes, locks and leaves notes.
    App,
    /// Sends long pipelines of reads.
    Reader,
    /// Repeats one read, and never rests or reconnects, so that it gets hits while a link is silent.
    Poller,
    Subscriber,
    Popper,
}

pub struct Player<'a> {
    pub connection: Connection<'a>,
    pub plan: &'a Plan,
    pub has_field_ttls: bool,
    pub number: usize,
}

impl Player<'_> {
    pub fn play(mut self, role: Role) {
        let mut subscription = None;
        let (mut polled, mut polled_until) = (0, 0);
        while !self.connection.record.is_over.load(Relaxed) {
            let is_resting = self.connection.record.resting.load(Relaxed) & (1 << self.number) != 0;
            match role {
                _ if is_resting && role != Role::Poller => thread::sleep(Duration::from_millis(10)),
                Role::App => self.act(),
                Role::Reader => self.read_many(),
                Role::Poller => {
                    if self.now() >= polled_until {
                        polled = self.place_where(|usage| usage == Usage::Busy);
                        polled_until = self.now() + 10 * SECOND;
                    }
                    self.connection.run(&[Step::Read(Read::of(polled))]);
                    thread::sleep(Duration::from_millis(2));
                }
                Role::Subscriber => self.listen(&mut subscription),
                Role::Popper => {
                    let pop = Step::Other(vec![format!("BLPOP {NOTES} 0.1")]);
                    if let Some(Value::Array(popped)) = self.connection.run(&[pop]) {
                        self.follow_note(&popped[1]);
                    }
                }
            }
            thread::sleep(match role {
                // A key that is written more often than it is read is not kept in L1.
                Role::App => self.plan.pause * 2 + Duration::from_millis(4),
                Role::Reader | Role::Poller => self.plan.pause,
                Role::Subscriber | Role::Popper => Duration::ZERO,
            });
            if role != Role::Poller && self.one_in(200) {
                self.connection.hang_up();
            }
        }
        self.connection.close_tally();
    }

    /// A search waits for the requests ahead of it, so only short pipelines have any.
    fn read_many(&mut self) {
        let is_short = self.one_in(2);
        let length = self.connection.rng.usize(
            1..=if is_short {
                8
            } else {
                self.plan.longest_pipeline
            },
        );
        let mut reads = Vec::new();
        while reads.len() < length {
            let id = self.any_place();
            if is_short || PLACES[id].shape != Shape::Member {
                reads.push(self.read(id));
            }
        }
        self.connection.run(&reads);
    }

    fn act(&mut self) {
        match self.connection.rng.u8(..10) {
            0 => self.write_under_lock(),
            1 => self.fill_on_a_miss(),
            2 => {
                let key = self.connection.tally_key();
                let count = Step::Count(self.any_way(&key, format!("INCR {key}")));
                let steps = [self.any_read(), count];
                self.connection.run(&steps);
            }
            3 | 4 => self.write_and_leave_a_note(),
            5 | 6 => {
                let id = self.any_place_to_write();
                let read = self.read(id);
                self.connection.run(&[read]);
                let write = self.write(id);
                self.connection.run(&[write]);
                let read = self.read(id);
                self.connection.run(&[read]);
            }
            _ => {
                let id = self.any_place_to_write();
                let mut steps = vec![self.read(id), self.write(id), self.read(id)];
                for _ in 0..self.connection.rng.u8(..6) {
                    let at = self.connection.rng.usize(..=steps.len());
                    steps.insert(at, self.any_read());
                }
                self.connection.run(&steps);
            }
        }
    }

    /// Whoever gets the lock has heard from Redis since the last holder let go of it.
    fn write_under_lock(&mut self) {
        let (record, token) = (self.connection.record, self.connection.rng.u64(..));
        let asked = self.now();
        let is_held_at =
            |now| now < asked + (LOCK_MILLIS - 5) * MILLISECOND && !record.erasing.reaches(asked);
        let lock = Step::Other(vec![format!("SET {LOCK} {token} NX PX {LOCK_MILLIS}")]);
        if self
            .connection
            .run(&[lock])
            .is_none_or(|reply| reply.is_nil())
        {
            return;
        }
        let let_go = record.lock_held_at.get();
        if is_held_at(self.now()) {
            self.connection.door.heard.raise(let_go);
        }
        self.connection.run(&[Step::Read(Read::of(GUARDED))]);
        let write = self.write(GUARDED);
        self.connection.run(&[write]);
        let now = self.now();
        if is_held_at(now) {
            record.lock_held_at.raise(now);
        }
        let unlock = format!("EVAL {UNLOCK} 1 {LOCK} {token}");
        self.connection.run(&[Step::Other(vec![unlock])]);
    }

    fn fill_on_a_miss(&mut self) {
        let id = self.place_where(|usage| usage == Usage::Cached);
        let found = self.connection.run(&[Step::Read(Read::of(id))]);
        if found.is_some_and(|found| found.is_nil()) || self.one_in(4) {
            let write = self.write(id);
            self.connection.run(&[write]);
        }
    }

    fn write_and_leave_a_note(&mut self) {
        let id = self.any_place_to_write();
        let write = self.write(id);
        self.connection.run(&[write]);
        let note = format!("{id}:{}", self.now());
        let commands = match self.one_in(2) {
            true => vec![format!("PUBLISH {NOTES} {note}")],
            false => vec![
                format!("LPUSH {NOTES} {note}"),
                format!("LTRIM {NOTES} 0 9"),
            ],
        };
        self.connection.run(&[Step::Other(commands)]);
    }

    fn listen(&mut self, subscription: &mut Option<Client>) {
        let Some(client) = subscription else {
            thread::sleep(Duration::from_millis(10));
            let subscribe = |mut client: Client| {
                let command = format!("SUBSCRIBE {NOTES}\r\n");
                client.try_send_bytes(command.as_bytes()).ok()?;
                Some(client)
            };
            return *subscription = self.connection.dial().and_then(subscribe);
        };
        if client.is_quiet_for(Duration::from_millis(50)) {
            return;
        }
        match client.try_read() {
            Ok(Value::Error(_)) | Err(_) => *subscription = None,
            Ok(message) if message.items()[0] == "message" => self.follow_note(&message.items()[2]),
            Ok(_) => {}
        }
    }

    fn follow_note(&mut self, note: &Value) {
        let (id, moment) = note.text().split_once(':').expect("a note");
        let moment = moment.parse().expect("a moment");
        self.connection.door.heard.raise(moment);
        let read = self.read(id.parse().expect("a register"));
        self.connection.run(&[read]);
    }

    fn write(&mut self, id: Id) -> Step {
        let (record, place) = (self.connection.record, &PLACES[id]);
        let deletes = matches!(place.usage, Usage::Deleted | Usage::Cached) && self.one_in(3);
        if place.usage == Usage::Expiring && (self.has_field_ttls || place.shape != Shape::Field) {
            let ttl = Duration::from_millis(self.connection.rng.u64(20..200));
            let unix = SystemTime::UNIX_EPOCH.elapsed().expect("the date") + ttl;
            let write = record.begin(id, self.now() + ttl.as_nanos() as Moment, false);
            let commands = [
                places::write(id, write.0),
                places::expire(id, unix.as_millis()),
            ];
            return Step::Write(transaction(commands), id, write);
        }
        let write = record.begin(id, NEVER, deletes);
        let commands = match (deletes, place.usage) {
            (true, _) => self.any_way(place.key, places::delete(id)),
            (false, Usage::Cached) => vec![places::write(id, write.0) + " EX 60"],
            (false, _) => self.any_way(place.key, places::write(id, write.0)),
        };
        Step::Write(commands, id, write)
    }

    /// One of the ways that a write can take through a sidecar.
    fn any_way(&mut self, key: &str, command: String) -> Vec<String> {
        match self.connection.rng.u8(..10) {
            0 => vec![format!("EVAL {RUN_ARGUMENTS} 1 {key} {command}")],
            1 if !self.plan.is_cluster => vec![format!("EVAL {RUN_ARGUMENTS} 0 {command}")],
            2 => transaction([command]),
            3 => [
                vec![format!("WATCH {key}:unwritten")],
                transaction([command]),
            ]
            .concat(),
            _ => vec![command],
        }
    }

    fn read(&mut self, id: Id) -> Step {
        Step::Read(Read::any(id, &mut self.connection.rng))
    }

    fn any_read(&mut self) -> Step {
        let id = self.any_place();
        self.read(id)
    }

    /// Not a cache key, since whoever misses one is expected to fill it.
    fn any_place(&mut self) -> Id {
        self.place_where(|usage| usage != Usage::Cached)
    }

    fn any_place_to_write(&mut self) -> Id {
        let wanted: &[_] = match self.connection.rng.u16(..500) {
            0 => &[Usage::Quiet],
            1..=15 => &[Usage::Expiring],
            _ => &[Usage::Busy, Usage::Deleted],
        };
        self.place_where(|usage| wanted.contains(&usage))
    }

    fn place_where(&mut self, is_wanted: impl Fn(Usage) -> bool) -> Id {
        let mut ids = std::iter::repeat_with(|| self.connection.rng.usize(..PLACES.len()));
        ids.find(|id| is_wanted(PLACES[*id].usage))
            .expect("a place")
    }

    fn one_in(&mut self, chances: u32) -> bool {
        self.connection.rng.u32(..chances) == 0
    }

    fn now(&self) -> Moment {
        self.connection.record.now()
    }
}

fn transaction(commands: impl IntoIterator<Item = String>) -> Vec<String> {
    let begun = ["MULTI".to_owned()].into_iter().chain(commands);
    begun.chain(["EXEC".to_owned()]).collect()
}
