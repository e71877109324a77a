//! Settings that change how a request is served, and an L1 for each of several users.

use super::{Group, HALF_OF_REDIS, Row};
use crate::data::keys::USUAL;
use crate::workload::{Warm, Workload};

#[rustfmt::skip]
pub const GROUP: Group = Group {
    name: "modes",
    title: "Modes, users and rules",
    by_default: false,
    rows: &[
        Row::compare("strict-1", "GET in strict mode, depth 1", HALF_OF_REDIS, |_| strict(1)).beside_redis(),
        Row::compare("strict-16", "GET in strict mode, depth 16", HALF_OF_REDIS, |_| strict(16)).beside_redis(),
        Row::compare("users-get", "GET by 5 users", &[], |_| five_users(USUAL.get(1))).beside_redis(),
        Row::compare("users-mix", "90% GET, 10% SET by 5 users", HALF_OF_REDIS, |_| five_users(Workload { warm: Warm::Traffic, ..USUAL.get_and_set(1) })).beside_redis(),
        Row::compare("threads-get", "GET, depth 16, 2 threads on the one core", &[], |_| two_threads(USUAL.get(16))).beside_redis(),
        Row::compare("threads-set", "SET, 2 threads on the one core", HALF_OF_REDIS, |_| two_threads(USUAL.set(1))).beside_redis(),
        Row::compare("rules", "90% GET, 10% SET, 1,000 rules", HALF_OF_REDIS, |_| many_rules(USUAL.get_and_set(1))).beside_redis(),
    ],
};

fn two_threads(workload: Workload) -> Workload {
    workload.with_layout(|layout| layout.sidecar_flags = &["--threads", "2"])
}

/// None matches, and one in ten has no prefix by which it could be ruled out.
fn many_rules(workload: Workload) -> Workload {
    let rule = |n| {
        let keys = match n % 10 {
            0 => format!("*:view{n}"),
            _ => format!("key:service{n}:*"),
        };
        format!("[[rule]]\nname = 'rule{n}'\nkeys = '{keys}'\ncache = true\n")
    };
    workload.with_layout(|layout| layout.config = Some((0..1000).map(rule).collect()))
}

fn strict(depth: usize) -> Workload {
    (USUAL.get(depth)).with_layout(|layout| layout.sidecar_flags = &["--consistency", "strict"])
}

fn five_users(workload: Workload) -> Workload {
    let for_each = |command: fn(u32) -> String| (0..5).map(command).collect();
    workload
        .with_layout(|layout| {
            layout.redis_setup = for_each(|n| format!("ACL SETUSER app{n} on >secret ~* +@all"));
        })
        .with_traffic(|traffic| traffic.greetings = for_each(|n| format!("AUTH app{n} secret")))
}
