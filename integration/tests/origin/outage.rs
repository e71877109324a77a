//! Reading through while Redis is out of reach.

use std::thread;

use harness::eventually;

use super::{A_MOMENT, Rig, assert_all_get, assert_miss, assert_waiting};

#[test]
fn reads_go_straight_to_the_origin_and_share_a_call() {
    let mut rig = Rig::start("");
    assert_eq!(rig.app.call("GET item:before"), "v1");
    let mut crowd: Vec<_> = (0..10).map(|_| rig.sidecar.client()).collect();
    rig.begin_outage();
    rig.origin.hold();
    crowd
        .iter_mut()
        .for_each(|reader| reader.send("GET item:1"));
    assert_waiting(&mut crowd);
    rig.origin.release();
    assert_all_get(&mut crowd, "v1");
    assert_eq!(rig.origin.count(), 2);
    assert_eq!(rig.app.call("MGET item:2 item:3").items(), ["v1"; 2]);
    rig.origin.answer(500, "");
    assert_miss(&mut rig.app, "item:4");
}

#[test]
fn a_sidecar_that_has_only_written_so_far_reads_through_too() {
    let mut rig = Rig::start("");
    harness::eventually("the user's rights are tried", || {
        rig.direct
            .info("commandstats")
            .get("cmdstat_mget")
            .is_some()
    });
    rig.app.call("PING");
    rig.begin_outage();
    assert_eq!(rig.app.call("GET item:1"), "v1");
}

#[test]
fn a_call_under_way_when_redis_goes_still_answers() {
    let mut rig = Rig::start("");
    rig.origin.hold();
    rig.app.send("GET item:1");
    rig.origin.await_calls(1);
    rig.begin_outage();
    thread::sleep(A_MOMENT);
    rig.origin.release();
    assert!(rig.app.reply().text().starts_with('v'));
}

#[test]
fn values_are_stored_again_once_redis_is_back() {
    let mut rig = Rig::start("");
    assert_eq!(rig.app.call("GET item:before"), "v1");
    rig.begin_outage();
    assert_eq!(rig.app.call("GET item:1"), "v1");
    rig.relay.heal();
    eventually("the value is stored", || {
        rig.app.call("GET item:1");
        rig.direct.call("EXISTS item:1") == 1
    });
}
