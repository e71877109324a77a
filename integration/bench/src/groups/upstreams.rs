//! Redis Cluster and TLS behind the sidecar, beside the same sidecar in front of one plain Redis.

use super::{Group, Row};
use crate::data::keys::USUAL;
use crate::report::Target;
use crate::rig::Peer::{self, Nearside, Plain};
use crate::workload::Upstream::{self, Cluster, Tls};
use crate::workload::Workload;

const PEERS: &[Peer] = &[Plain, Nearside];
const AS_FAST: &[Target] = &[Target::Rate(0.95, Plain)];

#[rustfmt::skip]
pub const GROUP: Group = Group {
    name: "upstreams",
    title: "Cluster and TLS",
    by_default: true,
    rows: &[
        Row::compare("cluster-1", "Cluster: GET, depth 1", AS_FAST, |_| behind(Cluster, USUAL.get(1))).among(PEERS),
        Row::compare("cluster-16", "Cluster: GET, depth 16", AS_FAST, |_| behind(Cluster, USUAL.get(16))).among(PEERS),
        Row::compare("cluster-mget", "Cluster: MGET of 20 keys", AS_FAST, |_| behind(Cluster, USUAL.mget(20))).among(PEERS),
        Row::compare("cluster-mix", "Cluster: 90% GET, 10% SET", &[], |_| behind(Cluster, USUAL.get_and_set(1))).among(PEERS),
        Row::compare("rediss-16", "TLS to Redis: GET, depth 16", AS_FAST, |_| behind(Tls, USUAL.get(16))).among(PEERS),
        Row::compare("rediss-set", "TLS to Redis: SET", &[], |_| behind(Tls, USUAL.set(1))).among(PEERS),
    ],
};

fn behind(upstream: Upstream, workload: Workload) -> Workload {
    workload.with_layout(|layout| layout.upstream = upstream)
}
