//! Slowing fills while Redis is busy.

use harness::{Flavour, Redis, eventually};

use super::{fill, patient};

#[test]
fn a_busy_redis_slows_cold_fills_alone_keeps_their_order_and_recovers() {
    let redis = Redis::start(Flavour::any());
    let sidecar = patient(redis.url(), "[admission]\ncpu_threshold = '4%'").start();
    let (mut app, mut direct) = (sidecar.client(), redis.client());
    let stat = |name| sidecar.info().number(name);
    eventually("fills are slowed further", || {
        direct.call(["EVAL", "for _ = 1, 5e6 do end", "0"]);
        stat("cpu_step") >= 2
    });

    app.pipeline(["SET order:1 v", "GET order:1", "SET cache:update v"]);
    assert!(fill(&mut app, &redis, "cache:hot", 5, 10));
    assert_eq!(stat("slowed_fills"), 0);

    let keys: Vec<_> = (0..100).map(|id| format!("cache:{id}")).collect();
    app.pipeline(keys.iter().map(|key| ["GET", key]));
    let fill_and_read = |key| [format!("SET {key} v EX 60"), format!("GET {key}")];
    let replies = app.pipeline(keys.iter().flat_map(fill_and_read));
    assert!(replies.chunks(2).all(|two| two[0] == "OK" && two[1] == "v"));
    let slowed = stat("slowed_fills");
    assert!((1..100).contains(&slowed), "{slowed}");

    eventually("nothing is slowed", || {
        std::thread::sleep(std::time::Duration::from_millis(200));
        stat("cpu_step") == 0
    });
}
