//! Four sidecars offer Redis several times its memory, while durable keys are written.

use std::thread;

use harness::{Flavour, Redis, Value, on_every_flavour};

use super::{LIMIT, caching, limited, oom_errors};

const SIDECARS: usize = 4;
const VALUE: usize = 16_000;
const BATCH: usize = 20;
const ROUNDS: usize = 10 * LIMIT as usize / VALUE / BATCH / SIDECARS;

/// Gives the share of the durable keys that are left.
fn burst(redis: &Redis) -> f64 {
    let (value, order) = ("v".repeat(VALUE), "o".repeat(1000));
    let sidecars = [(); SIDECARS].map(|()| caching(redis.url()).start());
    thread::scope(|scope| {
        for (id, sidecar) in sidecars.iter().enumerate() {
            let (mut app, value, order) = (sidecar.client(), &value, &order);
            scope.spawn(move || {
                for round in 0..ROUNDS {
                    let keys: Vec<_> = (0..BATCH)
                        .map(|one| format!("cache:{id}:{round}:{one}"))
                        .collect();
                    app.pipeline(keys.iter().map(|key| ["GET", key]));
                    let fills = keys.iter().map(|key| ["SETEX", key, "600", value]);
                    assert!(app.pipeline(fills).iter().all(|reply| *reply == "OK"));
                    app.ok(["SET", &format!("order:{id}:{round}"), order]);
                }
            });
        }
    });
    assert_eq!(oom_errors(redis), None);
    let count = |pattern| Value::items(&redis.client().call(["KEYS", pattern])).len();
    assert!(
        count("cache:*") * VALUE > LIMIT as usize / 3,
        "room is used"
    );
    count("order:*") as f64 / (SIDECARS * ROUNDS) as f64
}

#[test]
fn without_eviction_no_write_is_refused() {
    on_every_flavour(|flavour| assert_eq!(burst(&limited(flavour, "noeviction")), 1.0));
}

#[test]
fn with_eviction_most_durable_keys_survive() {
    let left = burst(&limited(Flavour::any(), "allkeys-lru"));
    assert!(left > 0.8, "{left}");
}

#[test]
fn misses_that_are_never_filled_do_not_fill_redis_with_leases_or_tracked_names() {
    let redis = limited(Flavour::any(), "noeviction");
    let sidecar = caching(redis.url()).start();
    let (mut app, padding) = (sidecar.client(), "k".repeat(16_000));
    for round in 0..6 {
        let reads: Vec<_> = (0..100)
            .map(|id| format!("GET cache:{round}:{id}:{padding}"))
            .collect();
        for _ in 0..2 {
            assert!(app.pipeline(&reads).iter().all(Value::is_nil));
        }
    }
    app.ok("SET order:1 kept");
    assert_eq!(oom_errors(&redis), None);
}
