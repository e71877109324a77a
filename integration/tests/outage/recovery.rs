//! Redis's return, and starting without it.

use harness::Direction::ToRedis;
use harness::{Flavour, Redis, eventually, eventually_some};

use super::{
    LONG_TIMEOUT, SHORT_TIMEOUT, assert_refused, await_closed, await_open, begin_outage, breaker,
    caching, end_outage, miss_and_fill,
};
use crate::promises::relayed::{LAG, Relayed, call_once_back, catch_up};
use crate::support::warm;

/// Redis is back, but runs the delete of `cache:key` only after CLIENT UNPAUSE.
fn back_with_a_delete_held() -> Relayed {
    let mut rig = Relayed::with(caching(LONG_TIMEOUT));
    rig.direct.ok("SET cache:key old");
    begin_outage(&rig);
    miss_and_fill(&mut rig.app, "cache:key", "new");
    rig.direct.ok("CLIENT PAUSE 600000 WRITE");
    rig.relay.heal();
    rig
}

#[test]
fn it_closes_with_no_traffic_and_caching_works_again_after_each_outage() {
    let mut rig = Relayed::with(caching(LONG_TIMEOUT));
    for outage in 1..=2 {
        rig.cache_old("key");
        begin_outage(&rig);
        rig.direct.ok("SET key meanwhile");
        end_outage(&rig);
        assert_eq!(rig.app.call("GET key"), "meanwhile");
        warm(&mut rig.app, "GET key");
        rig.direct.ok("SET key old");
        catch_up(&mut rig.app);
        assert_eq!(rig.app.call("GET key"), "old");
        assert_eq!(rig.app.info("nearside").number("breaker_opens"), outage);
    }
}

#[test]
fn it_stays_half_open_and_sends_no_request_until_the_deletes_have_run() {
    let mut rig = back_with_a_delete_held();
    eventually("the breaker is half-open", || {
        breaker(&rig.sidecar) == (200, "half-open".to_owned())
    });
    assert_eq!(rig.sidecar.metric("nearside_breaker_state"), 1.0);
    rig.app.send("GET cache:key");
    assert!(rig.app.is_quiet_for(LAG));
    rig.direct.ok("CLIENT UNPAUSE");
    assert!(rig.app.reply().is_nil());
}

#[test]
fn requests_on_the_ramp_are_slowed_and_not_refused() {
    let mut rig = Relayed::with(caching(LONG_TIMEOUT));
    begin_outage(&rig);
    rig.relay.heal();
    assert_eq!(call_once_back(&mut rig.app, "INCR counter"), 1);
    rig.app.send_all(["INCR counter"; 2000]);
    (2..=2001).for_each(|count| assert_eq!(rig.app.reply(), count));
}

#[test]
fn deletes_that_a_second_failure_cut_short_are_sent_again() {
    let mut rig = back_with_a_delete_held();
    let deleting = eventually_some("the delete is sent", || {
        let mut links = rig.relay.links().into_iter();
        links.find(|link| link.has_seen(ToRedis, "cache:key"))
    });
    rig.relay.refuse();
    let kill = format!("CLIENT KILL ADDR {}", deleting.addr());
    assert_eq!(rig.direct.call(kill), 1);
    rig.relay.cut();
    await_open(&rig.sidecar);
    rig.direct.ok("CLIENT UNPAUSE");
    assert_eq!(rig.direct.call("GET cache:key"), "old");
    end_outage(&rig);
    assert_eq!(rig.direct.call("EXISTS cache:key"), 0);
}

#[test]
fn the_sidecar_starts_while_redis_is_down_and_uses_it_once_it_is_up() {
    let mut redis = Redis::start(Flavour::any());
    redis.kill();
    let sidecar = caching(LONG_TIMEOUT).upstream(redis.url()).start();
    await_open(&sidecar);
    let mut app = sidecar.client();
    assert_refused(&mut app, "SET key value");
    redis.restart();
    await_closed(&sidecar);
    app.ok("SET key value");
    assert_eq!(warm(&mut app, "GET key"), "value");
}

#[test]
fn a_sidecar_started_while_redis_is_down_gives_misses() {
    let mut redis = Redis::start(Flavour::any());
    redis.kill();
    let sidecar = caching(LONG_TIMEOUT).upstream(redis.url()).start();
    await_open(&sidecar);
    let read = sidecar.client().call("GET cache:key");
    assert!(read.is_nil(), "{read:?}");
}

#[test]
fn a_client_let_in_before_redis_was_ever_reached_gets_nothing_without_its_password() {
    let mut redis = Redis::builder(Flavour::any()).password("secret").start();
    redis.client().pipeline(["SET cache:key old", "SAVE"]);
    redis.kill();
    let sidecar = caching(LONG_TIMEOUT).upstream(redis.url()).start();
    await_open(&sidecar);
    let mut stranger = sidecar.client();
    miss_and_fill(&mut stranger, "cache:key", "new");
    redis.restart();
    await_closed(&sidecar);
    if let Ok(reply) = stranger.try_call("GET cache:key") {
        assert!(reply.is_error(), "{reply:?}");
    }
    assert_eq!(redis.client().call("GET cache:key"), "old");
}

#[test]
fn the_sidecar_starts_while_redis_is_frozen() {
    let redis = Redis::start(Flavour::any());
    redis.pause();
    let sidecar = caching(SHORT_TIMEOUT).upstream(redis.url()).start();
    assert_refused(&mut sidecar.client(), "SET key value");
    await_open(&sidecar);
    redis.resume();
    await_closed(&sidecar);
    assert!(sidecar.client().call("GET key").is_nil());
}
