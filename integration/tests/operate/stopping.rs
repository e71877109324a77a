//! SIGTERM. Unless a test says otherwise, the deadline outlasts the harness's patience.

use std::thread;

use harness::Direction::FromRedis;
use harness::{Client, Flavour, Redis, Sidecar, SidecarBuilder, Signal, eventually};

use super::{assert_exits_well, signal_until};
use crate::promises::relayed::Relayed;
use crate::support::nearside;

fn within(deadline: &str) -> SidecarBuilder {
    nearside()
        .env("NEARSIDE_SHUTDOWN_TIMEOUT", deadline)
        .env("NEARSIDE_LIMITS_TIMEOUT", "10m")
}

fn patient() -> SidecarBuilder {
    within("10m")
}

fn begin_to_stop(sidecar: &Sidecar) {
    signal_until(sidecar, Signal::TERM, "stopping");
}

/// The app has sent a write whose reply the relay holds back.
fn with_a_request_in_flight(sidecar: SidecarBuilder) -> Relayed {
    let mut rig = Relayed::with(sidecar);
    rig.relay.hold(FromRedis);
    rig.app.send("INCRBY counter 4242");
    eventually("the reply is held", || {
        rig.relay.is_holding(FromRedis, ":4242")
    });
    rig
}

#[test]
fn idle_clients_and_subscribers_do_not_hold_it_up() {
    for signal in [Signal::TERM, Signal::INT] {
        let mut rig = Relayed::with(patient());
        let mut subscriber = rig.sidecar.client();
        subscriber.call("SUBSCRIBE news");
        rig.sidecar.signal(signal);
        assert_exits_well(&mut rig.sidecar);
        assert_eq!(rig.app.read_until_closed(), b"");
        assert_eq!(subscriber.read_until_closed(), b"");
    }
}

#[test]
fn it_accepts_no_more_clients_and_answers_the_request_in_flight() {
    let mut rig = with_a_request_in_flight(patient().unix_socket());
    begin_to_stop(&rig.sidecar);
    eventually("new clients are refused", || {
        Client::try_connect(rig.sidecar.socket_path()).is_err()
    });
    assert_eq!(rig.sidecar.http_get("/readyz").0, 503);
    assert_eq!(rig.sidecar.http_get("/healthz").0, 200);
    // Some supervisors deliver it twice.
    rig.sidecar.signal(Signal::TERM);
    rig.relay.heal();
    assert_eq!(rig.app.read_until_closed(), b":4242\r\n");
    assert_exits_well(&mut rig.sidecar);
}

#[test]
fn an_open_transaction_and_half_a_request_can_be_completed() {
    let mut rig = Relayed::with(patient());
    let (mut slow, mut idle) = (rig.sidecar.client(), rig.sidecar.client());
    assert_eq!(idle.call("PING"), "PONG");
    slow.send_bytes(b"PING\r\n*2\r\n$4\r\nINCR\r\n$1");
    assert_eq!(slow.reply(), "PONG");
    rig.app.ok("MULTI");
    assert_eq!(rig.app.call("INCR a"), "QUEUED");
    begin_to_stop(&rig.sidecar);
    assert_eq!(idle.read_until_closed(), b"");
    assert_eq!(rig.app.call("EXEC").items()[0], 1);
    slow.send_bytes(b"\r\nb\r\n");
    assert_eq!(slow.reply(), 1);
    assert_exits_well(&mut rig.sidecar);
}

#[test]
fn under_load_every_write_that_ran_was_answered() {
    let redis = Redis::start(Flavour::any());
    let mut sidecar = patient().upstream(redis.url()).start();
    let write = |depth: usize| {
        let mut app = sidecar.client();
        assert_eq!(app.call("PING"), "PONG");
        thread::spawn(move || {
            let (batch, mut answered) = (b"INCR counter\r\n".repeat(depth), 0);
            while app.try_send_bytes(&batch).is_ok() {
                for _ in 0..depth {
                    let Ok(reply) = app.try_reply() else {
                        return answered;
                    };
                    assert!(reply.int() > 0);
                    answered += 1;
                }
            }
            answered
        })
    };
    let writers = [1, 1, 16, 500].map(write);
    eventually("the load is under way", || redis.calls("incr") > 2000);
    sidecar.signal(Signal::TERM);
    let answered: u64 = writers.map(|it| it.join().unwrap()).iter().sum();
    assert_exits_well(&mut sidecar);
    assert_eq!(redis.calls("incr"), answered);
}

#[test]
fn a_blocked_pop_is_let_go_and_takes_no_item() {
    let mut rig = Relayed::with(patient());
    rig.app.send("BLPOP jobs 0");
    eventually("the pop blocks", || {
        rig.redis.info().number("blocked_clients") == 1
    });
    rig.sidecar.signal(Signal::TERM);
    assert_exits_well(&mut rig.sidecar);
    rig.direct.call("RPUSH jobs one");
    assert_eq!(rig.direct.call("LLEN jobs"), 1);
}

#[test]
fn a_request_that_is_never_answered_does_not_outlast_the_deadline() {
    let mut rig = with_a_request_in_flight(within("400ms"));
    rig.sidecar.signal(Signal::TERM);
    assert!(rig.sidecar.process().wait().success());
    assert!(rig.sidecar.log().contains("cut off at shutdown_timeout"));
}

#[test]
fn a_second_ctrl_c_does_not_wait() {
    let mut rig = with_a_request_in_flight(patient());
    signal_until(&rig.sidecar, Signal::INT, "stopping");
    rig.sidecar.signal(Signal::INT);
    assert!(rig.sidecar.process().wait().success());
}

#[test]
fn no_lock_is_left_in_redis() {
    let rule = "[[rule]]\nkeys = 'cache:*'\ncache = true\nlease = '120s'\nwait = '60s'";
    let mut rig = Relayed::with(patient().config(rule));
    assert!(rig.app.call("GET cache:page").is_nil());
    assert_eq!(rig.direct.call("KEYS nearside:lock:*").items().len(), 1);
    rig.sidecar.signal(Signal::TERM);
    assert_exits_well(&mut rig.sidecar);
    assert_eq!(rig.direct.call("KEYS nearside:lock:*").items().len(), 0);
}

#[test]
fn it_waits_for_redis_to_delete_what_was_filled_during_an_outage() {
    let mut rig = Relayed::with(patient().args(["--cache-keys", "cache:*"]));
    rig.direct.ok("SET cache:page old");
    rig.relay.refuse();
    rig.relay.cut();
    eventually("the breaker is open", || {
        rig.sidecar.http_get("/breaker").0 == 503
    });
    assert!(rig.app.call("GET cache:page").is_nil());
    rig.app.ok("SET cache:page new");
    begin_to_stop(&rig.sidecar);
    assert_eq!(rig.app.read_until_closed(), b"");
    drop(rig.app);
    rig.relay.heal();
    assert!(rig.sidecar.process().wait().success());
    assert_eq!(rig.direct.call("EXISTS cache:page"), 0);
}
