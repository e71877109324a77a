//! Each way for Redis to fail, under load: no hang, no reply to the wrong client, no false
//! acknowledgement and no stale read.

use harness::{Flavour, Redis, Relay, Sidecar};

use super::{SHORT_TIMEOUT, await_closed, await_open, caching, start_endless_script};
use crate::history::Load;
use crate::promises::relayed::call_once_back;
use crate::support::warm;

struct Scene {
    load: Load,
    sidecar: Sidecar,
}

impl Scene {
    fn start(redis: &Redis, url: String) -> Self {
        let sidecar = caching(SHORT_TIMEOUT).upstream(url).start();
        redis.client().ok("SET quiet old");
        warm(&mut sidecar.client(), "GET quiet");
        let load = Load::start(sidecar.addr());
        Self { load, sidecar }
    }

    fn sit_out_the_outage(&self) {
        await_open(&self.sidecar);
        self.load.await_refusals();
    }

    fn finish(self, redis: &Redis) {
        let (mut app, mut direct) = (self.sidecar.client(), redis.client());
        self.load.await_writes();
        await_closed(&self.sidecar);
        // The load never writes this key, so only the outage can have taken it out of L1.
        let quiet = call_once_back(&mut app, "GET quiet");
        assert_eq!(quiet, direct.call("GET quiet"));
        self.load.finish(&mut direct);
    }
}

#[test]
fn redis_is_killed_and_comes_back_with_its_data() {
    let durable = ["--appendonly", "yes", "--appendfsync", "always"];
    let mut redis = Redis::builder(Flavour::any()).args(durable).start();
    let scene = Scene::start(&redis, redis.url());
    redis.kill();
    scene.sit_out_the_outage();
    redis.restart();
    scene.finish(&redis);
}

#[test]
fn redis_is_restarted_empty() {
    let mut redis = Redis::start(Flavour::any());
    let scene = Scene::start(&redis, redis.url());
    scene.load.losing_data(|| redis.restart());
    scene.finish(&redis);
}

#[test]
fn redis_is_paused() {
    let redis = Redis::start(Flavour::any());
    let scene = Scene::start(&redis, redis.url());
    redis.pause();
    scene.sit_out_the_outage();
    redis.resume();
    scene.finish(&redis);
}

#[test]
fn redis_is_busy_in_a_script() {
    let redis = Redis::start(Flavour::any());
    let scene = Scene::start(&redis, redis.url());
    let mut script = start_endless_script(redis.client());
    scene.sit_out_the_outage();
    redis.client().ok("SCRIPT KILL");
    assert!(script.reply().is_error());
    scene.finish(&redis);
}

#[test]
fn redis_is_silently_cut_off() {
    let redis = Redis::start(Flavour::any());
    let relay = Relay::start(redis.addr());
    let scene = Scene::start(&redis, relay.url());
    relay.silence();
    redis.client().ok("SET quiet new");
    scene.sit_out_the_outage();
    relay.heal();
    scene.finish(&redis);
}

#[test]
fn links_are_cut_again_and_again() {
    let redis = Redis::start(Flavour::any());
    let relay = Relay::start(redis.addr());
    let scene = Scene::start(&redis, relay.url());
    for _ in 0..5 {
        relay.cut();
        scene.load.await_writes();
    }
    scene.finish(&redis);
}
