//! `--consistency strict`: a hit waits for a PING that was sent after the read arrived.

use harness::Direction::FromRedis;
use harness::{Flavour, eventually};

use super::relayed::{LAG, Relayed, admitted, await_held};
use crate::support::nearside;

fn rig() -> Relayed {
    Relayed::with_late_pushes(Flavour::any(), nearside().args(["--consistency", "strict"]))
}

#[test]
fn a_read_sees_a_direct_write_whose_invalidation_is_late() {
    let mut rig = rig();
    rig.cache_old("a");
    rig.cache_old("b");
    rig.direct.ok("SET a new");
    assert_eq!(rig.app.call("GET a"), "new");
    rig.direct.ok("SET b new");
    assert_eq!(rig.app.call("MGET b").items(), ["new"]);
}

/// A read arrives after a write, while the answer to an earlier read is still on its way.
fn assert_later_read_sees_the_write(mut rig: Relayed, earlier_answer: &str) {
    let (mut later, link) = (admitted(&rig.sidecar), rig.shared_link());
    link.hold(FromRedis);
    rig.app.send("GET key");
    await_held(&link, FromRedis, earlier_answer);
    rig.direct.ok("SET key new");
    later.send("GET key");
    assert!(later.is_quiet_for(LAG));
    link.release(FromRedis);
    assert_eq!(later.reply(), "new");
}

#[test]
fn a_read_does_not_rely_on_a_ping_sent_before_it_arrived() {
    let mut rig = rig();
    rig.cache_old("key");
    assert_later_read_sees_the_write(rig, "\r\n");
}

#[test]
fn a_read_does_not_rely_on_a_load_sent_before_it_arrived() {
    let mut rig = rig();
    rig.read_old_once("key");
    assert_later_read_sees_the_write(rig, "old");
}

#[test]
fn a_read_does_not_share_an_untracked_read_sent_before_it_arrived() {
    let mut rig = rig();
    rig.direct.ok("SET key old");
    assert_later_read_sees_the_write(rig, "old");
}

#[test]
fn one_ping_serves_many_reads() {
    let mut rig = rig();
    rig.cache_old("key");
    eventually("500 reads cost Redis a few commands", || {
        let mut processed = || rig.direct.info("stats").number("total_commands_processed");
        let before = processed();
        assert_eq!(rig.app.pipeline(["GET key"; 500]), ["old"; 500]);
        processed() - before < 50
    });
}
