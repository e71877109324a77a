//! Reading through to an origin.
//!
//! Unless a test says otherwise, the origin answers `v1` to a target's first call, `v2` to its
//! second and so on, and its timeout outlasts the harness's patience.

pub mod server;

mod access;
mod cluster;
mod failures;
mod https;
mod loading;
mod outage;
mod recovery;
mod refresh;
mod templates;

use std::time::Duration;

use harness::{Client, Flavour, Redis, Relay, Sidecar, SidecarBuilder, eventually};

use self::server::Server;
use crate::support::nearside;

/// How long a test watches for something that must not happen.
const A_MOMENT: Duration = Duration::from_millis(200);

/// A sidecar whose rule for `item:{id}` calls `/items/{id}`. `fields`, separated by semicolons,
/// add to the rule or take the place of its own. `ORIGIN` in them stands for the server's URL.
fn with_origin(server: &Server, fields: &str) -> SidecarBuilder {
    let usual = "name = 'items'; keys = 'item:{id}'; cache = true; \
                 origin.url = 'ORIGIN/items/{id}'; origin.timeout = '60s'";
    let mut lines: Vec<_> = fields.split(';').chain(usual.split(';')).collect();
    let name = |line: &&str| line.split('=').next().map(|name| name.trim().to_owned());
    lines.sort_by_key(name);
    lines.dedup_by_key(|line| name(line));
    let rule = lines.join("\n").replace("ORIGIN", &server.url());
    nearside().config(format!("[[rule]]\n{rule}\n"))
}

/// One sidecar, which reaches Redis through a relay, and its origin.
struct Rig {
    sidecar: Sidecar,
    origin: Server,
    relay: Relay,
    redis: Redis,
    app: Client,
    /// A connection that bypasses the sidecar.
    direct: Client,
    fields: String,
}

impl Rig {
    fn start(fields: &str) -> Self {
        let (redis, origin) = (Redis::start(Flavour::any()), Server::start());
        let relay = Relay::start(redis.addr());
        let sidecar = with_origin(&origin, fields).upstream(relay.url()).start();
        let mut app = sidecar.client();
        assert_eq!(app.call("DEL warm-up"), 0);
        Self {
            app,
            direct: redis.client(),
            fields: fields.to_owned(),
            sidecar,
            origin,
            relay,
            redis,
        }
    }

    /// One more of the fleet.
    fn another_sidecar(&self) -> Sidecar {
        let sidecar = with_origin(&self.origin, &self.fields);
        sidecar.upstream(self.redis.url()).start()
    }

    #[track_caller]
    fn count(&self, name: &str) -> u64 {
        self.sidecar.info().number(name)
    }

    /// The value of `key` in Redis, once it has one.
    #[track_caller]
    fn stored(&mut self, key: &str) -> harness::Value {
        eventually("the value is stored", || {
            self.direct.call(["EXISTS", key]) == 1
        });
        self.direct.call(["GET", key])
    }

    #[track_caller]
    fn assert_not_stored(&mut self, key: &str) {
        assert_eq!(self.direct.call(["EXISTS", key]), 0, "{key} was stored");
    }

    #[track_caller]
    fn begin_outage(&self) {
        self.relay.refuse();
        self.relay.cut();
        eventually("Redis's breaker is open", || {
            self.sidecar.http_get("/breaker").0 == 503
        });
    }
}

#[track_caller]
fn assert_miss(client: &mut Client, key: &str) {
    let reply = client.call(["GET", key]);
    assert!(reply.is_nil(), "{key} is {reply:?}");
}

/// New clients that have each sent `request`.
fn readers(sidecar: &Sidecar, count: usize, request: &str) -> Vec<Client> {
    let reader = |_| {
        let mut client = sidecar.client();
        assert_eq!(client.call("PING"), "PONG");
        client.send(request);
        client
    };
    (0..count).map(reader).collect()
}

#[track_caller]
fn assert_waiting(readers: &mut [Client]) {
    std::thread::sleep(A_MOMENT);
    for reader in readers {
        let is_quiet = reader.is_quiet_for(Duration::from_millis(1));
        assert!(is_quiet, "answered {:?}", reader.try_read());
    }
}

#[track_caller]
fn assert_all_get(readers: &mut [Client], value: &str) {
    for reader in readers {
        assert_eq!(reader.reply(), value);
    }
}
