//! Shedding fills before Redis runs out of memory or CPU.

mod budget;
mod burst;
mod cluster;
mod cpu;
mod shedding;
mod without_info;

use harness::{Client, Flavour, Redis, Sidecar, SidecarBuilder, eventually};

use crate::support::nearside;

const OOM: &str = "OOM command not allowed when used memory > 'maxmemory'.";
const LIMIT: u64 = 16 << 20;

fn limited(flavour: Flavour, policy: &str) -> Redis {
    Redis::builder(flavour)
        .args(["--maxmemory", &LIMIT.to_string()])
        .args(["--maxmemory-policy", policy])
        .start()
}

fn caching(url: impl AsRef<str>) -> SidecarBuilder {
    nearside().upstream(url).args(["--cache-keys", "cache:*"])
}

/// With `settings`, and a wait that no claim outlasts. On a starved machine one can outlast the
/// default, and the fill that follows is then not kept.
fn patient(url: impl AsRef<str>, settings: &str) -> SidecarBuilder {
    let rule = "[[rule]]\nkeys = 'cache:*'\ncache = true\nwait = '5m'";
    let config = format!("{settings}\n{rule}");
    nearside().upstream(url).config(config)
}

/// Grows Redis to `percent` of [`LIMIT`], with keys that nobody reads.
fn grow_to(redis: &Redis, percent: u64) {
    let (mut direct, ballast) = (redis.client(), "b".repeat(16_000));
    while direct.info("memory").number("used_memory") < LIMIT / 100 * percent {
        let key = format!("ballast:{}", fastrand::u64(..));
        direct.ok(["SET", &key, &ballast]);
    }
}

fn await_pressure(sidecar: &Sidecar, wanted: impl Fn(u64) -> bool) {
    eventually("the pressure is sampled", || {
        wanted(sidecar.info().number("memory_pressure"))
    });
}

/// Misses `key` so many times and fills it. Tells whether Redis has it then.
fn fill(app: &mut Client, redis: &Redis, key: &str, misses: usize, size: usize) -> bool {
    for _ in 0..misses {
        assert!(app.call(["GET", key]).is_nil());
    }
    app.ok(["SET", key, &"v".repeat(size), "EX", "600"]);
    redis.client().call(["EXISTS", key]).int() == 1
}

fn oom_errors(redis: &Redis) -> Option<String> {
    redis.info().get("errorstat_OOM").map(str::to_owned)
}
