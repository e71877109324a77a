//! Two sidecars in front of one Redis, and the steps that the tests share.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use harness::{
    Client, Flavour, Redis, Request, Sidecar, SidecarBuilder, eventually, eventually_some,
};

use crate::support::nearside;

/// Rule fields under which neither a wait nor a lease ends during a test.
pub const ENDLESS: &str = "wait = '60s'; lease = '120s'";
/// Rule fields under which a lease soon lapses, and a wait does not end by itself.
pub const BRIEF_LEASE: &str = "wait = '60s'; lease = '400ms'";
/// Rule fields under which a wait soon gives nil, and a lease does not lapse.
pub const BRIEF_WAIT: &str = "wait = '50ms'; lease = '120s'";

/// The two sidecars. Holders are usually `HERE`.
pub const HERE: usize = 0;
pub const THERE: usize = 1;
pub const EITHER: [usize; 2] = [HERE, THERE];

pub const LOCKS: &str = "nearside:lock:*";

/// How long a client is watched for an answer that must not come.
const A_MOMENT: Duration = Duration::from_millis(10);

/// A sidecar whose rule `pages` declares `cache:*`, with further fields separated by semicolons.
pub fn with_rule(fields: &str) -> SidecarBuilder {
    let fields = fields.replace(';', "\n");
    nearside().config(format!(
        "[[rule]]\nname = 'pages'\nkeys = 'cache:*'\ncache = true\n{fields}\n"
    ))
}

pub struct Fleet {
    pub sidecars: [Sidecar; 2],
    pub redis: Redis,
    /// A connection that bypasses the sidecars.
    pub direct: Client,
}

impl Fleet {
    pub fn start(fields: &str) -> Self {
        Self::on(Flavour::any(), fields)
    }

    pub fn on(flavour: Flavour, fields: &str) -> Self {
        Self::around(Redis::start(flavour), |redis, _| {
            with_rule(fields).upstream(redis.url())
        })
    }

    pub fn around(redis: Redis, sidecar: impl Fn(&Redis, usize) -> SidecarBuilder) -> Self {
        let sidecars = EITHER.map(|side| sidecar(&redis, side).start());
        for sidecar in &sidecars {
            // Gets a sidecar's one-off work done, which on a busy machine can outlast a brief wait.
            assert_eq!(sidecar.client().call("DEL cache:warm-up page:warm-up"), 0);
        }
        Self {
            sidecars,
            direct: redis.client(),
            redis,
        }
    }

    pub fn client(&self, side: usize) -> Client {
        self.sidecars[side].client()
    }

    /// A field of `INFO nearside`, summed over the sidecars.
    #[track_caller]
    pub fn count(&self, name: &str) -> u64 {
        EITHER.map(|side| self.count_on(side, name)).iter().sum()
    }

    #[track_caller]
    pub fn count_on(&self, side: usize, name: &str) -> u64 {
        self.sidecars[side].info().number(name)
    }

    /// A new client that has been given the nil for `key`.
    #[track_caller]
    pub fn miss(&self, side: usize, key: &str) -> Client {
        let mut client = self.client(side);
        assert_nil(&mut client, key);
        client
    }

    /// A new client that is waiting for `key`.
    #[track_caller]
    pub fn waiter(&self, side: usize, key: &str) -> Client {
        let mut client = self.client(side);
        self.wait_in(side, &mut client, ["GET", key]);
        client
    }

    #[track_caller]
    pub fn wait_in(&self, side: usize, client: &mut Client, read: impl Request) {
        wait_in(&self.sidecars[side], client, read);
    }

    /// Checks that Redis has no `key`, and that its last fill was counted as voided.
    #[track_caller]
    pub fn assert_dropped(&mut self, key: &str) {
        assert_eq!(self.direct.call(["EXISTS", key]), 0, "{key} was kept");
        eventually("a voided fill is counted", || {
            self.count("voided_fills") > 0
        });
    }

    /// Has `holder` fill `key`, and checks that Redis and every waiter get the value.
    #[track_caller]
    pub fn assert_fills(&mut self, holder: &mut Client, key: &str, waiters: &mut [Client]) {
        holder.ok(["SET", key, "value"]);
        assert_eq!(self.direct.call(["GET", key]), "value");
        for waiter in waiters {
            assert_eq!(waiter.reply(), "value");
        }
    }

    /// One whole lease on a missing `key`, with a waiter on each sidecar.
    #[track_caller]
    pub fn assert_one_filler(&mut self, key: &str) {
        let mut holder = self.miss(HERE, key);
        let mut waiters = EITHER.map(|side| self.waiter(side, key));
        self.assert_fills(&mut holder, key, &mut waiters);
    }

    /// What is left without a fleet-wide lock: a filler and a waiter on each sidecar.
    /// `mend` runs before the fill.
    #[track_caller]
    pub fn assert_one_filler_each(&mut self, key: &str, mend: impl FnOnce(&mut Self)) {
        let mut holders = EITHER.map(|side| self.miss(side, key));
        let mut waiters = EITHER.map(|side| self.waiter(side, key));
        for side in EITHER {
            assert!(self.count_on(side, "lease_fallbacks") > 0);
        }
        mend(self);
        self.assert_fills(&mut holders[HERE], key, &mut waiters);
    }
}

/// Sends `read`, and returns once `sidecar` has made it wait.
#[track_caller]
pub fn wait_in(sidecar: &Sidecar, client: &mut Client, read: impl Request) {
    let waits = || sidecar.info().number("lease_waits");
    let before = waits();
    client.send(read);
    eventually("the read waits", || {
        let is_counted = waits() > before;
        assert_waiting(client);
        is_counted
    });
}

#[track_caller]
pub fn assert_nil(client: &mut Client, key: &str) {
    let reply = client.call(["GET", key]);
    assert!(reply.is_nil(), "{key} is {reply:?}");
}

#[track_caller]
pub fn assert_waiting(client: &mut Client) {
    assert!(
        client.is_quiet_for(A_MOMENT),
        "answered {:?}",
        client.try_read()
    );
}

/// Waits until one of `readers` gets the nil, and takes it from the rest, who must be waiting.
#[track_caller]
pub fn next_holder(readers: &mut Vec<Client>) -> Client {
    let first = eventually_some("a reader is answered", || {
        let glance = Duration::from_millis(1);
        readers
            .iter_mut()
            .position(|reader| !reader.is_quiet_for(glance))
    });
    let mut holder = readers.remove(first);
    let reply = holder.reply();
    assert!(reply.is_nil(), "{reply:?}");
    readers.iter_mut().for_each(assert_waiting);
    holder
}

/// The names that match `pattern` on the server that `client` talks to.
pub fn keys(client: &mut Client, pattern: &str) -> Vec<String> {
    let names = client.call(["KEYS", pattern]);
    names
        .items()
        .iter()
        .map(|name| name.text().to_owned())
        .collect()
}

/// Repeats an attempt that a slow machine can spoil, each time with a cache key of its own.
#[track_caller]
pub fn with_new_key<T>(what: &str, mut attempt: impl FnMut(&str) -> Option<T>) -> T {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    eventually_some(what, || {
        attempt(&format!("cache:try:{}", NEXT.fetch_add(1, Relaxed)))
    })
}
