//! Strict consistency, and an L1 for each of several users.

use super::{Group, HALF_OF_REDIS, Row};
use crate::data::keys::USUAL;
use crate::workload::Workload;

#[rustfmt::skip]
pub const GROUP: Group = Group {
    name: "modes",
    title: "Strict mode and users",
    by_default: false,
    rows: &[
        Row::compare("strict-1", "GET in strict mode, depth 1", HALF_OF_REDIS, |_| strict(1)).without_floor(),
        Row::compare("strict-16", "GET in strict mode, depth 16", HALF_OF_REDIS, |_| strict(16)).without_floor(),
        Row::compare("users-get", "GET by 5 users", &[], |_| five_users(USUAL.get(1))).beside_redis(),
        Row::compare("users-mix", "90% GET, 10% SET by 5 users", HALF_OF_REDIS, |_| five_users(USUAL.get_and_set(1))).beside_redis(),
    ],
};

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
