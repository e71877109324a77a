//! Many clients and sidecars under faults, with every reply checked against promises 2 to 6, and
//! in strict mode for linearizability. `docs/testing.md` has the settings for a long run.

mod client;
mod faults;
mod load;
mod places;
mod record;
mod register;
mod roles;
#[cfg(feature = "kafka")]
mod soak;
mod stage;

use std::time::Duration;

use fastrand::Rng;
use harness::{Flavour, Redis, RedisBuilder, eventually, eventually_some};
pub use load::Load;

use self::load::Plan;
use self::stage::{Servers, Stage, server};

fn number_from_env(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(
        text.parse()
            .unwrap_or_else(|_| panic!("{name} is not a number")),
    )
}

fn seed() -> u64 {
    number_from_env("TEST_SEED").unwrap_or(0)
}

/// Plays every fault once, or with `TEST_OPERATIONS` at full speed until so many have been checked.
fn check(mut stage: Stage) {
    let goal = number_from_env("TEST_OPERATIONS");
    let mut plan = Plan {
        is_cluster: matches!(stage.servers, Servers::Cluster(_)),
        ..Plan::default()
    };
    if goal.is_some() {
        (plan.pause, plan.longest_pipeline) = (Duration::from_micros(200), 512);
    }
    let (load, mut rng) = (
        Load::through(stage.doors(), plan),
        Rng::with_seed(plan.seed),
    );
    loop {
        for fault in stage.deal(&mut rng) {
            println!(
                "{fault:?} at {}, after {} operations",
                load.record.now(),
                load.operations()
            );
            stage.suffer(fault, &load.record, &mut rng);
            load.await_writes();
        }
        if load.operations() >= goal.unwrap_or(0) {
            break;
        }
    }
    let (operations, counters) = (load.operations(), stage.counters());
    load.finish_with(|key| stage.client_for(key).call(["GET", key]));
    println!(
        "seed {}: {operations} operations, with {counters:?}",
        plan.seed
    );
    assert!(counters[0].1 > operations / 20, "L1 was hardly used");
}

/// The seed picks the server too.
fn flavour() -> Flavour {
    let installed = Flavour::installed();
    installed[seed() as usize % installed.len()]
}

/// One seed in four does without the change feed.
fn seeded_server() -> RedisBuilder {
    server(flavour(), seed() % 4 != 3)
}

#[test]
fn promises_hold_on_one_server() {
    check(Stage::single(seeded_server()));
}

#[test]
fn promises_hold_on_a_cluster() {
    check(Stage::cluster(seeded_server()));
}

#[test]
fn promises_hold_behind_sentinels() {
    check(Stage::sentinels(seeded_server(), flavour()));
}

#[test]
#[should_panic(expected = "found a fault")]
fn the_checker_notices_a_read_that_goes_back_in_time() {
    let redis = Redis::start(Flavour::any());
    let (load, mut direct) = (Load::start(redis.addr()), redis.client());
    let old = eventually_some("a value is written", || {
        Some(direct.call("GET {a}busy1")).filter(|value| !value.is_nil())
    });
    eventually("a client stops", || {
        direct.ok(["SET", "{a}busy1", old.text()]);
        load.assert_no_fault();
        false
    });
}
