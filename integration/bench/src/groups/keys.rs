//! Reads and writes of strings and hashes on loopback.

use super::{Group, Row};
use crate::data::keys::{Strings, USUAL, hgetall};
use crate::report::Target::Rate;
use crate::rig::Peer::{Floor, Redis, Twemproxy};

#[rustfmt::skip]
pub const GROUP: Group = Group {
    name: "keys",
    title: "Strings and hashes",
    by_default: true,
    rows: &[
        Row::compare("get-1", "GET, depth 1", &[Rate(0.9, Floor)], |_| USUAL.get(1)),
        Row::compare("get-16", "GET, depth 16", &[Rate(1.7, Redis)], |_| USUAL.get(16)),
        Row::compare("get-128", "GET, depth 128", &[Rate(3.0, Redis)], |_| USUAL.get(128)),
        Row::compare("hgetall", "HGETALL of 20 fields, depth 16", &[Rate(3.0, Redis)], |_| hgetall(10_000, 20, 16)),
        Row::compare("mget", "MGET of 20 keys, depth 1", &[Rate(2.5, Twemproxy)], |_| USUAL.mget(20)),
        Row::compare("get-16k", "GET of 16 KiB, depth 1", &[Rate(2.0, Twemproxy)], |_| Strings::new(500, 16 << 10).get(1)),
        Row::compare("mix-1", "90% GET, 10% SET, depth 1", &[Rate(1.5, Twemproxy)], |_| USUAL.get_and_set(1)),
        Row::compare("mix-16", "90% GET, 10% SET, depth 16", &[Rate(3.3, Twemproxy)], |_| USUAL.get_and_set(16)),
        Row::compare("set-1", "SET, depth 1", &[Rate(1.25, Twemproxy)], |_| USUAL.set(1)),
        Row::compare("set-16", "SET, depth 16", &[Rate(2.3, Twemproxy)], |_| USUAL.set(16)),
    ],
};
