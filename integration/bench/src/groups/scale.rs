//! Ten times the usual keys, clients and places.

use std::time::Duration;

use super::{Group, Row};
use crate::data::keys::{Strings, USUAL};
use crate::data::places::{Map, Searches};
use crate::options::Options;
use crate::workload::Workload;

#[rustfmt::skip]
pub const GROUP: Group = Group {
    name: "scale",
    title: "Ten times the usual size",
    by_default: false,
    rows: &[
        Row::compare("keys-1m", "GET among 1 million keys, depth 16", &[], |_| Strings::new(1_000_000, 100).get(16).tracking(1_000_000)).beside_redis(),
        Row::compare("clients-500", "GET, 500 connections", &[], |_| USUAL.get(1).with_traffic(|traffic| traffic.connections = 500)).beside_redis(),
        Row::compare("geo-2m", "Nearest 20 among 2 million places", &[], ten_cities).beside_redis(),
    ],
};

fn ten_cities(options: &Options) -> Workload {
    let searches = Searches {
        map: Map::Cities(10),
        ..Searches::USUAL
    };
    Workload {
        warm_for: Duration::from_secs(8),
        ..searches.workload(options)
    }
}
