//! Traffic that L1 cannot help, where the sidecar should at least do no harm.

use super::{Group, Row};
use crate::data::keys::{Strings, USUAL};
use crate::load::{Stream, bulk};
use crate::report::Target;
use crate::rig::Peer::{Redis, Twemproxy};
use crate::workload::{Warm, Workload};

const TARGETS: &[Target] = &[Target::Rate(1.0, Twemproxy), Target::RedisCpu(1.1, Redis)];

#[rustfmt::skip]
pub const GROUP: Group = Group {
    name: "uncached",
    title: "Traffic that L1 cannot help",
    by_default: false,
    rows: &[
        Row::compare("uniform-1", "Uniform GET of 1 million keys, 4 MiB L1, depth 1", TARGETS, |_| uniform(1)).without_floor(),
        Row::compare("uniform-16", "Uniform GET of 1 million keys, 4 MiB L1, depth 16", TARGETS, |_| uniform(16)).without_floor(),
        Row::compare("get-expire", "GET then EXPIRE", TARGETS, |_| get_then_expire()).without_floor(),
    ],
};

fn uniform(depth: usize) -> Workload {
    let set = Strings::new(1_000_000, 100);
    let traffic = Stream::new(set.script(set.uniform(), 0.0)).at_depth(depth);
    Workload {
        warm: Warm::Pipelined,
        ..set.under(traffic)
    }
    .with_layout(|layout| layout.sidecar_flags = &["--l1-size", "4MiB"])
}

/// A sliding session: both commands are sent together, and count as one request.
fn get_then_expire() -> Workload {
    let traffic = USUAL.each_request(|script, key, value| {
        let replies = script.exactly(&[bulk(value), b":1\r\n".to_vec()].concat());
        script.push_all(&[&[b"GET", key], &[b"EXPIRE", key, b"3600"]], replies);
    });
    Workload {
        warm: Warm::Traffic,
        ..USUAL.under(traffic)
    }
}
