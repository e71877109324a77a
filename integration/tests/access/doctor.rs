//! What the doctor says of real servers, and whether its fixes work.

use std::net::TcpListener;

use clap::Parser;
use harness::{Cluster, Flavour, Port, Redis, on_every_flavour};
use nearside::config::{Cli, Settings};

const CACHE_KEYS: [&str; 2] = ["--cache-keys", "page:*,geo:{cell}:{radius}"];

/// Whether all is well, and the report with single spaces between its words.
pub fn examine(url: &str, flags: &[&str]) -> (bool, String) {
    let arguments = [&["nearside", "--upstream", url], flags].concat();
    let settings = Settings::load(&Cli::parse_from(arguments)).unwrap();
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().build().unwrap();
    let report = runtime.block_on(nearside::doctor::examine(&settings));
    println!("{report}");
    let text = report.to_string();
    let words = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n";
    (report.is_healthy(), text.lines().map(words).collect())
}

#[track_caller]
fn assert_says(report: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(report.contains(phrase), "no {phrase} in:\n{report}");
    }
}

/// Runs each fix that starts with `command`, and tells whether there was any.
fn follow(report: &str, command: &str, redis: &Redis) -> bool {
    let fixes = report.lines().filter_map(|line| line.strip_prefix("Fix: "));
    let fixes = fixes.filter(|fix| fix.starts_with(command));
    fixes.map(|fix| redis.client().ok(fix)).count() > 0
}

#[test]
fn a_new_server_is_healthy_and_the_advice_works() {
    on_every_flavour(|flavour| {
        let redis = Redis::start(flavour);
        redis.client().ok("CONFIG SET notify-keyspace-events Ex");
        let (is_healthy, report) = examine(&redis.url(), &CACHE_KEYS);
        assert!(is_healthy);
        assert_says(&report, &["ok Version", "ok Tracking", "ok Rights"]);
        assert_says(&report, &["advice Memory", "advice GEO feed"]);

        assert!(follow(&report, "CONFIG SET notify", &redis));
        redis.client().ok("CONFIG SET maxmemory 1gb");
        let (_, report) = examine(&redis.url(), &CACHE_KEYS);
        assert_says(&report, &["of 1024.0 MiB", "is AKE, so writes patch tiles"]);
    });
}

#[test]
fn it_changes_nothing() {
    on_every_flavour(|flavour| {
        let redis = Redis::start(flavour);
        let mut listener = redis.client();
        redis.client().ok("SET home page");
        redis.client().ok("CONFIG SET notify-keyspace-events KEA");
        listener.call("PSUBSCRIBE *");
        let state = || {
            let info = redis.info();
            let fields =
                "db0 rdb_changes_since_last_save number_of_cached_scripts tracking_total_keys";
            let fields = fields.split(' ').map(|field| info.text(field).to_owned());
            fields.collect::<Vec<_>>()
        };
        let before = state();
        assert!(examine(&redis.url(), &["--cache-keys", "home,page:*"]).0);
        assert_eq!(state(), before);
        assert_eq!(listener.call("PING").items()[0], "pong");
    });
}

#[test]
fn its_fixes_give_a_user_every_right_whatever_it_had() {
    on_every_flavour(|flavour| {
        let redis = Redis::start(flavour);
        for (user, rights) in [
            ("bare", ""),
            ("keys", "~* &* +@read"),
            ("commands", "+@all"),
        ] {
            let create = format!("ACL SETUSER {user} on >secret {rights}");
            redis.client().ok(create.trim());
            let url = format!("redis://{user}:secret@{}", redis.addr());
            let (is_healthy, mut report) = examine(&url, &CACHE_KEYS);
            assert!(!is_healthy && !report.contains("secret"));
            // Redis judges a key only once it allows the command.
            for _ in 0..2 {
                follow(&report, "ACL SETUSER", &redis);
                report = examine(&url, &CACHE_KEYS).1;
            }
            assert_says(&report, &["ok Rights", "ok Tracking"]);
        }
    });
}

#[test]
fn commands_that_are_renamed_away_are_named() {
    let renamed = ["CLIENT", "CONFIG", "INFO"].map(|name| ["--rename-command", name, ""]);
    let redis = Redis::builder(Flavour::any()).args(renamed.concat());
    let (is_healthy, report) = examine(&redis.start().url(), &[]);
    assert!(!is_healthy);
    assert_says(
        &report,
        &["FAULT Tracking", "has no INFO", "has no CONFIG GET"],
    );
}

#[test]
fn each_reason_for_no_connection_is_told_apart() {
    let redis = Redis::builder(Flavour::any()).password("secret").start();
    let (closed, silent) = (Port::reserve(), TcpListener::bind("127.0.0.1:0").unwrap());
    let config = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&config, "limits.timeout = '1s'").unwrap();
    for (location, cause) in [
        (redis.addr().to_string(), "the URL has none"),
        (format!(":mistaken@{}", redis.addr()), "refuses the URL's"),
        (closed.addr().to_string(), "No answer"),
        (silent.local_addr().unwrap().to_string(), "silent"),
    ] {
        let flags = ["--config", config.path().to_str().unwrap()];
        let (is_healthy, report) = examine(&format!("redis://{location}"), &flags);
        assert!(!is_healthy && !report.contains("mistaken"));
        assert_says(&report, &["FAULT Connection", cause]);
    }
}

#[test]
fn each_primary_of_a_cluster_and_each_lock_node_is_examined() {
    let (cluster, locks) = (Cluster::start(Flavour::any()), Redis::start(Flavour::any()));
    let flags = ["--cache-keys", "page:*", "--redlock", &locks.url()];
    let (is_healthy, report) = examine(&cluster.url(), &flags);
    assert!(is_healthy);
    assert_eq!(report.matches("ok Rights").count(), 4);

    let last = &cluster.nodes[2];
    last.client().ok("ACL SETUSER default -client|tracking");
    locks.client().ok("ACL SETUSER default -evalsha");
    let (_, report) = examine(&cluster.url(), &flags);
    let (_, from_last) = report
        .split_once(&format!("Primary {}", last.addr()))
        .unwrap();
    assert_says(
        from_last,
        &["FAULT Tracking", "default +evalsha", "2 faults"],
    );
}

#[test]
fn a_public_listener_is_a_fault_while_redis_needs_no_password() {
    let redis = Redis::start(Flavour::any());
    let flags = ["--listen", "0.0.0.0:0", "--protected-mode", "off"];
    assert!(examine(&redis.url(), &flags).0);
    assert_says(&examine(&redis.url(), &flags[..2]).1, &["FAULT Listeners"]);
    redis.client().ok("CONFIG SET requirepass secret");
    assert!(examine(&format!("redis://:secret@{}", redis.addr()), &flags[..2]).0);
}
