//! A sidecar with a relay between it and Redis, and the steps that many tests share.

use std::thread;
use std::time::Duration;

use harness::{
    Client, Direction, Flavour, Link, Redis, Relay, Request, Sidecar, SidecarBuilder, Value,
    eventually, eventually_some,
};

use super::late_pushes::LatePushes;
use crate::support::{nearside, warm};

/// Long enough for a client to get a stale hit in, and too short to make the heartbeat stale.
pub const LAG: Duration = Duration::from_millis(100);

pub struct Relayed {
    pub sidecar: Sidecar,
    _late_pushes: Option<LatePushes>,
    pub relay: Relay,
    pub redis: Redis,
    /// A connection to the sidecar.
    pub app: Client,
    /// A connection that bypasses it.
    pub direct: Client,
}

impl Relayed {
    pub fn start() -> Self {
        Self::with(nearside())
    }

    pub fn with(sidecar: SidecarBuilder) -> Self {
        Self::assemble(Flavour::any(), sidecar, false)
    }

    /// Each invalidation, and all behind it, arrives [`LAG`] after what was ahead of it.
    pub fn with_late_pushes(flavour: Flavour, sidecar: SidecarBuilder) -> Self {
        Self::assemble(flavour, sidecar, true)
    }

    fn assemble(flavour: Flavour, sidecar: SidecarBuilder, late_pushes: bool) -> Self {
        let redis = Redis::start(flavour);
        let relay = Relay::start(redis.addr());
        let late_pushes = late_pushes.then(|| LatePushes::start(relay.addr()));
        let upstream = late_pushes.as_ref().map_or(relay.addr(), |hop| hop.addr);
        let sidecar = sidecar.upstream(format!("redis://{upstream}")).start();
        Self {
            app: admitted(&sidecar),
            direct: redis.client(),
            sidecar,
            _late_pushes: late_pushes,
            relay,
            redis,
        }
    }

    /// Sets `key` to `old` and gets that into L1. Returns the link that tracks it.
    #[track_caller]
    pub fn cache_old(&mut self, key: &str) -> Link {
        self.direct.ok(["SET", key, "old"]);
        assert_eq!(warm(&mut self.app, ["GET", key]), "old");
        self.shared_link()
    }

    /// Sets `key` to `old` and reads it once, so that the next read is a load.
    #[track_caller]
    pub fn read_old_once(&mut self, key: &str) -> Link {
        self.direct.ok(["SET", key, "old"]);
        assert_eq!(self.app.call(["GET", key]), "old");
        self.shared_link()
    }

    /// The newest shared link.
    pub fn shared_link(&self) -> Link {
        self.relay.link_that_sent("OPTIN")
    }
}

/// A new client that Redis has already accepted, so that its next command waits for nothing else.
pub fn admitted(sidecar: &Sidecar) -> Client {
    let mut client = sidecar.client();
    catch_up(&mut client);
    client
}

/// Gets a reply from Redis itself. By promise 3, later reads then see every earlier write.
#[track_caller]
pub fn catch_up(client: &mut Client) {
    assert!(call_once_back(client, "INCR round-trips").int() > 0);
}

/// Repeats `request` for as long as the sidecar answers that it has no link.
#[track_caller]
pub fn call_once_back(client: &mut Client, request: impl Request) -> Value {
    eventually_some("the sidecar has a link", || {
        Some(client.call(&request)).filter(|reply| !is_sidecars_error(reply))
    })
}

pub fn is_sidecars_error(reply: &Value) -> bool {
    reply.is_error() && reply.error().starts_with("ERR nearside:")
}

#[track_caller]
pub fn assert_error(reply: Value, start: &str) {
    assert!(reply.error().starts_with(start), "{reply:?}");
}

#[track_caller]
pub fn await_held(link: &Link, direction: Direction, text: &str) {
    eventually(&format!("{text} is held"), || {
        link.is_holding(direction, text)
    });
}

#[track_caller]
pub fn await_blocked(direct: &mut Client, clients: u64) {
    eventually("the clients are blocked", || {
        direct.info("clients").number("blocked_clients") == clients
    });
}

/// Creates `user`, whose password is `password`, and logs a new client of the sidecar in.
/// A change of rights empties L1, so call this before caching anything.
#[track_caller]
pub fn new_user(direct: &mut Client, sidecar: &Sidecar, user: &str, rights: &str) -> Client {
    direct.ok(format!("ACL SETUSER {user} on >password {rights}"));
    let mut client = sidecar.client();
    client.ok(["AUTH", user, "password"]);
    client
}

/// Gives the sidecar every chance to cache a read that it need not cache.
#[track_caller]
pub fn read_often(client: &mut Client, read: impl Request) -> Value {
    (0..10).map(|_| client.call(&read)).last().unwrap()
}

/// Lets the second pass within which an unannounced change must show.
pub fn wait_out_the_bound() {
    thread::sleep(Duration::from_secs(1));
}
