//! Malformed requests get Redis's own error, and cost only their own connection.

use std::process::Command;

use harness::{Flavour, Protocol, Redis, Request, on_every_flavour};

use crate::differential::{Pair, Twins};
use crate::support::{nearside, stack};

/// Just past what Redis reads while it looks for the end of a line.
fn endless(start: &str) -> String {
    start.to_owned() + &"1".repeat((64 << 10) + 1)
}

#[track_caller]
fn assert_refused(mut pair: Pair, request: &str, error: &str) {
    println!("{:.60}", format!("{request:?}"));
    pair.send_bytes(request.as_bytes());
    let said = pair.last_words();
    assert!(
        said.ends_with(&format!("-ERR Protocol error: {error}\r\n")),
        "{said}"
    );
}

#[test]
fn a_malformed_request_gets_redis_error_and_closes_only_its_connection() {
    let cases = [
        ("ECHO \"open\r\n", "unbalanced quotes in request"),
        ("ECHO 'open\r\n", "unbalanced quotes in request"),
        (&endless("ECHO "), "too big inline request"),
        (&endless("*"), "too big mbulk count string"),
        ("*x\r\n", "invalid multibulk length"),
        ("*\r\n", "invalid multibulk length"),
        ("*+1\r\n", "invalid multibulk length"),
        ("*01\r\n", "invalid multibulk length"),
        ("*1 \r\n", "invalid multibulk length"),
        ("*2147483648\r\n", "invalid multibulk length"),
        ("*99999999999999999999\r\n", "invalid multibulk length"),
        ("*1\r\n$-1\r\n", "invalid bulk length"),
        ("*1\r\n$04\r\nPING\r\n", "invalid bulk length"),
        ("*1\r\n$x\r\n", "invalid bulk length"),
        ("*1\r\n$536870913\r\n", "invalid bulk length"),
        ("*1\r\n:1\r\n", "expected '$', got ':'"),
        ("*2\r\n$4\r\nECHO\r\n*1\r\n", "expected '$', got '*'"),
    ];
    on_every_flavour(|flavour| {
        let twins = Twins::start(flavour);
        let mut bystander = twins.pair(Protocol::Resp2);
        for (request, error) in cases {
            for protocol in Protocol::BOTH {
                assert_refused(twins.pair(protocol), request, error);
            }
            bystander.call("INCR counter");
        }
    });
}

#[test]
fn commands_before_a_malformed_one_are_answered_and_those_after_it_are_not_run() {
    on_every_flavour(|flavour| {
        let twins = Twins::start(flavour);
        for state in ["PING", "WATCH key", "MULTI", "SUBSCRIBE news"] {
            let request = format!("INCR before\r\n{state}\r\n*x\r\nINCR after\r\n");
            assert_refused(
                twins.pair(Protocol::Resp2),
                &request,
                "invalid multibulk length",
            );
        }
        twins.pair(Protocol::Resp2).call("MGET before after");
    });
}

/// The servers disagree on these, and the sidecar refuses whatever one of them refuses.
#[test]
fn borderline_requests_are_refused() {
    let (_redis, sidecar) = stack(Flavour::any());
    for (request, reply) in [
        (
            "ECHO \"a\"b\r\n",
            "-ERR Protocol error: unbalanced quotes in request\r\n",
        ),
        (
            &endless("*1\r\n$"),
            "-ERR Protocol error: too big bulk count string\r\n",
        ),
        (
            "*1\r\n$4\r\nPINGxx",
            "-ERR Protocol error: invalid CRLF in request\r\n",
        ),
    ] {
        let mut client = sidecar.client();
        client.send_bytes(request.as_bytes());
        assert_eq!(String::from_utf8_lossy(&client.read_until_closed()), reply);
    }
}

#[test]
fn large_requests_are_refused_until_the_client_authenticates() {
    on_every_flavour(|flavour| {
        let twins = Twins::with(Redis::builder(flavour).password("secret"), nearside());
        let pair = || twins.pair(Protocol::Resp2);
        assert_refused(pair(), "*11\r\n", "unauthenticated multibulk length");
        assert_refused(
            pair(),
            "*2\r\n$4\r\nECHO\r\n$16385\r\n",
            "unauthenticated bulk length",
        );

        let large = format!("MSET a 1 b 2 c 3 d 4 e 5 f {}", "x".repeat(16_385));
        assert_eq!(pair().pipeline(["AUTH secret", &large]), ["OK", "OK"]);
    });
}

#[test]
fn an_http_request_closes_its_connection_and_runs_nothing() {
    on_every_flavour(|flavour| {
        let twins = Twins::start(flavour);
        let mut bystander = twins.pair(Protocol::Resp2);
        for first_line in ["POST / HTTP/1.1", "host: localhost"] {
            let mut browser = twins.pair(Protocol::Resp2);
            browser.send_bytes(format!("{first_line}\r\nSET planted 1\r\n").as_bytes());
            assert_eq!(browser.last_words(), "");
            assert_eq!(bystander.call("EXISTS planted"), 0);
        }
    });
}

#[test]
fn nothing_is_allocated_for_a_length_that_is_only_announced() {
    let (_redis, sidecar) = stack(Flavour::any());
    // Address space, because an allocation that is never written to is not resident.
    let mapped_mib = || {
        let ps = Command::new("ps")
            .args(["-o", "vsz=", "-p", &sidecar.pid().to_string()])
            .output();
        let kib = String::from_utf8(ps.expect("ps runs").stdout).unwrap();
        kib.trim().parse::<u64>().unwrap() >> 10
    };
    let before = mapped_mib();
    let announcements = ["*2147483647\r\n", "*2\r\n$4\r\nECHO\r\n$536870912\r\nx"];
    let waiting = announcements.repeat(10).into_iter().map(|announcement| {
        let mut client = sidecar.client();
        client.ok("SET key value");
        client.send_bytes(&["PING".encode(), announcement.into()].concat());
        assert_eq!(client.reply(), "PONG");
        client
    });
    let _waiting: Vec<_> = waiting.collect();
    assert_eq!(sidecar.client().call("GET key"), "value");
    assert!(mapped_mib() < before + 1024);
}
