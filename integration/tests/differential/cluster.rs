//! The random sequences through three primaries, against one node that owns every slot.

use harness::{Cluster, Protocol, Redis, on_every_flavour};

use super::random::run_only;
use super::{Args, Pair};
use crate::support::sidecar;

/// The first three can name a key in another slot, which the sidecar splits off and the twin refuses.
/// DBSIZE needs every node, so a transaction cannot hold it.
const BEYOND_ONE_SLOT: [&str; 4] = ["spoiled", "extra", "missing", "dbsize"];

fn stays_in_one_slot(command: &Args) -> bool {
    let is_beyond = |arg: &Vec<u8>| {
        BEYOND_ONE_SLOT
            .iter()
            .any(|word| arg.eq_ignore_ascii_case(word.as_bytes()))
    };
    !command.iter().any(is_beyond)
}

#[test]
fn clients_of_a_cluster_get_the_bytes_that_one_node_sends() {
    on_every_flavour(|flavour| {
        let server = Redis::builder(flavour).args(["--hz", "200"]);
        let (cluster, twin) = (
            Cluster::of(server.clone(), 3, false),
            Cluster::of(server, 1, false),
        );
        let (near, far) = (sidecar(cluster.url()), sidecar(cluster.url()));
        let twin = twin.nodes[0].addr();
        let mut clients = Protocol::BOTH.map(|protocol| Pair::connect(near.addr(), twin, protocol));
        let mut outsider = Pair::connect(far.addr(), twin, Protocol::Resp2);
        let compared = run_only(stays_in_one_slot, 5, 32, &mut clients, &mut outsider);
        assert!(
            near.hits() > compared / 10,
            "too few hits to have tested L1"
        );
    });
}
