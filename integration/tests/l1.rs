//! What L1 caches, for how long, and what it spares Redis.
//!
//! A starved sidecar rightly stops serving hits, so tests that count them try again until they can.

mod budget;
mod coalescing;
mod reads;
mod rules;

use std::ops::Range;

use harness::{Client, eventually};

fn gets(prefix: &str, numbers: Range<usize>) -> Vec<String> {
    numbers.map(|n| format!("GET {prefix}:{n}")).collect()
}

fn stat(client: &mut Client, name: &str) -> u64 {
    client.info("nearside").number(name)
}

fn hits_among(client: &mut Client, reads: &[String]) -> u64 {
    let before = stat(client, "hits");
    client.pipeline(reads);
    stat(client, "hits") - before
}

/// Gives each try a key of its own.
fn eventually_with_new_key(what: &str, mut attempt: impl FnMut(&str) -> bool) {
    let mut keys = (0..).map(|number| format!("key:{number}"));
    eventually(what, || attempt(&keys.next().unwrap()));
}
