//! Promise 6, where a write depends on the state of its connection.

use harness::{Client, Flavour, Redis, Request, eventually};

use super::relayed::{admitted, await_blocked, new_user};
use crate::support::{nearside, stack};

/// Each client's first command needs a pinned link, and cannot have one.
fn assert_nothing_runs_behind_a_failure(clients: [Client; 2], direct: &mut Client) {
    let pipelines: [&[&str]; 2] = [
        &["SELECT 1", "SET key value"],
        &["MULTI", "INCR counter", "DISCARD"],
    ];
    for (mut client, pipeline) in clients.into_iter().zip(pipelines) {
        client.send_all(pipeline);
        assert!(client.reply().is_error(), "{pipeline:?}");
        assert_eq!(client.read_until_closed(), b"", "{pipeline:?}");
    }
    assert_eq!(direct.call("EXISTS key counter"), 0);
}

#[test]
fn nothing_runs_behind_a_select_or_multi_that_a_full_redis_turned_away() {
    let (redis, sidecar) = stack(Flavour::any());
    let (clients, mut direct) = ([admitted(&sidecar), admitted(&sidecar)], redis.client());
    direct.ok("CONFIG SET maxclients 1");
    assert_nothing_runs_behind_a_failure(clients, &mut direct);
}

#[test]
fn nothing_runs_behind_a_select_or_multi_that_found_no_pinned_link() {
    let redis = Redis::start(Flavour::any());
    let sidecar = nearside().env("NEARSIDE_LIMITS_PINNED_LINKS", "1");
    let sidecar = sidecar.upstream(redis.url()).start();
    let (mut worker, mut direct) = (sidecar.client(), redis.client());
    worker.send("BLPOP queue 0");
    await_blocked(&mut direct, 1);
    assert_nothing_runs_behind_a_failure([admitted(&sidecar), admitted(&sidecar)], &mut direct);
}

/// A replica that has every write so far, and will get no more.
fn frozen_replica(primary: &Redis) -> Redis {
    let replica = Redis::builder(primary.flavour());
    let replica = replica.replica_of(primary.addr()).start();
    let mut direct = primary.client();
    eventually("the replica is in step", || {
        direct.call("INCR steps");
        direct.call("WAIT 1 1000") == 1
    });
    replica.pause();
    replica
}

#[test]
fn wait_never_succeeds_falsely_for_a_user_who_may_write_only_some_keys() {
    let (primary, sidecar) = stack(Flavour::any());
    let mut app = new_user(&mut primary.client(), &sidecar, "app", "~app:* +@all");
    let _replica = frozen_replica(&primary);
    app.ok("SET app:key value");
    for _ in 0..3 {
        let reply = app.call("WAIT 1 50");
        assert!(reply == 0 || reply.is_error(), "{reply:?}");
    }
}

#[test]
fn wait_counts_a_write_from_before_the_client_moved_to_a_pinned_link() {
    let (primary, sidecar) = stack(Flavour::any());
    let _replica = frozen_replica(&primary);
    let mut app = sidecar.client();
    app.ok("SET key value");
    // Redis 7.0 answers with an error, but on a pinned link all the same.
    app.call("CLIENT NO-TOUCH ON");
    assert_eq!(app.call("WAIT 1 50"), 0);
}

#[test]
fn a_protocol_error_on_a_pinned_link_does_not_lose_the_write_before_it() {
    let (redis, sidecar) = stack(Flavour::any());
    let [expected, got] = [redis.client(), sidecar.client()].map(|mut client| {
        client.call("DEL counter");
        client.call("CLIENT NO-TOUCH ON");
        client.send_bytes(&["INCR counter".encode(), b"*x\r\n".to_vec()].concat());
        client.read_until_closed().escape_ascii().to_string()
    });
    assert_eq!(got, expected);
    assert_eq!(redis.client().call("GET counter"), "1");
}
