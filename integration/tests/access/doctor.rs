//! What the doctor says of real servers, and whether its fixes work.

use std::net::TcpListener;

use clap::Parser;
use harness::{Cluster, Flavour, Port, Redis, Sentinels, Tls, on_every_flavour};
use nearside::config::{Cli, Settings, Subcommand};

use crate::support;

const CACHE_KEYS: [&str; 2] = ["--cache-keys", "page:*,geo:{cell}:{radius}"];

/// Whether all is well, and the report with single spaces between its words.
pub fn examine(url: &str, flags: &[&str]) -> (bool, String) {
    let cli = Cli::parse_from([&["nearside", "doctor", "--upstream", url], flags].concat());
    let Some(Subcommand::Doctor { role }) = cli.command else {
        panic!("not the doctor");
    };
    let settings = Settings::load(&cli).unwrap();
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().build().unwrap();
    let report = runtime.block_on(nearside::doctor::examine(&settings, role));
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

        assert_says(&report, &["Fix: CONFIG SET maxmemory", "CONFIG REWRITE"]);
        assert!(follow(&report, "CONFIG SET", &redis));
        assert_says(&examine(&redis.url(), &[]).1, &["ok Memory"]);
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

/// Makes a user, and gives its URL.
fn user(redis: &Redis, name: &str, rights: &str) -> String {
    let create = format!("ACL SETUSER {name} on >secret {rights}");
    redis.client().ok(create.trim());
    format!("redis://{name}:secret@{}", redis.addr())
}

/// Pastes every ACL fix, twice since Redis judges a key only once it allows the command, and
/// gives the report after that.
fn after_fixes(redis: &Redis, url: &str, flags: &[&str]) -> (bool, String) {
    for _ in 0..2 {
        follow(&examine(url, flags).1, "ACL SETUSER", redis);
    }
    examine(url, flags)
}

#[test]
fn its_fixes_give_the_sidecars_user_every_right_whatever_it_had() {
    on_every_flavour(|flavour| {
        let redis = Redis::start(flavour);
        let flags = [&CACHE_KEYS[..], &["--role", "sidecar"]].concat();
        for (name, rights) in [
            ("bare", ""),
            ("keys", "~* &* +@read"),
            ("commands", "+@all"),
        ] {
            let url = user(&redis, name, rights);
            let (is_healthy, report) = examine(&url, &flags);
            assert!(!is_healthy && !report.contains("secret"));
            assert_says(&report, &["ACL SAVE"]);
            assert_says(&after_fixes(&redis, &url, &flags).1, &["ok Rights"]);
        }
    });
}

#[test]
fn no_fix_widens_the_keys_or_channels_of_a_user_that_apps_may_use() {
    on_every_flavour(|flavour| {
        let redis = Redis::start(flavour);
        let url = user(&redis, "shop", "~page:shop:* +get +set");
        let reach = || {
            let rights = redis.client().call("ACL GETUSER shop");
            ["keys", "channels", "selectors"].map(|name| rights.field(name).clone())
        };
        let before = reach();
        let as_app = [&CACHE_KEYS[..], &["--role", "app"]].concat();
        assert!(after_fixes(&redis, &url, &as_app).0);
        assert!(!after_fixes(&redis, &url, &CACHE_KEYS).0);
        assert_eq!(reach(), before);
        let mut app = redis.client();
        app.ok("AUTH shop secret");
        assert!(app.call("CONFIG GET requirepass").is_error());

        // The sidecar's rights went to another user, which is off until it is given a password.
        assert!(app.call("AUTH nearside anything").is_error());
        let (is_healthy, report) = examine(&user(&redis, "nearside", ""), &CACHE_KEYS);
        assert!(is_healthy && report.contains("ok Rights"));
    });
}

#[test]
fn a_fix_for_cache_keys_is_as_narrow_as_their_patterns() {
    let redis = Redis::start(Flavour::any());
    let url = user(&redis, "nearside", "+@all ~nearside:* ~user:*:profile");
    assert!(examine(&url, &["--cache-keys", "user:{id}:profile"]).0);
    let flags = ["--cache-keys", "user:{id}:profile,*:page,a b:{id}"];
    let fix = "Fix: ACL SETUSER nearside ~*:page ~a?b:*\n";
    assert_says(&examine(&url, &flags).1, &[fix]);
    assert!(after_fixes(&redis, &url, &flags).0);
}

#[test]
fn an_app_without_l1_is_a_fault() {
    let redis = Redis::start(Flavour::any());
    for (name, denied) in [("one", "client|tracking"), ("two", "pttl")] {
        let url = user(&redis, name, &format!("~* &* +@all -{denied}"));
        assert!(!examine(&url, &[]).0);
        assert!(examine(&url, &["--role", "sidecar"]).0);
        assert!(after_fixes(&redis, &url, &[]).0);
    }
}

#[test]
fn a_tls_failure_gets_the_setting_that_fixes_it() {
    let tls = Tls::generate();
    let redis = Redis::builder(Flavour::any()).tls(&tls).start();
    for (trusted, fix) in [
        (&Tls::generate(), "Fix: Set tls.ca"),
        (&tls, "Fix: Set tls.cert"),
    ] {
        let doctor = support::nearside().args(["doctor"]).upstream(redis.url());
        let (_, report) = doctor.env("NEARSIDE_TLS_CA", trusted.ca()).run_to_exit();
        assert_says(&report, &[fix]);
    }
}

#[test]
fn a_mistake_with_sentinels_gets_one_fix() {
    let group = Sentinels::start(Flavour::any());
    let as_sentinel = format!("redis+sentinel://{}/main", group.servers[0].addr());
    for (url, fix) in [
        (group.url() + "-typo", "SENTINEL MASTERS"),
        (group.sentinels[0].url(), "redis+sentinel://"),
        (as_sentinel, "That is no sentinel"),
    ] {
        let (_, report) = examine(&url, &[]);
        assert_says(&report, &[fix]);
        assert_eq!(report.matches("Fix:").count(), 1);
    }
}

#[test]
fn a_server_without_hello_is_not_said_to_lack_a_password() {
    on_every_flavour(|flavour| {
        let redis = Redis::builder(flavour).args(["--rename-command", "HELLO", ""]);
        let redis = redis.start();
        redis.client().ok("CONFIG SET requirepass secret");
        let (_, report) = examine(&format!("redis://:secret@{}", redis.addr()), &[]);
        assert!(report.contains("has no HELLO") && !report.contains("secret"));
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
        &["FAULT Tracking", "nearside +evalsha", "2 faults"],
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
