//! A write whose announcement Redis refuses still runs once, and in its turn.

use std::thread;
use std::time::Duration;

use harness::Direction::FromRedis;
use harness::{Client, Flavour, Relay, eventually};

use super::{Mode, counter, load_tiles, nearby, seed};
use crate::support::{nearside, sidecar};

const WITHOUT_PUBLISH: &str = "ACL SETUSER default -publish";

fn follow_the_feed(app: &mut Client) {
    // The first audits may flush what the sidecar knows.
    thread::sleep(Duration::from_millis(600));
    load_tiles(app);
    assert_eq!(counter(app, "geo_feeds"), 1);
}

#[test]
fn a_right_granted_between_two_writes_does_not_swap_them() {
    let redis = Mode::Feed.server(Flavour::any()).start();
    let (relay, mut direct) = (Relay::start(redis.addr()), redis.client());
    seed(&mut direct);
    direct.ok(WITHOUT_PUBLISH);
    let sidecar = sidecar(relay.url());
    let mut app = sidecar.client();
    follow_the_feed(&mut app);

    let link = relay.link_that_sent("GEOSEARCH");
    link.hold(FromRedis);
    app.send("GEOADD places 13.4 52.5 d");
    eventually("it is refused", || link.is_holding(FromRedis, "EXECABORT"));
    direct.ok("ACL SETUSER default +publish");
    app.send("GEOADD places 13.41 52.5 d");
    thread::sleep(Duration::from_millis(30));
    link.release(FromRedis);
    assert_eq!([app.reply(), app.reply()], [1, 0]);
    assert_eq!(nearby(&mut direct), "a b c d");
}

#[test]
fn a_server_without_publish_is_not_asked_again_for_each_write() {
    let hosted = ["--rename-command", "PUBLISH", "HIDDEN"];
    let redis = Mode::Feed.server(Flavour::any()).args(hosted).start();
    seed(&mut redis.client());
    let sidecar = sidecar(redis.url());
    let mut app = sidecar.client();
    follow_the_feed(&mut app);
    for _ in 0..5 {
        assert_eq!(app.call("GEOADD places 13.4 52.5 d"), 1);
        assert_eq!(nearby(&mut app), "d a b c");
        assert_eq!(app.call("ZREM places d"), 1);
    }
    assert!(counter(&mut app, "geo_announcements") < 5);
}

#[test]
fn a_fill_of_a_cache_key_does_not_pass_a_write_that_is_sent_again() {
    let redis = Mode::Feed.server(Flavour::any()).start();
    seed(&mut redis.client());
    redis.client().ok(WITHOUT_PUBLISH);
    let rule = "[[rule]]\nkeys = 'cache:*'\ncache = true";
    let sidecar = nearside().upstream(redis.url()).config(rule).start();
    let mut app = sidecar.client();
    app.call("DEL cache:other");
    follow_the_feed(&mut app);
    assert!(app.call("GET cache:page").is_nil());
    app.pipeline([
        "GEOADD places 13.4 52.5 d",
        "MULTI",
        "SET cache:page text EX 60",
        "ZREM places d",
        "EXEC",
    ]);
    assert_eq!(counter(&mut app, "geo_announcements"), 1);
    assert_eq!(nearby(&mut redis.client()), "a b c");
}
