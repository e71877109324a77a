//! Commands that always go to Redis.

use super::{Group, HALF_OF_REDIS, Row};
use crate::data::keys::{Strings, USUAL};
use crate::data::side;
use crate::load::{Pace, Stream, bulk};
use crate::workload::Workload;

#[rustfmt::skip]
pub const GROUP: Group = Group {
    name: "commands",
    title: "Transactions, scripts, channels and queues",
    by_default: false,
    rows: &[
        Row::compare("multi", "MULTI, SET, GET and EXEC", HALF_OF_REDIS, |_| transactions()).beside_redis(),
        Row::compare("eval", "EVAL", HALF_OF_REDIS, |_| USUAL.resident_under(side::scripts(50, Pace::FlatOut))).beside_redis(),
        Row::compare("pubsub", "PUBLISH to one subscriber", HALF_OF_REDIS, |_| handing_over(side::channel())).beside_redis(),
        Row::compare("blpop", "RPUSH to workers in BLPOP", HALF_OF_REDIS, |_| handing_over(side::queue(25, Pace::FlatOut))).beside_redis(),
    ],
};

fn transactions() -> Workload {
    USUAL.under(USUAL.each_request(|script, key, value| {
        let queued = b"+OK\r\n+QUEUED\r\n+QUEUED\r\n*2\r\n+OK\r\n";
        let replies = script.exactly(&[queued.to_vec(), bulk(value)].concat());
        let (set, get): (&[&[u8]], &[&[u8]]) = (&[b"SET", key, value], &[b"GET", key]);
        script.push_all(&[&[b"MULTI"], set, get, &[b"EXEC"]], replies);
    }))
}

/// L1 holds some keys, since an empty one would spare the sidecar its ordering work.
fn handing_over([sender, receiver]: [Stream; 2]) -> Workload {
    let resident = Strings::new(1000, 100);
    resident.resident_under(sender).alongside([receiver])
}
