//! An origin's value goes only to users who may read its key.

use harness::{Client, Flavour, Redis};

use super::{Rig, Server, assert_waiting, with_origin};
use crate::promises::relayed::{assert_error, new_user, wait_out_the_bound};

fn user(rig: &mut Rig, name: &str, rights: &str) -> Client {
    new_user(&mut rig.direct, &rig.sidecar, name, rights)
}

#[track_caller]
fn assert_gets_nothing(client: &mut Client, key: &str) {
    let reply = client.call(["GET", key]);
    assert!(reply.is_error() || reply.is_nil(), "{reply:?}");
    let reply = client.call(["MGET", key]);
    assert!(reply.is_error() || reply.items()[0].is_nil(), "{reply:?}");
}

#[test]
fn a_user_who_may_not_read_the_key_gets_nothing_and_causes_no_call() {
    let mut rig = Rig::start("");
    let rights = ["~item:mine +@all", "%W~* +@all", "~* +@all -get -mget"];
    for (n, rights) in rights.into_iter().enumerate() {
        let mut client = user(&mut rig, &format!("user{n}"), rights);
        for read in ["GET item:1", "MGET item:mine item:1"] {
            assert_error(client.call(read), "NOPERM");
        }
    }
    assert_eq!(rig.origin.count(), 0);
}

#[test]
fn nor_does_it_share_in_anothers_call() {
    let mut rig = Rig::start("");
    let mut stranger = user(&mut rig, "stranger", "~other:* +@all");
    rig.origin.hold();
    rig.app.send("GET item:1");
    rig.origin.await_calls(1);
    assert_error(stranger.call("GET item:1"), "NOPERM");
    rig.origin.release();
    assert_eq!(rig.app.reply(), "v1");
    assert_error(stranger.call("GET item:1"), "NOPERM");
}

#[test]
fn nor_does_an_outage_let_it_in() {
    let mut rig = Rig::start("");
    let mut stranger = user(&mut rig, "stranger", "~item:mine +@all");
    assert_eq!(stranger.call("GET item:mine"), "v1");
    assert_eq!(rig.app.call("GET item:1"), "v1");
    rig.begin_outage();
    for key in ["item:1", "item:2"] {
        assert_gets_nothing(&mut stranger, key);
    }
    assert_eq!(rig.origin.count(), 2);
}

#[test]
fn a_client_without_the_password_gets_nothing_with_redis_up_or_down() {
    let mut redis = Redis::builder(Flavour::any()).password("secret").start();
    let origin = Server::start();
    let url = format!("redis://:secret@{}", redis.addr());
    let sidecar = with_origin(&origin, "").upstream(url).start();
    let mut app = sidecar.client();
    app.ok("AUTH secret");
    assert_eq!(app.call("GET item:1"), "v1");
    assert_error(sidecar.client().call("GET item:2"), "NOAUTH");
    redis.kill();
    harness::eventually("the breaker is open", || {
        sidecar.http_get("/breaker").0 == 503
    });
    assert_gets_nothing(&mut sidecar.client(), "item:2");
    assert_eq!(origin.count(), 1);
    assert_eq!(app.call("GET item:3"), "v1");
}

#[test]
fn a_read_only_user_gets_the_value_and_it_is_stored() {
    let mut rig = Rig::start("");
    let rights = ["%R~item:* +@read +@connection", "~item:* +get +hello +ping"];
    for (n, rights) in rights.into_iter().enumerate() {
        let key = format!("item:{n}");
        let mut reader = [user(&mut rig, &format!("reader{n}"), rights)];
        rig.origin.hold();
        reader[0].send(["GET", &key]);
        assert_waiting(&mut reader);
        rig.origin.release();
        assert_eq!(reader[0].reply(), "v1", "{rights}");
        assert_eq!(rig.stored(&key), "v1");
    }
}

#[test]
fn rights_that_were_taken_away_do_not_come_back_in_an_outage() {
    let mut rig = Rig::start("");
    let mut former = user(&mut rig, "former", "~* +@all");
    assert_eq!(former.call("GET item:1"), "v1");
    rig.direct.ok("ACL SETUSER former resetkeys ~other:*");
    wait_out_the_bound();
    assert_error(former.call("GET item:2"), "NOPERM");
    rig.begin_outage();
    assert_gets_nothing(&mut former, "item:2");
}

#[test]
fn an_outage_does_not_widen_a_key_pattern() {
    for keys in ["~item:?", "~item:[^s]*"] {
        let mut rig = Rig::start("");
        let mut stranger = user(&mut rig, "stranger", &format!("{keys} +@all"));
        assert_eq!(stranger.call("GET item:1"), "v1");
        assert_error(stranger.call("GET item:secret"), "NOPERM");
        rig.begin_outage();
        assert_gets_nothing(&mut stranger, "item:secret");
    }
}

#[test]
fn a_user_who_may_not_read_all_under_the_rules_prefix_gets_misses_in_an_outage() {
    let mut rig = Rig::start("keys = 'item:{id}:page'");
    let mut app = user(&mut rig, "app", "~item:*:page +@all");
    assert_eq!(app.call("GET item:1:page"), "v1");
    rig.begin_outage();
    assert!(app.call("GET item:2:page").is_nil());
}

#[test]
fn values_are_stored_even_if_the_upstream_url_lacks_the_password() {
    let redis = Redis::builder(Flavour::any()).password("secret").start();
    let origin = Server::start();
    let sidecar = with_origin(&origin, "").upstream(redis.url()).start();
    let mut app = sidecar.client();
    app.ok("AUTH secret");
    assert_eq!(app.call("GET item:1"), "v1");
    assert_eq!(redis.client().call("GET item:1"), "v1");
}
