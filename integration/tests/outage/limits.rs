//! Each limit is met with an error that names it, and costs nobody else anything.

use std::iter;
use std::time::Duration;

use harness::Direction::ToRedis;
use harness::{Client, Flavour, PATIENCE, Redis, Request, Sidecar, Value, eventually};

use super::{LONG_TIMEOUT, caching};
use crate::promises::relayed::{Relayed, admitted, await_blocked, await_held, catch_up};
use crate::support::{stack, warm};

const MIB: usize = 1 << 20;

fn limited(setting: &str, value: &str) -> Relayed {
    let variable = format!("NEARSIDE_LIMITS_{}", setting.to_uppercase());
    Relayed::with(caching(LONG_TIMEOUT).env(&variable, value))
}

#[track_caller]
fn assert_names(reply: &Value, setting: &str) {
    let error = reply.error();
    assert!(
        error.starts_with("ERR nearside:") && error.contains(&format!("limits.{setting}")),
        "{error}"
    );
}

/// Reads whole frames up to an error, which must name the setting and be followed by a close.
#[track_caller]
fn assert_closed_for(client: &mut Client, setting: &str) {
    let mut frames = iter::repeat_with(|| client.read());
    assert_names(&frames.find(Value::is_error).expect("an error"), setting);
    assert_eq!(client.read_until_closed(), b"");
}

#[test]
fn a_client_too_many_gets_redis_own_error() {
    let mut rig = limited("clients", "1");
    let refusal = rig.sidecar.client().read_until_closed();
    assert_eq!(refusal, b"-ERR max number of clients reached\r\n");
    catch_up(&mut rig.app);
}

#[test]
fn an_argument_too_large_gets_redis_own_error_before_it_is_sent() {
    let mut rig = limited("argument_size", "1MiB");
    rig.direct.ok("CONFIG SET proto-max-bulk-len 1mb");
    rig.app.ok(["SET", "key", &"x".repeat(MIB)]);
    let start = format!("*3\r\n$3\r\nSET\r\n$3\r\nkey\r\n${}\r\n", MIB + 1);
    let [expected, got] = [rig.direct, rig.app].map(|mut client| {
        client.send_bytes(start.as_bytes());
        Value::parse(&client.read_until_closed())
    });
    assert_eq!(got, expected);
}

#[test]
fn a_client_with_too_much_waiting_to_run_is_told_so_and_closed() {
    let mut rig = limited("unread_pipeline", "1MiB");
    let request = ["SET", "key", &"x".repeat(2 * MIB)].encode();
    rig.app.send_bytes(&request[..=MIB]);
    assert_closed_for(&mut rig.app, "unread_pipeline");
    admitted(&rig.sidecar);
}

#[test]
fn a_request_past_a_links_queue_is_refused_and_never_runs() {
    let mut rig = limited("queued_requests", "20");
    let mut clients: Vec<_> = (0..30).map(|_| admitted(&rig.sidecar)).collect();
    let link = rig.shared_link();
    link.hold(ToRedis);
    for client in &mut clients {
        client.send("INCR counter");
    }
    await_held(&link, ToRedis, "counter");
    eventually("a client is refused", || {
        let moment = Duration::from_millis(1);
        clients.iter_mut().any(|one| !one.is_quiet_for(moment))
    });
    link.release(ToRedis);
    let replies = clients.iter_mut().map(Client::reply);
    let (refused, run): (Vec<_>, Vec<_>) = replies.partition(Value::is_error);
    assert!(!refused.is_empty());
    for refusal in &refused {
        assert_names(refusal, "queued_requests");
    }
    assert_eq!(rig.app.call("GET counter"), run.len().to_string());
    assert_eq!(rig.app.info("nearside").number("breaker_opens"), 0);
}

#[test]
fn a_command_that_finds_no_pinned_link_is_refused_until_one_is_free() {
    let mut rig = limited("pinned_links", "1");
    let mut worker = rig.sidecar.client();
    worker.send("BLPOP queue 0");
    await_blocked(&mut rig.direct, 1);
    assert_names(&rig.app.call("BLPOP other 0"), "pinned_links");
    assert_eq!(rig.app.call("RPUSH queue job"), 1);
    assert_eq!(worker.reply().items(), ["queue", "job"]);
    eventually("the link is free", || {
        rig.app.call("BLPOP other 0.01").is_nil()
    });
}

#[test]
fn a_subscriber_too_far_behind_is_told_so_and_closed() {
    let mut rig = limited("subscriber_output", "1MiB");
    let no_limit = "pubsub 0 0 0";
    rig.direct
        .ok(["CONFIG", "SET", "client-output-buffer-limit", no_limit]);
    rig.app.call("SUBSCRIBE news");
    let message = "x".repeat(100_000);
    eventually("the subscriber is gone", || {
        rig.direct.call(["PUBLISH", "news", &message]) == 0
    });
    assert_closed_for(&mut rig.app, "subscriber_output");
}

#[test]
fn a_client_with_too_many_unread_replies_is_told_so_and_closed() {
    let mut rig = limited("unread_replies", "4MiB");
    let mut other = admitted(&rig.sidecar);
    rig.direct.ok(["SET", "large", &"x".repeat(MIB / 4)]);
    // After small replies, many requests are sent on before the size of theirs is known.
    rig.app.pipeline(["INCR counter"; 1000]);
    rig.app.send_all(["GETEX large"; 300]);
    eventually("Redis has run them", || rig.redis.calls("getex") > 100);
    catch_up(&mut other);
    assert_closed_for(&mut rig.app, "unread_replies");
}

#[test]
fn a_client_that_sends_300_000_commands_before_reading_gets_every_reply() {
    const ROUNDS: i64 = 100_000;
    let (redis, sidecar) = stack(Flavour::any());
    let value = "x".repeat(200);
    redis.client().ok(["SET", "key", &value]);
    let mut app = sidecar.client();
    let round = ["INCR counter", "GET key", "GET key"].map(|request| request.encode());
    app.send_bytes(&round.concat().repeat(ROUNDS as usize));
    for count in 1..=ROUNDS {
        assert_eq!(app.reply(), count);
        assert_eq!(app.reply(), value);
        assert_eq!(app.reply(), value);
    }
}

#[test]
fn others_are_served_while_a_100_mb_value_is_on_its_way() {
    let (redis, sidecar) = stack(Flavour::any());
    let (mut mover, mut other) = (sidecar.client(), sidecar.client());
    redis.client().ok("SET hot value");
    let mut assert_others_are_served = || {
        catch_up(&mut other);
        assert_eq!(warm(&mut other, "GET hot"), "value");
    };
    let value = (0..250).collect::<Vec<u8>>().repeat(400_000);
    let request = [b"SET", b"large".as_slice(), &value].encode();
    for part in request.chunks(20 * MIB) {
        mover.send_bytes(part);
        assert_others_are_served();
    }
    assert_eq!(mover.reply(), "OK");
    mover.send("GET large");
    assert_others_are_served();
    assert!(!mover.is_quiet_for(PATIENCE));
    assert_others_are_served();
    assert!(mover.reply().bytes() == value);
}

/// A sidecar that may have 64 files open, which it says is enough for 32 clients.
fn short_of_files(redis: &Redis) -> Sidecar {
    let script = r#"ulimit -n 64 && exec "$0" "$@""#;
    let sidecar = Sidecar::builder("sh").args(["-c", script, env!("CARGO_BIN_EXE_nearside")]);
    let sidecar = sidecar.upstream(redis.url()).start();
    assert!(sidecar.log().contains("allows only 32 clients"));
    sidecar
}

#[test]
fn clients_cannot_take_the_file_descriptors_that_a_reconnect_needs() {
    let mut redis = Redis::start(Flavour::any());
    let sidecar = short_of_files(&redis);
    let mut app = admitted(&sidecar);
    let mut crowd: Vec<_> = (0..100).map(|_| sidecar.client()).collect();
    assert_eq!(
        crowd[99].reply().error(),
        "ERR max number of clients reached"
    );
    redis.restart();
    catch_up(&mut app);
}

#[test]
fn running_out_of_file_descriptors_is_survived() {
    let redis = Redis::start(Flavour::any());
    let sidecar = short_of_files(&redis);
    let mut app = admitted(&sidecar);
    let mut crowd: Vec<_> = (0..30).map(|_| admitted(&sidecar)).collect();
    let mut replies = crowd.iter_mut().map(|client| client.call("WATCH key"));
    let refusal = replies.find(Value::is_error).expect("too few descriptors");
    assert!(
        refusal.error().contains("Too many open files"),
        "{refusal:?}"
    );
    let mut latecomers: Vec<_> = (0..5).map(|_| sidecar.client()).collect();
    eventually("the sidecar says what is wrong", || {
        sidecar.log().contains("cannot accept a client")
    });
    assert_eq!(app.call("INCR counter"), 1);

    drop(crowd);
    catch_up(&mut latecomers[0]);
    eventually("a pinned link can be opened", || {
        app.call("BLPOP queue 0.01").is_nil()
    });
    assert_eq!(app.info("nearside").number("breaker_opens"), 0);
}
