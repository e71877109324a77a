//! Loading keys before anyone misses them.

use std::thread;

use harness::{Client, eventually};

use super::{A_MOMENT, Rig, Server, with_origin};

fn read_often(client: &mut Client, key: &str) {
    for reply in client.pipeline([["GET", key]; 20]) {
        assert!(reply.text().starts_with('v'));
    }
}

#[test]
fn a_popular_key_is_refreshed_before_it_expires_once_for_the_fleet() {
    let mut rig = Rig::start("origin.ttl = '6s'");
    let other = rig.another_sidecar();
    let mut clients = [rig.sidecar.client(), other.client()];
    read_often(&mut rig.app, "item:1");
    rig.stored("item:1");
    rig.origin.hold();
    eventually("the refresh begins", || {
        for client in &mut clients {
            assert_eq!(client.call("GET item:1"), "v1");
        }
        rig.origin.count() > 1
    });
    assert_eq!(rig.direct.call("GET item:1"), "v1");
    thread::sleep(A_MOMENT);
    rig.origin.release();
    for client in &mut clients {
        eventually("the new value shows", || client.call("GET item:1") == "v2");
    }
    thread::sleep(A_MOMENT * 6);
    assert_eq!(rig.origin.count(), 2);
    let refreshes = rig.count("origin_refreshes") + other.info().number("origin_refreshes");
    assert_eq!(refreshes, 1);
}

#[test]
fn only_the_most_read_keys_are_refreshed_and_no_read_need_prompt_it() {
    let mut rig = Rig::start("origin.ttl = '4s'; origin.refresh_top = 1");
    rig.app.pipeline(["GET item:cold"; 3]);
    (0..20).for_each(|_| read_often(&mut rig.app, "item:hot"));
    eventually("it is refreshed", || {
        rig.direct.call("GET item:hot") == "v2"
    });
    eventually("the other expires", || {
        rig.direct.call("EXISTS item:cold") == 0
    });
    assert_eq!(rig.origin.count_of("/items/cold"), 1);
}

#[test]
fn a_failed_refresh_leaves_the_value_and_its_ttl() {
    let mut rig = Rig::start("origin.ttl = '6s'");
    read_often(&mut rig.app, "item:1");
    rig.origin.answer(500, "");
    eventually("a refresh fails", || {
        assert_eq!(rig.app.call("GET item:1"), "v1");
        rig.count("origin_failures") > 0
    });
    assert_eq!(rig.direct.call("GET item:1"), "v1");
    eventually("it expires", || rig.direct.call("EXISTS item:1") == 0);
}

#[test]
fn a_delete_during_a_refresh_is_not_undone() {
    let mut rig = Rig::start("origin.ttl = '4s'");
    (0..5).for_each(|_| read_often(&mut rig.app, "item:1"));
    rig.origin.hold();
    rig.origin.await_calls(2);
    rig.another_sidecar().client().call("DEL item:1");
    rig.origin.release();
    thread::sleep(A_MOMENT);
    assert_ne!(rig.direct.call("GET item:1"), "v2");
    assert_eq!(rig.app.call("GET item:1"), "v3");
}

#[test]
fn listed_keys_are_loaded_at_start_up_once_for_the_fleet() {
    let mut rig = Rig::start("origin.warm = ['item:1', 'item:2']");
    for key in ["item:1", "item:2"] {
        assert_eq!(rig.stored(key), "v1");
    }
    let other = rig.another_sidecar();
    thread::sleep(A_MOMENT * 6);
    assert_eq!(other.client().call("GET item:1"), "v1");
    assert_eq!(rig.origin.count(), 2);
}

#[test]
fn a_listed_key_is_loaded_once_an_origin_that_starts_late_answers() {
    let mut rig = Rig::start("");
    rig.origin.answer(503, "");
    rig.fields = "origin.warm = ['item:1']".into();
    let _warming = rig.another_sidecar();
    rig.origin.await_calls(1);
    rig.origin.answer(200, "late");
    assert_eq!(rig.stored("item:1"), "late");
}

#[test]
fn standalone_mode_warms_and_refreshes_too() {
    let origin = Server::start();
    let fields = "origin.ttl = '4s'; origin.warm = ['item:1']";
    let sidecar = with_origin(&origin, fields).args(["--standalone"]).start();
    origin.await_calls(1);
    let mut client = sidecar.client();
    eventually("it is loaded again", || client.call("GET item:1") == "v2");
    assert_eq!(sidecar.info().number("origin_refreshes"), 2);
    assert_eq!(
        sidecar.log().matches("WARN").count(),
        1,
        "{}",
        sidecar.log()
    );
}
