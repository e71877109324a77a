//! The ways in which requests can arrive.

use harness::{Client, Flavour, Protocol, Redis, Request, Value};

use crate::differential::{Pair, Twins, in_every_setting};
use crate::support::{nearside, sidecar, stack, warm};

#[test]
fn inline_commands_are_split_and_unquoted_as_redis_does() {
    in_every_setting(|twins, protocol| {
        let mut pair = twins.pair(protocol);
        for line in [
            "PING\r\n",
            "ping\n",
            "  \tSET   key \t value  \r\n",
            "GET key\r\nGET key\nGET key\r\n*2\r\n$3\r\nGET\r\n$3\r\nkey\r\nGET key\n",
            "SET key \"two words\"\r\nGET key\r\n",
            "ECHO \"\\x41\\x00\\xfF\\xZZ\\n\\r\\t\\b\\a\\\\\\\"\\q\"\r\n",
            "ECHO 'it\\'s \\n \"raw\"'\r\n",
            "ECHO \"\"\r\n",
            "ECHO un\"quoted part\"\r\n",
            "ECHO Zürich\r\n",
            "GET\r\n",
            "nosuch a b\r\n",
            "$3\r\n",
        ] {
            println!("{line:?}");
            pair.send_bytes(line.as_bytes());
            assert!(!pair.drain().is_empty());
        }
    });
}

#[test]
fn empty_requests_get_no_reply() {
    in_every_setting(|twins, protocol| {
        let mut pair = twins.pair(protocol);
        pair.send_bytes(b"\r\n\n   \r\n*0\r\n*-1\r\n*-7\r\n");
        assert!(pair.drain().is_empty());
    });
}

#[test]
fn a_pipeline_may_be_split_at_any_byte() {
    let twins = Twins::start(Flavour::any());
    let mut pair = twins.pair(Protocol::Resp2);
    let bytes = [
        ["SET", "key", "a\r\nb"].encode(),
        b"GET \"key\"\r\n".into(),
        "MGET key other".encode(),
    ]
    .concat();
    for at in 1..bytes.len() {
        // The PING's reply shows that the first part was read by itself.
        pair.send_bytes(&[b"PING\r\n", &bytes[..at]].concat());
        assert_eq!(pair.frame(), "PONG");
        pair.send_bytes(&bytes[at..]);
        assert_eq!(pair.drain().len(), 3);
    }
}

#[test]
fn a_long_pipeline_sent_before_any_reading_is_answered_in_order() {
    let twins = Twins::start(Flavour::any());
    let mut pair = twins.pair(Protocol::Resp2);
    // Both the requests and the replies are far more than sockets can buffer.
    let padding = "x".repeat(500);
    pair.ok(["SET", "constant", &padding]);
    let commands = (0..25_000).flat_map(|n| {
        [
            format!("INCR counter:{}", n % 7),
            "GET constant".to_owned(),
            format!("GET counter:{}", n % 7),
            format!("ECHO {n}{padding}"),
        ]
    });
    pair.pipeline(commands);
}

#[test]
fn a_large_value_and_a_command_with_many_arguments_pass_intact() {
    let twins = Twins::start(Flavour::any());
    let mut pair = twins.pair(Protocol::Resp2);
    let value: Vec<u8> = (0..=250).cycle().take(8 << 20).collect();
    pair.ok([b"SET", b"large".as_slice(), &value]);
    pair.calls(["GET large"; 4]);

    let keys = |each: fn(u32) -> String| (0..5_000).map(each).collect::<String>();
    pair.ok(format!("MSET {}", keys(|n| format!("key:{} {n} ", 2 * n))));
    pair.calls([&format!("MGET {}", keys(|n| format!("key:{n} "))); 4]);
}

#[test]
fn a_read_may_name_one_key_thousands_of_times() {
    let twins = Twins::start(Flavour::any());
    let mut pair = twins.pair(Protocol::Resp2);
    let read = format!("MGET{}", " key".repeat(20_000));
    for value in ["old", "new"] {
        pair.ok(["SET", "key", value]);
        pair.calls([&read; 3]);
    }
}

#[test]
fn commands_sent_before_a_half_close_are_run_and_answered() {
    let twins = Twins::start(Flavour::any());
    let mut pair = twins.pair(Protocol::Resp2);
    pair.send_bytes(b"SET key value\r\nGET key\r\nGET unfinished");
    pair.through.finish_sending();
    pair.direct.finish_sending();
    assert_eq!(pair.last_words(), "+OK\r\n$5\r\nvalue\r\n");
}

#[test]
fn a_unix_listener_serves_both_protocols_from_the_same_l1() {
    let twins = Twins::with(Redis::builder(Flavour::any()), nearside().unix_socket());
    twins.outsider().call("HSET hash a 1");
    warm(&mut twins.sidecar.client(), "HGETALL hash");
    for protocol in Protocol::BOTH {
        let mut pair = Pair::connect(twins.sidecar.socket_path(), twins.twin.addr(), protocol);
        let before = twins.sidecar.hits();
        pair.calls(["HGETALL hash"; 4]);
        assert!(twins.sidecar.hits() > before);
    }
}

#[test]
fn the_upstream_may_be_a_unix_socket() {
    let redis = Redis::builder(Flavour::any()).unix_socket().start();
    let sidecar = sidecar(format!("unix://{}", redis.socket_path().display()));
    let mut client = sidecar.client();
    client.ok("SET key value");
    assert_eq!(warm(&mut client, "GET key"), "value");
    assert_eq!(client.call("BLPOP missing 0.01"), Value::NullArray);
    assert_eq!(
        Client::connect(redis.socket_path()).call("GET key"),
        "value"
    );
}

#[test]
fn a_command_cut_short_by_a_close_is_not_run() {
    let (redis, sidecar) = stack(Flavour::any());
    let mut client = sidecar.client();
    client.send_bytes(b"*3\r\n$3\r\nSET\r\n$3\r\nkey\r\n$9\r\nhalf");
    client.finish_sending();
    assert_eq!(client.read_until_closed(), b"");
    assert_eq!(sidecar.client().call("EXISTS key"), 0);
    assert_eq!(redis.calls("set"), 0);
}
