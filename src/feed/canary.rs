//! Where CONFIG GET is refused, as on most hosted Redis, a key of the sidecar's own is written in
//! every way to see whether each class of event arrives.

use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use super::{Channel, NoFeed, connect::Keeper};
use crate::upstream::{Link, Subscriber};

/// A write of each class, named as its event is. A DEL follows each, in the same packet.
const WRITES: [&[&str]; 6] = [
    &["set", ""],
    &["zadd", "0", ""],
    &["sadd", ""],
    &["rpush", ""],
    &["hset", "", ""],
    &["xadd", "*", "", ""],
];
const DELETE: &str = "del";
const ALL_SEEN: u8 = (1 << (WRITES.len() + 1)) - 1;

/// The feed link's subscriber. It keeps its own key's events and passes on the rest.
pub(super) struct Canary {
    key: Vec<u8>,
    channel: Vec<u8>,
    /// A bit for each of [`WRITES`], and one for [`DELETE`].
    seen: Mutex<u8>,
    pub next: OnceLock<Weak<dyn Subscriber>>,
}

impl Canary {
    pub fn new(link: &Link) -> Arc<Self> {
        let key = link.own_key(&format!("nearside:geo:canary:{:016x}", fastrand::u64(..))).to_vec();
        let channel = Channel::Events.name_in(false, 0, &key);
        Arc::new(Self { key, channel, seen: Mutex::default(), next: OnceLock::new() })
    }

    /// Succeeds if Redis sends keyspace events now.
    pub async fn sings(&self, keeper: &Keeper<'_>) -> Result<(), NoFeed> {
        keeper.on_feed().ask(&[&[b"SUBSCRIBE", &self.channel]], "SUBSCRIBE").await?;
        *self.seen.lock() = 0;
        let mut commands = Vec::new();
        for write in WRITES {
            let mut command: Vec<_> = write.iter().map(|word| word.as_bytes()).collect();
            command.insert(1, &self.key);
            commands.extend([command, vec![DELETE.as_bytes(), &self.key]]);
        }
        let commands: Vec<_> = commands.iter().map(Vec::as_slice).collect();
        keeper.ask(&commands, "CONFIG GET, and a test of keyspace events").await?;
        keeper.on_feed().ask(&[&[b"PING"]], "PING").await?;
        if *self.seen.lock() == ALL_SEEN { Ok(()) } else { Err(NoFeed::Silent) }
    }

    fn next(&self) -> Option<Arc<dyn Subscriber>> {
        self.next.get()?.upgrade()
    }
}

impl Subscriber for Canary {
    fn on_message(&self, channel: &[u8], payload: &[u8]) {
        if channel != self.channel {
            self.next().inspect(|next| next.on_message(channel, payload));
            return;
        }
        let mut events = WRITES.iter().map(|write| write[0]).chain([DELETE]);
        if let Some(class) = events.position(|event| event.as_bytes() == payload) {
            *self.seen.lock() |= 1 << class;
        }
    }

    fn on_flush(&self) {
        self.next().inspect(|next| next.on_flush());
    }
}
