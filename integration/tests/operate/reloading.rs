//! SIGHUP.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{fs, thread};

use harness::{Client, Port, eventually};

use super::Reloadable;
use crate::support::warm;

const NO_L1: &str = "[[rule]]\nkeys = 'key'\nl1 = false";
const LEASES: &str = "[[rule]]\nkeys = 'cache:*'\ncache = true\nlease = '120s'\nwait = '60s'";

#[track_caller]
fn assert_no_hits(app: &mut Client) {
    let before = app.info("nearside").number("hits");
    (0..10).for_each(|_| assert_eq!(app.call("GET key"), "value"));
    assert_eq!(app.info("nearside").number("hits"), before);
}

fn is_admitted(rig: &Reloadable) -> bool {
    let reply = rig.sidecar.client().try_call("PING");
    reply.is_ok_and(|reply| reply == "PONG")
}

#[test]
fn new_rules_apply_to_a_client_that_stays_connected() {
    let rig = Reloadable::start("");
    let mut app = rig.sidecar.client();
    app.ok("SET key value");
    warm(&mut app, "GET key");
    rig.reload(NO_L1);
    assert_no_hits(&mut app);
    rig.reload("");
    assert_eq!(warm(&mut app, "GET key"), "value");
}

#[test]
fn clients_keep_their_db_transaction_subscription_and_blocked_pop() {
    let rig = Reloadable::start("");
    let [mut app, mut subscriber, mut worker] = [(); 3].map(|()| rig.sidecar.client());
    app.pipeline(["SELECT 3", "SET n 7", "MULTI", "INCR n"]);
    subscriber.call("SUBSCRIBE news");
    worker.send("BLPOP jobs 0");
    eventually("the pop blocks", || {
        rig.redis.info().number("blocked_clients") == 1
    });
    rig.reload(LEASES);
    assert_eq!(app.call("EXEC").items()[0], 8);
    assert_eq!(app.call("GET n"), "8");
    rig.redis
        .client()
        .pipeline(["PUBLISH news hello", "RPUSH jobs one"]);
    assert_eq!(subscriber.push().items()[2], "hello");
    assert_eq!(worker.reply().items()[1], "one");
}

#[test]
fn a_lease_from_before_is_still_filled_and_its_waiter_answered() {
    let rig = Reloadable::start(LEASES);
    let [mut holder, mut waiter] = [(); 2].map(|()| rig.sidecar.client());
    assert!(holder.call("GET cache:page").is_nil());
    waiter.send("GET cache:page");
    eventually("the read waits", || {
        rig.sidecar.info().number("lease_waits") > 0
    });
    rig.reload(&format!("{NO_L1}\n{LEASES}"));
    holder.ok("SET cache:page value");
    assert_eq!(waiter.reply(), "value");
}

#[test]
fn clients_read_their_writes_throughout_many_reloads() {
    let (rig, is_done) = (Reloadable::start(""), AtomicBool::new(false));
    let work = |key: &str| {
        let (mut app, mut count) = (rig.sidecar.client(), 0);
        while !is_done.load(Relaxed) && count < 1_000_000 {
            count += 1;
            assert_eq!(app.call(["INCR", key]), count);
            for reply in app.pipeline([["GET", key]; 3]) {
                assert_eq!(reply.int(), count);
            }
        }
    };
    thread::scope(|scope| {
        for key in ["key", "other", "cache:key"] {
            scope.spawn(move || work(key));
        }
        for text in [NO_L1, LEASES, "consistency = 'strict'", ""].repeat(4) {
            rig.reload(text);
        }
        is_done.store(true, Relaxed);
    });
    assert!(rig.redis.calls("incr") > 3);
}

#[test]
fn a_limit_on_requests_applies_to_a_connected_client() {
    let rig = Reloadable::start("");
    let (mut app, value) = (rig.sidecar.client(), "x".repeat(100_000));
    app.ok(["SET", "key", &value]);
    rig.reload("[limits]\nargument_size = '64KiB'");
    app.send_bytes(b"*3\r\n$3\r\nSET\r\n$3\r\nkey\r\n$100000\r\n");
    assert!(app.reply().is_error());
}

#[test]
fn a_lower_limit_on_clients_refuses_only_new_ones() {
    let rig = Reloadable::start("");
    let mut apps = Vec::from([(); 3].map(|()| rig.sidecar.client()));
    let ping = |app: &mut Client| assert_eq!(app.call("PING"), "PONG");
    apps.iter_mut().for_each(ping);
    rig.reload("[limits]\nclients = 2");
    apps.iter_mut().for_each(ping);
    assert!(!is_admitted(&rig));
    apps.pop();
    eventually("one has left", || {
        apps[0].info("nearside").number("clients") == 2
    });
    assert!(!is_admitted(&rig));
    rig.reload("[limits]\nclients = 3");
    eventually("there is room again", || is_admitted(&rig));
}

#[test]
fn a_bad_or_missing_file_leaves_the_old_settings_and_says_why() {
    let rig = Reloadable::start(NO_L1);
    let mut app = rig.sidecar.client();
    app.ok("SET key value");
    for (text, cause) in [
        ("[l1]\nttl = '5'", "line 2: l1.ttl: needs a unit"),
        ("[[rule", "line 1"),
        ("upstraem = 'redis://:hunter2@a'", "unknown setting"),
    ] {
        let line = rig.try_reload(text);
        assert!(line.contains("the old settings stay"), "{line}");
        assert!(line.contains(cause) && !line.contains("hunter2"), "{line}");
        assert_no_hits(&mut app);
    }
    fs::remove_file(&rig.file).unwrap();
    assert!(rig.hang_up().contains("cannot be read"));
    assert_no_hits(&mut app);
    rig.reload("");
    warm(&mut app, "GET key");
}

#[test]
fn settings_that_need_a_restart_are_named_and_the_rest_apply() {
    let (rig, port) = (Reloadable::start(""), Port::reserve());
    let mut app = rig.sidecar.client();
    app.ok("SET key value");
    let text = format!("threads = 7\n[l1]\nsize = '9MiB'\n{NO_L1}");
    // The flag beats the file, so that address is no change.
    let text = format!("listen = '{}'\n{text}", port.addr());
    for _ in 0..2 {
        let line = rig.try_reload(&text);
        assert!(line.ends_with("need_a_restart=threads,l1.size"), "{line}");
    }
    assert_no_hits(&mut app);
}
