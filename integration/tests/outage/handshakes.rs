//! New connections while the breaker is open.

use harness::{Client, Flavour, Redis, Value};

use super::{
    LONG_TIMEOUT, assert_refused, await_open, begin_outage, caching, end_outage, miss_and_fill,
};
use crate::promises::relayed::{Relayed, assert_error, new_user, wait_out_the_bound};

/// What client libraries send on connecting, after any login.
const GREETINGS: [&[&str]; 5] = [
    &[
        "HELLO 3",
        "CLIENT SETINFO LIB-NAME redis-py",
        "CLIENT SETINFO LIB-VER 8.2.0",
        "SELECT 1",
    ],
    &["hello 3", "client setinfo LIB-NAME ioredis"],
    &["HELLO 3 SETNAME worker"],
    &["CLIENT SETNAME web"],
    &["SELECT 1"],
];

/// The replies, less the connection's id.
fn greet(client: &mut Client, greeting: &[&str]) -> Vec<Value> {
    let mut replies = client.pipeline(greeting);
    for reply in &mut replies {
        if let Value::Map(fields) = reply {
            let id = fields.iter().position(|name| *name == "id").expect("an id");
            fields.drain(id..id + 2);
        }
    }
    replies
}

/// Neither the login nor what follows it may succeed.
#[track_caller]
fn assert_kept_out(mut client: Client, login: &str) {
    for request in [login, "GET cache:key", "SET cache:key stolen"] {
        if let Ok(reply) = client.try_call(request) {
            assert!(reply.is_error(), "{login}, {request}: {reply:?}");
        }
    }
}

#[test]
fn what_client_libraries_send_on_connecting_is_answered_as_before() {
    let rig = Relayed::with(caching(LONG_TIMEOUT));
    let before = GREETINGS.map(|greeting| greet(&mut rig.sidecar.client(), greeting));
    begin_outage(&rig);
    for (greeting, before) in GREETINGS.into_iter().zip(before) {
        let mut client = rig.sidecar.client();
        assert_eq!(greet(&mut client, greeting), before, "{greeting:?}");
        miss_and_fill(&mut client, "cache:key", "value");
    }
}

#[test]
fn questions_for_redis_in_a_handshake_do_not_cost_the_connection() {
    let rig = Relayed::with(caching(LONG_TIMEOUT));
    rig.sidecar.client().call("HELLO 3");
    begin_outage(&rig);
    let mut client = rig.sidecar.client();
    client.pipeline([
        "PING",
        "HELLO 3",
        "CLIENT MAINT_NOTIFICATIONS ON moving-endpoint-type internal-ip",
        "CLIENT ID",
        "CONFIG GET timeout",
        "SENTINEL MASTERS",
        "CLUSTER NODES",
        "ECHO tracer",
    ]);
    miss_and_fill(&mut client, "cache:key", "value");
}

/// ioredis sends nothing else until INFO has answered.
#[test]
fn a_ready_check_passes() {
    let rig = Relayed::with(caching(LONG_TIMEOUT));
    begin_outage(&rig);
    let info = rig.sidecar.client().call("info");
    assert!(!info.text().contains("loading:1"), "{info:?}");
}

#[test]
fn credentials_that_redis_accepted_before_still_work() {
    let mut rig = Relayed::with(caching(LONG_TIMEOUT));
    drop(new_user(&mut rig.direct, &rig.sidecar, "app", "~* +@all"));
    wait_out_the_bound();
    begin_outage(&rig);
    let clients = ["AUTH app password", "HELLO 3 AUTH app password"].map(|login| {
        let mut client = rig.sidecar.client();
        let reply = client.call(login);
        assert!(!reply.is_error(), "{login}: {reply:?}");
        miss_and_fill(&mut client, "cache:key", "value");
        assert_refused(&mut client, "GET session");
        client
    });
    end_outage(&rig);
    for mut client in clients {
        assert_eq!(client.call("ACL WHOAMI"), "app");
    }
}

#[test]
fn other_credentials_do_not_and_nor_does_giving_none() {
    let redis = Redis::builder(Flavour::any());
    let mut redis = redis.password("secret").start();
    let sidecar = caching(LONG_TIMEOUT).upstream(redis.url()).start();
    let mut direct = redis.client();
    let _app = new_user(&mut direct, &sidecar, "app", "~* +@all");
    direct.ok("ACL SETUSER unseen on >password ~* +@all");
    assert_error(sidecar.client().call("AUTH app wrong"), "WRONGPASS");
    redis.kill();
    await_open(&sidecar);
    let logins = [
        "AUTH app wrong",
        "AUTH unseen password",
        "AUTH password",
        "HELLO 3 AUTH app wrong",
        "HELLO 3",
        "PING",
    ];
    for login in logins {
        assert_kept_out(sidecar.client(), login);
    }
}

#[test]
fn a_password_that_redis_has_since_refused_does_not_work() {
    let mut rig = Relayed::with(caching(LONG_TIMEOUT));
    rig.direct.ok("CONFIG SET requirepass secret");
    let _app = new_user(&mut rig.direct, &rig.sidecar, "app", "~* +@all");
    rig.direct.ok("ACL SETUSER app resetpass >changed");
    assert_error(rig.sidecar.client().call("AUTH app password"), "WRONGPASS");
    assert_error(rig.sidecar.client().call("PING"), "NOAUTH");
    begin_outage(&rig);
    assert_kept_out(rig.sidecar.client(), "AUTH app password");
    assert_kept_out(rig.sidecar.client(), "PING");
}

#[test]
fn a_client_let_in_on_a_password_that_changed_meanwhile_gets_nothing_from_redis() {
    let mut rig = Relayed::with(caching(LONG_TIMEOUT));
    drop(new_user(&mut rig.direct, &rig.sidecar, "app", "~* +@all"));
    begin_outage(&rig);
    rig.direct.ok("SET secret value");
    rig.direct.ok("ACL SETUSER app resetpass >changed");
    let mut client = rig.sidecar.client();
    client.ok("AUTH app password");
    end_outage(&rig);
    wait_out_the_bound();
    let reply = client.try_call("GET secret");
    assert!(!reply.is_ok_and(|reply| reply == "value"));
}

#[test]
fn health_checks_pass_only_if_there_are_cache_keys_to_serve() {
    let checks = ["PING", "PING token", "ECHO token"];
    let mut rig = Relayed::with(caching(LONG_TIMEOUT));
    begin_outage(&rig);
    assert_eq!(rig.app.pipeline(checks), rig.direct.pipeline(checks));

    let mut rig = Relayed::start();
    begin_outage(&rig);
    checks
        .iter()
        .for_each(|check| assert_refused(&mut rig.app, check));
}
