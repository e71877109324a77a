//! Restricted users, managed services, and who may reach the sidecar.

mod doctor;
mod managed;
mod matrix;
mod protected_mode;
mod select;
#[cfg(feature = "kafka")]
mod smallest_acl;

use harness::{Client, Cluster, Flavour, Redis, RedisBuilder, Sidecar, eventually};

/// The default user's, which only the tests themselves log in with.
const ADMIN_PASSWORD: &str = "admin";

/// One server or a cluster, whose default user needs a password.
enum Backend {
    Single(Redis),
    Cluster(Cluster),
}

impl Backend {
    fn single(flavour: Flavour) -> Self {
        Self::Single(Self::server(flavour).start())
    }

    fn cluster(flavour: Flavour) -> Self {
        Self::Cluster(Cluster::of(Self::server(flavour), 3, false))
    }

    fn server(flavour: Flavour) -> RedisBuilder {
        let settings = ["--notify-keyspace-events", "KA", "--maxmemory", "1gb"];
        let server = Redis::builder(flavour).args(settings);
        server.password(ADMIN_PASSWORD)
    }

    fn nodes(&self) -> &[Redis] {
        match self {
            Self::Single(redis) => std::slice::from_ref(redis),
            Self::Cluster(cluster) => &cluster.nodes,
        }
    }

    /// Each node, with a hash tag that puts a key on it.
    fn tags(&self) -> Vec<(&Redis, String)> {
        let tag = |index| match self {
            Self::Single(_) => "{0}".to_owned(),
            Self::Cluster(cluster) => format!("{{{}}}", cluster.key_on(index, "")),
        };
        self.nodes().iter().zip((0..).map(tag)).collect()
    }

    fn url(&self, user: &str, password: &str) -> String {
        format!("redis://{user}:{password}@{}", self.nodes()[0].addr())
    }

    #[track_caller]
    fn everywhere(&self, command: &str) {
        for node in self.nodes() {
            node.client().ok(command);
        }
    }
}

/// Every user that these tests make has the password `password`.
#[track_caller]
fn logged_in(mut client: Client, user: &str) -> Client {
    client.ok(["AUTH", user, "password"]);
    client
}

/// Does `work` until the counter rises.
#[track_caller]
fn until_rises(sidecar: &Sidecar, counter: &str, mut work: impl FnMut()) {
    let read = || sidecar.metric(&format!("nearside_{counter}_total"));
    let before = read();
    eventually(&format!("{counter} rises"), || {
        work();
        read() > before
    });
}

/// A search that no kept reply can answer, so that a hit is from tiles.
fn new_search(key: &str) -> String {
    let count = fastrand::u64(1 << 20..1 << 60);
    format!("GEOSEARCH {key} FROMLONLAT 13.4 52.5 BYRADIUS 5 km ASC COUNT {count}")
}

fn warnings(sidecar: &Sidecar) -> Vec<String> {
    let log = sidecar.log();
    let lines = log
        .lines()
        .filter(|line| line.contains("WARN") || line.contains("ERROR"));
    lines.map(str::to_owned).collect()
}
