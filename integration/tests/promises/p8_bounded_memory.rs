//! Promise 8: memory stays within the budget and the limits, and one client cannot harm another.

use std::process::Command;
use std::thread;

use harness::{Client, Flavour, Request, Sidecar, eventually};

use super::relayed::{LAG, Relayed, admitted, await_blocked, catch_up, read_often};
use crate::support::{nearside, stack, warm};

const MIB: u64 = 1 << 20;

fn resident_bytes(sidecar: &Sidecar) -> u64 {
    let ps = Command::new("ps")
        .args(["-o", "rss=", "-p", &sidecar.pid().to_string()])
        .output();
    let kib = String::from_utf8(ps.expect("ps runs").stdout).unwrap();
    kib.trim().parse::<u64>().unwrap() << 10
}

/// Sends `set_up`, then asks for 200 MB of replies and reads none of them.
fn assert_never_reading_is_cheap(set_up: &str, read: &str) {
    // Small enough to be copied for each hit. Larger replies are shared, which hides their cost.
    const SIZE: usize = 25_000;
    let (redis, sidecar) = stack(Flavour::any());
    redis.client().ok(["SET", "key", &"x".repeat(SIZE)]);
    let mut hog = sidecar.client();
    hog.ok(set_up);
    read_often(&mut hog, read);
    let before = resident_bytes(&sidecar);
    hog.send_all(vec![read; 8_000]);

    let mut served = 0;
    eventually("the sidecar stops running its requests", || {
        thread::sleep(2 * LAG);
        let grown = resident_bytes(&sidecar).saturating_sub(before);
        assert!(grown < 50 * MIB, "grew by {} MiB", grown / MIB);
        let info = sidecar.info();
        let now = info.number("hits") + info.number("forwarded");
        now < std::mem::replace(&mut served, now) + 10
    });
    catch_up(&mut sidecar.client());
    assert_eq!(hog.reply().bytes().len(), SIZE);
}

#[test]
fn a_client_that_never_reads_its_hits_costs_little() {
    assert_never_reading_is_cheap("SELECT 0", "GET key");
}

#[test]
fn a_client_that_never_reads_its_forwarded_replies_costs_little() {
    assert_never_reading_is_cheap("SELECT 0", "GETEX key");
}

#[test]
fn a_client_that_never_reads_from_its_pinned_link_costs_little() {
    assert_never_reading_is_cheap("CLIENT TRACKING ON", "GET key");
}

#[test]
fn a_client_that_turns_to_large_replies_and_stops_reading_costs_little() {
    const SIZE: usize = 512 << 10;
    let (redis, sidecar) = stack(Flavour::any());
    redis.client().call(format!("SETRANGE key {} x", SIZE - 1));
    // No two alike, so that L1 keeps none.
    let from = |start: usize| format!("GETRANGE key {start} -1");
    let mut hog = sidecar.client();
    hog.pipeline((SIZE - 1500..SIZE).map(from));
    let before = resident_bytes(&sidecar);
    hog.send_all((0..400).map(from));
    eventually("Redis has been asked", || redis.calls("getrange") > 1700);
    catch_up(&mut sidecar.client());
    let grown = resident_bytes(&sidecar).saturating_sub(before);
    assert!(grown < 50 * MIB, "grew by {} MiB", grown / MIB);
    (0..400).for_each(|start| assert_eq!(hog.reply().bytes().len(), SIZE - start));
}

#[test]
fn a_client_that_sends_a_whole_pipeline_before_reading_is_not_deadlocked() {
    let (redis, sidecar) = stack(Flavour::any());
    // 40 MB each way, far more than the sockets hold.
    let (key, value) = ("k".repeat(2000), "v".repeat(2000));
    redis.client().ok(["SET", &key, &value]);
    let replies = sidecar.client().pipeline(vec![["GET", &key]; 20_000]);
    assert!(replies.iter().all(|reply| *reply == value));
}

/// Reads whatever was on its way, up to the close. Fails if the connection stays open.
fn assert_dropped(mut client: Client, sidecar: &Sidecar) {
    client.read_until_closed();
    admitted(sidecar);
}

#[test]
fn a_client_past_the_pipeline_limit_is_dropped() {
    let mut rig = Relayed::with(nearside().env("NEARSIDE_LIMITS_UNREAD_PIPELINE", "1MiB"));
    rig.app.send("BLPOP queue 0");
    await_blocked(&mut rig.direct, 1);
    let _ = rig.app.try_send_bytes(&"GET key".encode().repeat(200_000));
    assert_dropped(rig.app, &rig.sidecar);
}

#[test]
fn a_subscriber_that_never_reads_is_dropped() {
    let mut rig = Relayed::with(nearside().env("NEARSIDE_LIMITS_SUBSCRIBER_OUTPUT", "1MiB"));
    // Otherwise Redis's own limit could be what drops it.
    rig.direct.ok([
        "CONFIG",
        "SET",
        "client-output-buffer-limit",
        "pubsub 0 0 0",
    ]);
    rig.app.call("SUBSCRIBE news");
    let message = "x".repeat(100_000);
    let mut sent = 0;
    eventually("the subscriber is gone", || {
        sent += 1;
        assert!(sent < 1000, "still subscribed after 100 MB");
        rig.direct.call(["PUBLISH", "news", &message]) == 0
    });
    assert_dropped(rig.app, &rig.sidecar);
}

#[test]
fn a_client_past_the_client_limit_is_refused_until_one_leaves() {
    let rig = Relayed::with(nearside().env("NEARSIDE_LIMITS_CLIENTS", "2"));
    let second = admitted(&rig.sidecar);
    let refusal = rig.sidecar.client().read_until_closed();
    assert!(refusal.starts_with(b"-ERR"), "{}", refusal.escape_ascii());
    drop(second);
    eventually("there is room again", || {
        rig.sidecar
            .client()
            .try_call("PING")
            .is_ok_and(|reply| reply == "PONG")
    });
}

#[test]
fn no_client_can_stall_mute_or_close_the_shared_link() {
    let mut rig = Relayed::start();
    let link = rig.cache_old("key");
    let requests = [
        "BLPOP queue 0",
        "XREAD BLOCK 0 STREAMS stream $",
        "WAIT 1 0",
        "CLIENT REPLY OFF",
        "CLIENT TRACKING OFF",
        "HELLO 2",
        "MULTI",
        "SUBSCRIBE news",
        "MONITOR",
        "RESET",
        "QUIT",
        "POST / HTTP/1.1",
    ];
    let _others = requests.map(|request| {
        let mut other = admitted(&rig.sidecar);
        other.send(request);
        other
    });
    await_blocked(&mut rig.direct, 3);
    assert_eq!(warm(&mut rig.app, "GET key"), "old");
    rig.direct.ok("SET key new");
    catch_up(&mut rig.app);
    assert_eq!(rig.app.call("GET key"), "new");
    assert!(link.is_open());
}

#[test]
fn redis_is_asked_to_track_no_more_names_than_the_budget() {
    let mut rig = Relayed::with(nearside().env("NEARSIDE_L1_TRACKED_KEYS", "100"));
    for _ in 0..4 {
        rig.app
            .pipeline((0..1000).map(|number| format!("GET key:{number}")));
    }
    let tracked = rig.redis.info().number("tracking_total_keys");
    assert!((1..=100).contains(&tracked), "{tracked} names");
}
