//! The harness injects the faults that it claims to. Otherwise other tests would pass for nothing.

use std::time::{Duration, Instant};

use harness::Direction::{FromRedis, ToRedis};
use harness::{Client, Flavour, Redis, Relay, eventually, on_every_flavour};

const A_MOMENT: Duration = Duration::from_millis(30);

fn relayed() -> (Redis, Relay, Client) {
    let redis = Redis::start(Flavour::any());
    let relay = Relay::start(redis.addr());
    let mut client = Client::connect(relay.addr());
    client.ok("SET key old");
    (redis, relay, client)
}

#[test]
fn each_flavour_is_the_server_it_is_named_for() {
    on_every_flavour(|flavour| {
        let (field, prefix) = match flavour {
            Flavour::Redis7 => ("redis_version", "7.0."),
            Flavour::Redis8 => ("redis_version", "8."),
            Flavour::Valkey => ("server_name", "valkey"),
        };
        let info = Redis::start(flavour).info();
        assert!(info.text(field).starts_with(prefix), "{}", info.text(field));
    });
}

#[test]
fn a_paused_server_is_silent_and_a_restarted_one_is_empty() {
    let mut redis = Redis::builder(Flavour::any()).unix_socket().start();
    let mut client = Client::connect(redis.socket_path());
    redis.pause();
    client.send("SET key value");
    assert!(client.is_quiet_for(A_MOMENT));
    redis.resume();
    assert_eq!(client.reply(), "OK");
    assert_eq!(redis.calls("set"), 1);

    redis.restart();
    assert!(redis.client().call("GET key").is_nil());
}

#[test]
fn a_held_reply_arrives_only_when_released() {
    let (_redis, relay, mut client) = relayed();
    let mut other = Client::connect(relay.addr());
    let link = relay.link_that_sent("old");
    link.hold(FromRedis);
    client.send("GET key");
    eventually("the reply is held", || relay.is_holding(FromRedis, "old"));
    other.ok("SET key new");
    assert!(client.is_quiet_for(A_MOMENT));
    link.release(FromRedis);
    assert_eq!(client.reply(), "old");
}

#[test]
fn a_delay_is_never_shorter_than_asked() {
    let (_redis, relay, mut client) = relayed();
    relay.delay(ToRedis, A_MOMENT);
    relay.delay(FromRedis, A_MOMENT);
    let start = Instant::now();
    assert_eq!(client.call("GET key"), "old");
    assert!(start.elapsed() >= 2 * A_MOMENT);
}

#[test]
fn a_cut_loses_what_was_in_flight_and_a_refusal_lasts_until_healed() {
    let (_redis, relay, mut client) = relayed();
    relay.silence();
    client.send("SET key new");
    eventually("the write is held", || relay.is_holding(ToRedis, "new"));
    relay.refuse();
    relay.cut();
    assert_eq!(client.read_until_closed(), b"");
    assert_eq!(Client::connect(relay.addr()).read_until_closed(), b"");

    relay.heal();
    assert_eq!(Client::connect(relay.addr()).call("GET key"), "old");
    assert_eq!(relay.connections(), 3);
}
