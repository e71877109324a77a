//! The ways in which clients connect.

use super::{Group, HALF_OF_REDIS, Row};
use crate::data::keys::{OK, USUAL};
use crate::load::bulk;
use crate::workload::{Warm, Workload};

#[rustfmt::skip]
pub const GROUP: Group = Group {
    name: "connections",
    title: "Protocols and connections",
    by_default: false,
    rows: &[
        Row::compare("resp3-1", "GET in RESP3, depth 1", &[], |_| resp3(1)).beside_redis(),
        Row::compare("resp3-16", "GET in RESP3, depth 16", &[], |_| resp3(16)).beside_redis(),
        Row::compare("unix", "GET by Unix socket", &[], |_| USUAL.get(1).with_layout(|layout| layout.unix = true)).beside_redis(),
        Row::compare("tls", "GET by TLS", &[], |_| USUAL.get(1).with_layout(|layout| layout.tls = true)).beside_redis(),
        Row::compare("clients-1", "GET, 1 connection", &[], |_| clients(1)).beside_redis(),
        Row::compare("clients-5000", "GET, 5,000 connections", &[], |_| clients(5000)).beside_redis(),
        Row::compare("reconnect", "Connect, AUTH and GET", HALF_OF_REDIS, |_| reconnect()).beside_redis(),
    ],
};

fn resp3(depth: usize) -> Workload {
    (USUAL.get(depth)).with_traffic(|traffic| traffic.greetings = vec!["HELLO 3".into()])
}

fn clients(connections: usize) -> Workload {
    (USUAL.get(1)).with_traffic(|traffic| traffic.connections = connections)
}

fn reconnect() -> Workload {
    let mut traffic = USUAL.each_request(|script, key, value| {
        let replies = script.exactly(&[OK, &bulk(value)].concat());
        script.push_all(&[&[b"AUTH", b"app", b"secret"], &[b"GET", key]], replies);
    });
    traffic.reconnects = true;
    let mut workload = USUAL.resident_under(traffic).with_layout(|layout| {
        layout.redis_setup = vec!["ACL SETUSER app on >secret ~* +@all".into()];
    });
    if let Warm::Sweep(sweep) = &mut workload.warm {
        sweep.greetings = vec!["AUTH app secret".into()];
    }
    workload
}
