//! A sidecar in front of Redis Cluster.

mod commands;
mod failover;
mod moves;
mod pubsub;
mod transactions;
mod under_load;

use harness::{Cluster, Flavour, Sidecar};

use crate::support::sidecar;

/// Three primaries, and a sidecar with default settings that is given the first.
pub fn clustered(flavour: Flavour) -> (Cluster, Sidecar) {
    let cluster = Cluster::start(flavour);
    let sidecar = sidecar(cluster.url());
    (cluster, sidecar)
}

/// One key on each of the first three nodes.
fn spread_keys(cluster: &Cluster, prefix: &str) -> [String; 3] {
    [0, 1, 2].map(|node| cluster.key_on(node, prefix))
}

/// Moves the key's slot to another primary, and gives that one's index.
fn move_away(cluster: &Cluster, key: &str) -> usize {
    let to = (cluster.owner(key) + 1) % 3;
    cluster.move_slot(Cluster::slot(key), to);
    to
}

/// Leaves the key's slot half moved: its missing keys get ASK. Gives both nodes.
fn begin_moving(cluster: &Cluster, key: &str) -> (usize, usize) {
    let from = cluster.owner(key);
    cluster.begin_move(Cluster::slot(key), from, (from + 1) % 3);
    (from, (from + 1) % 3)
}
