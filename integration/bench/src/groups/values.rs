//! The smallest and the largest values.

use super::{Group, HALF_OF_REDIS, Row};
use crate::data::keys::Strings;
use crate::load::Stream;

const TINY: Strings = Strings::new(100_000, 10);
const HUGE: Strings = Strings::new(3, 10_000_000);
/// Each connection has a whole value in flight.
const HUGE_CONNECTIONS: usize = 4;

#[rustfmt::skip]
pub const GROUP: Group = Group {
    name: "values",
    title: "Value sizes",
    by_default: false,
    rows: &[
        Row::compare("get-10b", "GET of 10 bytes", &[], |_| TINY.get(1)).beside_redis(),
        Row::compare("get-10mb", "GET of 10 MB, 4 connections", HALF_OF_REDIS, |_| HUGE.resident_under(huge(0.0))).beside_redis(),
        Row::compare("set-10mb", "SET of 10 MB, 4 connections", HALF_OF_REDIS, |_| HUGE.under(huge(1.0))).beside_redis(),
    ],
};

fn huge(writes: f64) -> Stream {
    Stream::new(HUGE.script(0..HUGE.keys, writes)).over(HUGE_CONNECTIONS)
}
