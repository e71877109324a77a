//! Promise 7: a client can do through the sidecar only what its own credentials allow on Redis.

use harness::{Client, Flavour, Redis, on_every_flavour};

use super::relayed::{Relayed, assert_error, new_user, read_often, wait_out_the_bound};
use crate::support::{sidecar, stack, warm};

const EVERYTHING: &str = "~* &* +@all";

/// One request for each way through the sidecar: a hit, a shared link, a pinned link and itself.
const REQUESTS: [&str; 7] = [
    "GET key",
    "MGET key",
    "SET key stolen",
    "BLPOP queue 0.01",
    "SELECT 1",
    "PING",
    "INFO nearside",
];

#[track_caller]
fn assert_locked_out(mut connect: impl FnMut() -> Client) {
    for request in REQUESTS {
        assert_error(connect().call(request), "NOAUTH");
    }
}

#[test]
fn the_url_s_credentials_are_never_lent() {
    let redis = Redis::builder(Flavour::any()).password("secret").start();
    redis.client().ok("SET key value");
    let sidecar = sidecar(format!("redis://:secret@{}", redis.addr()));
    assert_locked_out(|| sidecar.client());

    // Nor are those of a client that has left its value in L1 and its links in the pool.
    let mut app = sidecar.client();
    app.ok("AUTH secret");
    app.call("BLPOP queue 0.01");
    assert_eq!(warm(&mut app, "GET key"), "value");
    assert_locked_out(|| sidecar.client());
    assert!(!sidecar.log().contains("secret"));
}

#[test]
fn an_anonymous_client_has_the_default_user_s_rights_not_the_url_s() {
    let redis = Redis::start(Flavour::any());
    let mut direct = redis.client();
    direct.ok(format!("ACL SETUSER keeper on >password {EVERYTHING}"));
    direct.ok("ACL SETUSER default resetkeys ~public:*");
    let sidecar = sidecar(format!("redis://keeper:password@{}", redis.addr()));
    let mut app = sidecar.client();
    assert_eq!(app.call("ACL WHOAMI"), "default");
    assert_error(read_often(&mut app, "GET key"), "NOPERM");
}

#[test]
fn a_new_anonymous_client_is_refused_as_soon_as_a_password_is_set() {
    let mut rig = Relayed::start();
    rig.cache_old("key");
    rig.app.call("BLPOP queue 0.01");
    rig.direct.ok("CONFIG SET requirepass secret");
    assert_locked_out(|| rig.sidecar.client());
    // Redis lets a connection that is already in stay in.
    assert_eq!(rig.app.call("GET key"), "old");
}

#[test]
fn an_old_password_is_refused_although_a_link_that_used_it_is_open() {
    on_every_flavour(|flavour| {
        let (redis, sidecar) = stack(flavour);
        let mut direct = redis.client();
        let mut app = new_user(&mut direct, &sidecar, "app", EVERYTHING);
        warm(&mut app, "GET key");
        for change in ["resetpass >another", ">password off"] {
            direct.ok(format!("ACL SETUSER app {change}"));
            for login in ["AUTH app password", "HELLO 3 AUTH app password"] {
                assert_error(sidecar.client().call(login), "WRONGPASS");
            }
        }
    });
}

#[test]
fn a_failed_login_or_a_reset_leaves_no_access() {
    let redis = Redis::builder(Flavour::any()).password("secret").start();
    let sidecar = sidecar(format!("redis://:secret@{}", redis.addr()));
    let mut app = sidecar.client();
    app.ok("AUTH secret");
    warm(&mut app, "GET key");

    let replies = sidecar.client().pipeline(["AUTH wrong", "GET key"]);
    assert_error(replies[0].clone(), "WRONGPASS");
    assert_error(replies[1].clone(), "NOAUTH");
    assert_eq!(app.call("RESET"), "RESET");
    assert_error(app.call("GET key"), "NOAUTH");
}

#[test]
fn one_user_s_entries_are_not_served_to_another() {
    let mut rig = Relayed::start();
    let mut guest = new_user(&mut rig.direct, &rig.sidecar, "guest", "~public:* +@all");
    rig.cache_old("key");
    warm(&mut rig.app, "MGET public:key key");
    warm(&mut guest, "GET public:key");
    for read in ["GET key", "MGET public:key key"] {
        assert_error(guest.call(read), "NOPERM");
    }
    // Nor to the same connection, once it is someone else.
    rig.app.ok("AUTH guest password");
    assert_error(rig.app.call("GET key"), "NOPERM");
}

#[test]
fn an_entry_does_not_answer_a_command_that_its_user_may_not_run() {
    let (redis, sidecar) = stack(Flavour::any());
    let mut direct = redis.client();
    direct.ok("SET key value");
    for (allowed, denied) in [("get", "mget"), ("mget", "get")] {
        let mut app = new_user(
            &mut direct,
            &sidecar,
            allowed,
            &format!("~* +@all -{denied}"),
        );
        assert!(!read_often(&mut app, [allowed, "key"]).is_error());
        assert_error(app.call([denied, "key"]), "NOPERM");
    }
}

#[test]
fn commands_that_the_sidecar_answers_itself_need_their_right() {
    let (redis, sidecar) = stack(Flavour::any());
    let mut app = new_user(&mut redis.client(), &sidecar, "app", "~* +get");
    let mut direct = redis.client();
    direct.ok("AUTH app password");
    for request in [
        "SELECT 1",
        "MULTI",
        "PING",
        "ECHO a",
        "CLIENT SETNAME a",
        "CLIENT ID",
    ] {
        assert_eq!(app.call(request), direct.call(request), "{request}");
    }
}

#[test]
fn a_revoked_right_stops_working_within_a_second() {
    let (redis, sidecar) = stack(Flavour::any());
    let mut direct = redis.client();
    let revocations = ["resetkeys", "-get", "reset"];
    let mut apps = revocations.map(|user| new_user(&mut direct, &sidecar, user, EVERYTHING));
    // Lets the sidecar notice the new users first, so that they cannot be what empties L1.
    wait_out_the_bound();
    apps.iter_mut().for_each(|app| drop(warm(app, "GET key")));
    for user in revocations {
        direct.ok(["ACL", "SETUSER", user, user]);
    }
    wait_out_the_bound();
    for app in &mut apps {
        assert_error(app.call("GET key"), "NOPERM");
    }
}

#[test]
fn a_deleted_user_s_client_gets_nothing_more() {
    let (redis, sidecar) = stack(Flavour::any());
    let mut direct = redis.client();
    direct.ok("SET key value");
    let mut app = new_user(&mut direct, &sidecar, "app", EVERYTHING);
    assert_eq!(warm(&mut app, "GET key"), "value");
    assert_eq!(direct.call("ACL DELUSER app"), 1);
    wait_out_the_bound();
    // Redis hangs up. An error will do, but falling back to the default user will not.
    for request in ["GET key", "SET key stolen", "GET key"] {
        let reply = app.try_call(request);
        assert!(
            reply.as_ref().map_or(true, |reply| reply.is_error()),
            "{reply:?}"
        );
    }
    assert_eq!(direct.call("GET key"), "value");
}
