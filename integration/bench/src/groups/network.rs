//! Redis a network hop away, as it is in production.

use std::time::Duration;

use super::{Group, Row};
use crate::data::keys::USUAL;
use crate::data::side;
use crate::load::Pace;
use crate::workload::Workload;

#[rustfmt::skip]
pub const GROUP: Group = Group {
    name: "network",
    title: "A 0.5 ms round trip to Redis",
    by_default: true,
    rows: &[
        Row::compare("remote", "GET", &[], |_| remote()).without_floor(),
        Row::compare("remote-busy", "GET beside 1,000 pops and 1,000 scripts a second", &[], |_| busy()).beside_redis(),
    ],
};

fn remote() -> Workload {
    let round_trip = Duration::from_micros(500);
    (USUAL.get(1)).with_layout(|layout| layout.round_trip = Some(round_trip))
}

fn busy() -> Workload {
    const CONNECTIONS: usize = 8;
    let pace = Pace::Fixed(1000);
    remote()
        .alongside(side::queue(CONNECTIONS, pace))
        .alongside([side::scripts(CONNECTIONS, pace)])
}
