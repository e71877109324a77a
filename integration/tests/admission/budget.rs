//! An operator's budget, on a Redis that has no `maxmemory`.

use harness::{Client, Flavour, Redis, Sidecar, eventually, on_every_flavour};

use super::{OOM, await_pressure, fill, grow_to, limited, patient};
use crate::support::nearside;

const BUDGET: &str = "[admission]\nbudget = '16mb'";
const RELEASE: &str = "if redis.call('get', KEYS[1]) then return redis.call('del', KEYS[1]) end";
const STORE: &str = "return redis.call('set', KEYS[1], 1)";

fn past_the_budget(flavour: Flavour) -> (Redis, Sidecar) {
    let redis = Redis::start(flavour);
    redis.client().ok("MSET a 1 b 2 c 3");
    grow_to(&redis, 110);
    let sidecar = patient(redis.url(), BUDGET).start();
    await_pressure(&sidecar, |pressure| pressure == 100);
    (redis, sidecar)
}

#[test]
fn every_route_answers_as_a_redis_that_is_past_maxmemory() {
    let large = format!("SET k {}", "v".repeat(600_000));
    let exchanges: [&[&str]; 8] = [
        &["SET k v", "GET a", "INCR a", "GEOADD g 1 1 m", "DEL c"],
        &["MULTI", "SET k v", "EXEC", "GET k"],
        &["WATCH a", "RPUSH l x", "MULTI", "HSET h f v", "EXEC"],
        &["MULTI", "SET k v", "DISCARD", "SET k v"],
        &["BLPOP none 0.01", "SET k v", "BLMOVE l m LEFT LEFT 0.01"],
        &["CLIENT TRACKING ON", "SET k v", "GET b"],
        &["SET cache:not-a-fill v", "EXPIRE a 600", "SORT_RO none"],
        &[&large, "EXISTS k"],
    ];
    on_every_flavour(|flavour| {
        let (redis, sidecar) = past_the_budget(flavour);
        let full = Redis::start(flavour);
        for exchange in exchanges {
            for pipelined in [true, false] {
                let play = |mut client: Client| match pipelined {
                    true => client.pipeline(exchange),
                    false => exchange.iter().map(|one| client.call(one)).collect(),
                };
                let reset = ["CONFIG SET maxmemory 0", "MSET a 1 b 2 c 3"];
                full.client().pipeline(reset);
                redis.client().pipeline(reset);
                full.client().ok("CONFIG SET maxmemory 1");
                let expected = play(full.client());
                assert!(expected.iter().any(|one| one.is_error()));
                assert_eq!(play(sidecar.client()), expected, "{:.40}", exchange[0]);
            }
        }
    });
}

#[test]
fn a_transaction_is_refused_whole_and_one_of_deletes_passes() {
    let (redis, sidecar) = past_the_budget(Flavour::any());
    for first in ["PING", "CLIENT TRACKING ON"] {
        let replies = sidecar
            .client()
            .pipeline([first, "MULTI", "DEL a", "SET k v", "EXEC"]);
        assert!(replies[3].error().contains(OOM) && replies[4].error().starts_with("EXECABORT"));
    }
    assert_eq!(redis.client().call("EXISTS a k").int(), 1);
    let replies = sidecar.client().pipeline(["MULTI", "DEL a b", "EXEC"]);
    assert_eq!(replies[2].items()[0].int(), 2);
}

#[test]
fn a_script_is_refused_only_if_it_can_take_memory() {
    let (redis, sidecar) = past_the_budget(Flavour::any());
    let mut app = sidecar.client();
    let [store, release] =
        [STORE, RELEASE].map(|text| redis.client().call(["SCRIPT", "LOAD", text]));
    let unseen = app.call(["EVALSHA", release.text(), "1", "a"]);
    assert!(unseen.error().starts_with("NOSCRIPT"));
    assert_eq!(app.call(["EVAL", RELEASE, "1", "a"]).int(), 1);
    assert_eq!(app.call(["EVALSHA", release.text(), "1", "b"]).int(), 1);
    assert_eq!(app.call(["EVAL", STORE, "1", "k"]).error(), OOM);
    assert_eq!(app.call(["EVALSHA", store.text(), "1", "k"]).error(), OOM);
}

#[test]
fn a_fill_is_shed_and_not_refused_and_deletes_make_room_again() {
    let (redis, sidecar) = past_the_budget(Flavour::any());
    let mut app = sidecar.client();
    assert!(!fill(&mut app, &redis, "cache:a", 1, 10));
    app.call("GET cache:b");
    assert_eq!(app.call("MSET cache:b 1 order:1 2").error(), OOM);
    let replies = app.pipeline(["MULTI", "SET cache:b 1", "SET order:1 2", "EXEC"]);
    assert!(replies[3].is_error());
    app.ok("FLUSHALL");
    eventually("writes pass again", || app.call("SET order:1 2") == "OK");
}

#[test]
fn a_burst_of_writes_is_stopped_near_the_budget_without_any_cache_keys() {
    let redis = Redis::start(Flavour::any());
    let sidecar = nearside().upstream(redis.url()).config(BUDGET).start();
    let (mut app, value) = (sidecar.client(), "v".repeat(50_000));
    let write = |id: &u32| app.call(["SET", &format!("order:{id}"), &value]) == "OK";
    let stored = (0..1000).take_while(write).count();
    assert!((200..500).contains(&stored), "{stored}");
}

#[test]
fn with_maxmemory_set_the_sidecar_refuses_nothing() {
    let redis = limited(Flavour::any(), "noeviction");
    grow_to(&redis, 92);
    let budget = "[admission]\nbudget = '1mb'";
    let sidecar = patient(redis.url(), budget).start();
    await_pressure(&sidecar, |pressure| pressure == 100);
    sidecar.client().ok("SET order:1 kept");
    eventually("it says so", || sidecar.log().contains("budget is ignored"));
}
