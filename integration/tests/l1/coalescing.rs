//! Concurrent misses for one reply.

use std::thread;

use harness::Client;
use harness::Direction::{FromRedis, ToRedis};

use super::{eventually_with_new_key, stat};
use crate::promises::relayed::{LAG, Relayed, admitted, await_held, catch_up};
use crate::support::warm;

/// Sends `read` from `count` clients while the first one's load is held, and hangs that one up.
/// Returns the others, and whether they all joined its load.
fn pile_up(rig: &mut Relayed, read: &str, count: u64) -> (Vec<Client>, bool) {
    let mut clients: Vec<_> = (0..count).map(|_| admitted(&rig.sidecar)).collect();
    rig.app.call(read);
    let before = stat(&mut rig.app, "coalesced");
    let link = rig.shared_link();
    link.hold(ToRedis);
    clients[0].send(read);
    await_held(&link, ToRedis, "key:");
    clients[1..].iter_mut().for_each(|client| client.send(read));
    thread::sleep(LAG);
    drop(clients.remove(0));
    thread::sleep(LAG / 4);
    link.release(ToRedis);
    catch_up(&mut rig.app);
    let joined = stat(&mut rig.app, "coalesced") - before;
    (clients, joined == count - 1)
}

#[test]
fn concurrent_misses_cause_one_read_even_if_the_first_reader_hangs_up() {
    let mut rig = Relayed::start();
    eventually_with_new_key("the misses share one read", |key| {
        rig.direct.ok(["SET", key, "value"]);
        let before = rig.redis.calls("get");
        let (mut readers, joined) = pile_up(&mut rig, &format!("GET {key}"), 30);
        readers
            .iter_mut()
            .for_each(|reader| assert_eq!(reader.reply(), "value"));
        // One read makes the key worth loading, and the other loads it.
        joined && rig.redis.calls("get") - before == 2
    });
}

#[test]
fn an_error_reaches_every_reader_who_shared_the_load() {
    let mut rig = Relayed::start();
    eventually_with_new_key("the misses share one read", |key| {
        rig.direct.call(["RPUSH", key, "item"]);
        let error = rig.direct.call(["GET", key]);
        let (mut readers, joined) = pile_up(&mut rig, &format!("GET {key}"), 5);
        readers
            .iter_mut()
            .for_each(|reader| assert_eq!(reader.reply(), error));
        joined
    });
}

#[test]
fn a_lost_link_leaves_no_reader_of_a_load_waiting() {
    let mut rig = Relayed::start();
    let mut readers = [(); 5].map(|()| admitted(&rig.sidecar));
    let link = rig.read_old_once("key");
    link.hold(FromRedis);
    readers.iter_mut().for_each(|reader| reader.send("GET key"));
    await_held(&link, FromRedis, "old");
    link.cut();
    for reply in readers.iter_mut().map(Client::reply) {
        assert!(reply == "old" || reply.error().starts_with("ERR nearside:"));
    }
    assert_eq!(warm(&mut rig.app, "GET key"), "old");
}
