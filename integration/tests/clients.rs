//! Real client libraries at their default settings. Their tests are in `integration/clients`.

use std::env;
use std::path::Path;
use std::process::Command;

use harness::{Flavour, Process, Sidecar, tools_dir};

use crate::cluster::clustered;
use crate::support::stack;

/// Runs one script against a new sidecar, and returns the hits that it got.
fn passes(interpreter: Command, script: &str) -> u64 {
    let (_redis, sidecar) = stack(Flavour::any());
    passes_on(&sidecar, interpreter, script)
}

fn passes_on(sidecar: &Sidecar, mut interpreter: Command, script: &str) -> u64 {
    let clients = Path::new(env!("CARGO_MANIFEST_DIR")).join("integration/clients");
    interpreter
        .arg(clients.join(script))
        .env("REDIS_URL", sidecar.url());
    let mut process = Process::spawn(script, &mut interpreter);
    assert!(process.wait().success(), "{}", process.log());
    sidecar.hits()
}

fn python() -> Command {
    let mut python = Command::new(tools_dir().join("python/bin/python"));
    python.env("PYTHONDONTWRITEBYTECODE", "1");
    python
}

pub fn node() -> Command {
    // Set-up puts Node.js there when the machine's own is missing or too old.
    let installed = tools_dir().join("conda/bin");
    let inherited = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths([installed].into_iter().chain(env::split_paths(&inherited)));
    let mut node = Command::new("node");
    node.env("PATH", path.expect("a valid PATH"))
        .env("NODE_PATH", tools_dir().join("node/node_modules"));
    node
}

#[test]
fn redis_py_works_and_gets_hits() {
    assert!(passes(python(), "python/redis_py.py") > 0);
}

#[test]
fn djangos_cache_works_and_gets_hits() {
    assert!(passes(python(), "python/django_cache.py") > 0);
}

#[test]
fn celery_runs_its_tasks() {
    passes(python(), "python/celery_tasks.py");
}

#[test]
fn node_redis_works_and_gets_hits() {
    assert!(passes(node(), "node/node_redis.js") > 0);
}

#[test]
fn ioredis_works_and_gets_hits() {
    assert!(passes(node(), "node/ioredis.js") > 0);
}

#[test]
fn bullmq_runs_its_jobs() {
    passes(node(), "node/bullmq.js");
}

#[test]
fn cluster_clients_and_plain_ones_work_in_front_of_a_cluster() {
    let (_cluster, sidecar) = clustered(Flavour::any());
    let hits = passes_on(&sidecar, python(), "python/redis_py_cluster.py");
    assert!(hits > 0);
    assert!(passes_on(&sidecar, node(), "node/ioredis_cluster.js") > hits);
}
