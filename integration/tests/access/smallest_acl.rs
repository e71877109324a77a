//! The ACL in the manual is the doctor's, and every feature works with nothing more.

use std::collections::BTreeSet;

use harness::{Client, Flavour, Redis, Sidecar, Value, eventually, on_every_flavour};
use nearside::doctor::rights::{NEEDS, Role};

use super::{Backend, doctor::examine, logged_in, new_search, until_rises, warnings};
use crate::events::kafka::{Kafka, TOPIC};
use crate::origin::server::Server;
use crate::support::nearside;

const MANUAL: &str = include_str!("../../../docs/access.md");
/// What the test's app needs for its own commands.
const APP: &str = "~cache:* ~data:* +get +set +mget +hset +hvals +geoadd +geosearch";

/// The manual's commands that set `user` up.
fn commands_for(user: &str) -> impl Iterator<Item = String> {
    let start = format!("ACL SETUSER {user} ");
    let lines = MANUAL.lines().filter(move |line| line.starts_with(&start));
    lines.map(|line| line.replace("PASSWORD", "password"))
}

#[test]
fn the_manual_lists_what_the_doctor_checks() {
    for need in NEEDS {
        let rules = need.rules.replace('|', r"\|");
        let row = format!("| {} | `{rules}` | {} |", need.feature, need.otherwise);
        assert!(MANUAL.contains(&row), "docs/access.md lacks:\n{row}");
    }
    for (role, user) in [(Role::Sidecar, "nearside"), (Role::App, "app")] {
        let needs = NEEDS.iter().filter(|need| need.role == role);
        let needed: BTreeSet<_> = needs.flat_map(|need| need.rules.split(' ')).collect();
        let commands: Vec<_> = commands_for(user).collect();
        let words = commands
            .iter()
            .flat_map(|command| command.split(' ').skip(3));
        let granted = words.filter(|word| !["on", ">password"].contains(word));
        assert_eq!(granted.collect::<BTreeSet<_>>(), needed, "{user}");
    }
}

struct Deployment {
    sidecar: Sidecar,
    app: Client,
    kafka: Kafka,
    events: usize,
    _origin: Server,
}

impl Deployment {
    fn start(backend: &Backend) -> Self {
        let has_field_ttls = backend.nodes()[0].flavour() != Flavour::Redis7;
        let commands = commands_for("nearside").chain(commands_for("app"));
        for command in commands.filter(|one| has_field_ttls || !one.contains("+hpttl")) {
            backend.everywhere(&command);
        }
        backend.everywhere(&format!("ACL SETUSER app {APP}"));
        let (kafka, origin) = (Kafka::start("access"), Server::start());
        let config = format!(
            "[[rule]]
            keys = 'cache:item:*'
            cache = true
            origin = {{ url = '{}/item', timeout = '20s' }}
            [[rule]]
            name = 'nearby'
            keys = 'cache:geo:{{geohash}}:{{radius}}'
            cache = true
            wait = '20s'
            [[rule]]
            keys = 'cache:*'
            cache = true
            wait = '20s'
            lease = '20s'
            stale = '1m'
            [[events]]
            brokers = '{}'
            topic = '{TOPIC}'
            rule = 'nearby'
            keys = 'cache:place:{{id}}'
            settle = '50ms'",
            origin.url(),
            kafka.cluster.bootstrap_servers()
        );
        let sidecar = nearside().config(config);
        let sidecar = sidecar
            .upstream(backend.url("nearside", "password"))
            .start();
        let app = logged_in(sidecar.client(), "app");
        Self {
            sidecar,
            app,
            kafka,
            events: 0,
            _origin: origin,
        }
    }

    fn use_l1_and_tiles(&mut self, tag: &str) {
        let (sidecar, app) = (&self.sidecar, &mut self.app);
        let places = format!("data:{tag}:places");
        assert_eq!(app.call(format!("HSET data:{tag}:hash field value")), 1);
        for read in [
            "GET data:T:a",
            "MGET data:T:b data:T:c",
            "HVALS data:T:hash",
        ] {
            let read = read.replace(":T:", &format!(":{tag}:"));
            until_rises(sidecar, "hits", || drop(app.call(&read)));
        }
        let add = || format!("GEOADD {places} {} 52.5 a", 13.4 + fastrand::f64() / 100.0);
        assert_eq!(app.call(add()), 1);
        until_rises(sidecar, "hits", || drop(app.call(new_search(&places))));
        until_rises(sidecar, "geo_patches", || {
            assert_eq!(app.call(new_search(&places)).items().len(), 1);
            assert_eq!(app.call(add()), 0);
        });
    }

    fn use_leases_and_the_origin(&mut self, node: &Redis, tag: &str) {
        let key = format!("cache:{tag}:page");
        let has = |kind: &str| {
            let pattern = format!("nearside:{kind}:*{key}");
            node.client().call(["KEYS", &pattern]).items().len() == 1
        };
        assert!(self.app.call(["GET", &key]).is_nil());
        assert!(has("lock") && has("fill"));
        let mut waiter = logged_in(self.sidecar.client(), "app");
        waiter.send(["GET", &key]);
        self.app.ok(["SET", &key, "filled", "EX", "600"]);
        assert_eq!(waiter.reply(), "filled");
        assert!(has("stale"));
        eventually("the lock is released", || !has("lock"));
        assert_eq!(self.app.call(["DEL", &key]), 1);
        assert!(!has("stale"));

        let item = format!("cache:item:{tag}");
        let value = self.app.call(["GET", &item]);
        assert!(value.text().starts_with('v'));
        eventually("it is stored", || {
            node.client().call(["GET", &item]) == value
        });
    }

    fn use_events(&mut self) {
        self.events += 1;
        let id = self.events.to_string();
        let keys = [
            format!("cache:place:{id}"),
            "cache:geo:u33db2:1000".to_owned(),
        ];
        for key in &keys {
            assert!(self.app.call(["GET", key]).is_nil());
            self.app.ok(["SET", key, "old", "EX", "600"]);
            assert_eq!(self.app.call(["GET", key]), "old");
        }
        let event = format!(r#"{{"id":{id},"lat":52.515,"lon":13.396}}"#);
        self.kafka.send(&id, Some(&event));
        self.kafka.send(&id, None);
        for key in &keys {
            eventually("the key is deleted", || {
                self.app.call(["GET", key]).is_nil()
            });
        }
    }
}

fn assert_every_feature_works(backend: &Backend) {
    let mut deployment = Deployment::start(backend);
    for (node, tag) in backend.tags() {
        deployment.use_l1_and_tiles(&tag);
        deployment.use_leases_and_the_origin(node, &tag);
    }
    if let Backend::Cluster(cluster) = backend {
        let key = cluster.key_on(0, "data:moving:");
        cluster.begin_move(harness::Cluster::slot(&key), 0, 1);
        deployment.app.ok(["SET", &key, "value"]);
        assert_eq!(deployment.app.call(["GET", &key]), "value");
    }
    deployment.use_events();
    for node in backend.nodes() {
        let refusals = node.client().call("ACL LOG");
        let is_expected =
            |entry: &Value| *entry.field("object") == "info" && *entry.field("username") == "app";
        assert!(refusals.items().iter().all(is_expected), "{refusals:?}");
    }
    let mut said = warnings(&deployment.sidecar);
    said.retain(|line| !line.contains("old position"));
    assert_eq!(said, [""; 0]);

    let (is_healthy, report) = examine(
        &backend.url("nearside", "password"),
        &["--cache-keys", "cache:*"],
    );
    assert!(is_healthy && !report.contains("lacks rights"));
}

#[test]
fn it_gives_every_feature() {
    on_every_flavour(|flavour| assert_every_feature_works(&Backend::single(flavour)));
}

#[test]
fn it_does_on_a_cluster_too() {
    assert_every_feature_works(&Backend::cluster(Flavour::any()));
}

#[test]
fn the_narrowed_patterns_keep_stale_copies_apart() {
    let narrowed = [
        "~nearside:stale:{*}cache:shop:*",
        "~nearside:*:{*}nearside:trial",
    ];
    assert!(narrowed.iter().all(|rule| MANUAL.contains(rule)));
    let backend = Backend::single(Flavour::any());
    let keys = "~cache:shop:* ~nearside:fill:{*}cache:shop:* ~nearside:trial";
    backend.everywhere(&format!(
        "ACL SETUSER shop on >password +@all {keys} {}",
        narrowed.join(" ")
    ));
    let config = "[[rule]]\nkeys = 'cache:*'\ncache = true\nwait = '20s'\nstale = '1m'";
    let sidecar = nearside().config(config);
    let sidecar = sidecar
        .upstream(backend.url("default", super::ADMIN_PASSWORD))
        .start();
    let mut shop = logged_in(sidecar.client(), "shop");
    assert!(shop.call("GET cache:shop:page").is_nil());
    shop.ok("SET cache:shop:page filled EX 600");
    assert_eq!(shop.call("KEYS nearside:stale:*").items().len(), 1);
    assert!(
        shop.call("GET nearside:stale:{0}cache:bank:page")
            .is_error()
    );
}
