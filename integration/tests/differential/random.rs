//! Seeded random sequences. Set `TEST_SEED` to play other ones.

use std::{env, thread};

use fastrand::Rng;
use harness::{Flavour, Protocol, Redis, on_every_flavour};

use super::generator::{Actor, Episode, Step};
use super::{Args, Pair, Twins, show};
use crate::support::nearside;

/// Plays random episodes on `clients`, with some writes by `outsider`, who bypasses the sidecar.
/// Returns the number of commands compared.
pub fn run(seed: u64, episodes: usize, clients: &mut [Pair], outsider: &mut Pair) -> u64 {
    run_only(|_| true, seed, episodes, clients, outsider)
}

/// Like [`run`], without the commands that `is_played` turns down.
pub(super) fn run_only(
    is_played: impl Fn(&Args) -> bool,
    seed: u64,
    episodes: usize,
    clients: &mut [Pair],
    outsider: &mut Pair,
) -> u64 {
    let base = env::var("TEST_SEED").map_or(0, |text| text.parse().expect("a numeric TEST_SEED"));
    let mut rng = Rng::with_seed(seed ^ u64::rotate_left(base, 32));
    let mut compared = 0;
    for number in 0..episodes {
        let mut history = History(Vec::new());
        for mut step in Episode::generate(&mut rng, number, clients.len()) {
            step.commands.retain(&is_played);
            let pair = match step.actor {
                Actor::Client(index) => &mut clients[index],
                Actor::Outsider => &mut *outsider,
            };
            compared += pair.pipeline(&history.0.push_mut(step).commands).len() as u64;
        }
    }
    compared
}

/// The episode so far, shown if it fails. No earlier episode has touched its keys.
struct History(Vec<Step>);

impl Drop for History {
    fn drop(&mut self) {
        if thread::panicking() {
            for step in &self.0 {
                let commands: Vec<_> = step.commands.iter().map(|c| show(c)).collect();
                println!("{:?}: {}", step.actor, commands.join(" ; "));
            }
        }
    }
}

fn compare(twins: &Twins, seed: u64, protocols: &[Protocol]) {
    let mut clients: Vec<_> = protocols.iter().map(|&p| twins.pair(p)).collect();
    let compared = run(seed, 48, &mut clients, &mut twins.outsider());
    let hits = twins.sidecar.hits();
    println!("{hits} hits in {compared} commands");
    assert!(hits > compared / 10, "too few hits to have tested L1");
}

#[test]
fn a_resp2_client_gets_the_bytes_that_redis_sends() {
    on_every_flavour(|flavour| compare(&Twins::start(flavour), 1, &[Protocol::Resp2]));
}

#[test]
fn a_resp3_client_gets_the_bytes_that_redis_sends() {
    on_every_flavour(|flavour| compare(&Twins::start(flavour), 2, &[Protocol::Resp3]));
}

#[test]
fn clients_of_both_protocols_share_l1_and_get_their_own_bytes() {
    let protocols = [Protocol::BOTH; 2].concat();
    on_every_flavour(|flavour| compare(&Twins::start(flavour), 3, &protocols));
}

#[test]
fn strict_consistency_changes_no_reply() {
    let strict = nearside().args(["--consistency", "strict"]);
    let twins = Twins::with(Redis::builder(Flavour::any()), strict);
    compare(&twins, 4, &Protocol::BOTH);
}

#[test]
#[should_panic(expected = "sidecar: ")]
fn a_sequence_fails_when_the_two_sides_differ() {
    let twins = Twins::start(Flavour::any());
    twins.twin.client().ok("ACL SETUSER default -exists");
    compare(&twins, 1, &[Protocol::Resp2]);
}
