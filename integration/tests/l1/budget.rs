//! The byte budget, and what eviction keeps.

use harness::{Client, Flavour, Redis, eventually};

use super::{gets, hits_among, stat};
use crate::promises::relayed::{Relayed, call_once_back, read_often};
use crate::support::nearside;

fn small_l1() -> Relayed {
    Relayed::with(nearside().args(["--l1-size", "1MiB"]))
}

/// Reads in batches, each often enough to be loaded, and checks the budget after each.
fn fill(rig: &mut Relayed, reads: &[String], mut between: impl FnMut(&mut Client)) {
    for batch in reads.chunks(100) {
        rig.app.pipeline(batch);
        rig.app.pipeline(batch);
        let bytes = stat(&mut rig.app, "l1_bytes");
        assert!(bytes <= 1 << 20, "{bytes} bytes");
        between(&mut rig.app);
    }
}

#[test]
fn l1_stays_within_its_budget_and_uses_most_of_it() {
    let mut rig = small_l1();
    rig.direct.ok("DEBUG POPULATE 4000 key 1000");
    let mut most_keys = 0;
    fill(&mut rig, &gets("key", 0..4000), |app| {
        most_keys = most_keys.max(stat(app, "l1_keys"))
    });
    assert!((400..1048).contains(&most_keys), "{most_keys} keys");
    assert!(stat(&mut rig.app, "evictions") > 0);
}

#[test]
fn the_budget_counts_overhead_so_that_nils_cannot_pile_up() {
    let mut rig = small_l1();
    fill(&mut rig, &gets("absent", 0..20_000), |_| ());
    // Their names and replies alone come to a third of the budget.
    assert!(stat(&mut rig.app, "evictions") > 0);
}

#[test]
fn neither_one_large_value_nor_one_key_s_many_replies_break_the_budget() {
    let mut rig = small_l1();
    let value = "x".repeat(2 << 20);
    rig.direct.ok(["SET", "key", &value]);
    assert_eq!(read_often(&mut rig.app, "GET key"), value);
    let ranges = (0..3000).map(|start| format!("GETRANGE key {start} {}", start + 1000));
    fill(&mut rig, &ranges.collect::<Vec<_>>(), |_| ());
}

#[test]
fn a_one_off_scan_neither_flushes_hot_keys_nor_is_tracked() {
    let mut rig = small_l1();
    rig.direct.pipeline([
        "DEBUG POPULATE 50 hot 1000",
        "DEBUG POPULATE 5000 cold 1000",
    ]);
    let hot = gets("hot", 0..50);
    eventually("the hot keys are cached", || {
        hits_among(&mut rig.app, &hot) == 50
    });
    rig.app.pipeline(gets("cold", 0..5000));
    assert!(hits_among(&mut rig.app, &hot) >= 45);
    assert!(rig.redis.info().number("tracking_total_keys") < 500);
}

#[test]
fn keys_in_use_outlast_keys_that_were_loaded_and_forgotten() {
    let mut rig = small_l1();
    rig.direct.pipeline([
        "DEBUG POPULATE 50 hot 1000",
        "DEBUG POPULATE 8000 cold 1000",
    ]);
    let hot = gets("hot", 0..50);
    eventually("the hot keys are cached", || {
        hits_among(&mut rig.app, &hot) == 50
    });
    let mut missed = 0;
    fill(&mut rig, &gets("cold", 0..8000), |app| {
        missed += 50 - hits_among(app, &hot)
    });
    // Evicting in order of arrival would drop each hot key about eight times.
    assert!(missed < 200, "{missed} misses");
}

#[test]
fn tracked_names_stay_counted_across_a_reconnect_but_not_a_restart() {
    let mut redis = Redis::start(Flavour::any());
    let sidecar = nearside().upstream(redis.url());
    let sidecar = sidecar.config("l1.tracked_keys = 100").start();
    let mut client = sidecar.client();
    let tracked = |redis: &Redis| redis.info().number("tracking_total_keys");
    for round in 0..3 {
        let reads = gets(&format!("round{round}"), 0..200);
        call_once_back(&mut client, "PING");
        eventually("the limit is reached", || {
            (0..3).for_each(|_| drop(client.pipeline(&reads)));
            tracked(&redis) >= 100
        });
        redis.client().call("CLIENT KILL TYPE normal");
    }
    assert!(tracked(&redis) < 110, "{}", tracked(&redis));

    redis.restart();
    let reads = gets("after", 0..50);
    eventually("new keys are tracked again", || {
        client.pipeline(&reads);
        tracked(&redis) == 50
    });
}
