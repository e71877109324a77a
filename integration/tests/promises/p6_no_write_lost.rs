//! Promise 6: no write is lost, repeated or falsely acknowledged.

use harness::Direction::{FromRedis, ToRedis};
use harness::{Flavour, Redis, Value, eventually, on_every_flavour};

use super::relayed::{
    LAG, Relayed, admitted, assert_error, await_blocked, await_held, call_once_back, catch_up,
};
use crate::support::{nearside, stack};

#[test]
fn a_write_whose_reply_was_lost_gets_an_error_and_is_not_resent() {
    let mut rig = Relayed::start();
    let writes: [&[&str]; 3] = [
        &["INCR counter"],
        &["EVAL return(redis.call('INCR','counter')) 0"],
        &["MULTI", "INCR counter", "EXEC"],
    ];
    for (runs, write) in ["1", "2", "3"].into_iter().zip(writes) {
        let (last, ahead) = write.split_last().unwrap();
        rig.app.pipeline(ahead);
        rig.relay.hold(FromRedis);
        rig.app.send(last);
        eventually("Redis has run it", || {
            rig.direct.call("GET counter") == runs
        });
        rig.relay.cut();
        rig.relay.heal();
        assert_error(rig.app.reply(), "ERR nearside:");
        catch_up(&mut rig.app);
        assert_eq!(rig.direct.call("GET counter"), runs);
    }
}

#[test]
fn a_write_that_never_arrived_is_neither_acknowledged_nor_resent() {
    let mut rig = Relayed::start();
    let link = rig.shared_link();
    link.hold(ToRedis);
    rig.app.send_all(["SET first new", "SET second new"]);
    await_held(&link, ToRedis, "second");
    assert!(rig.app.is_quiet_for(LAG));
    link.cut();
    assert_error(rig.app.reply(), "ERR nearside:");
    assert_error(rig.app.reply(), "ERR nearside:");
    catch_up(&mut rig.app);
    assert_eq!(rig.direct.call("EXISTS first second"), 0);
}

#[test]
fn a_transaction_does_not_commit_once_its_watch_was_lost() {
    let mut rig = Relayed::start();
    rig.app.ok("WATCH key");
    rig.relay.link_that_sent("WATCH").cut();
    rig.direct.ok("SET key theirs");
    // The sidecar may answer with errors or hang up, as long as nothing is written.
    for request in ["MULTI", "SET key mine", "EXEC"] {
        if rig.app.try_call(request).is_err() {
            break;
        }
    }
    assert_eq!(rig.direct.call("GET key"), "theirs");
}

#[test]
fn after_a_timeout_nobody_gets_the_late_reply() {
    let mut rig = Relayed::with(nearside().env("NEARSIDE_LIMITS_TIMEOUT", "1500ms"));
    let mut other = admitted(&rig.sidecar);
    rig.direct.ok("MSET a first b second c third");
    let link = rig.shared_link();
    link.hold(FromRedis);
    assert_error(rig.app.call("GET a"), "ERR nearside:");
    link.release(FromRedis);
    assert_eq!(call_once_back(&mut other, "GET b"), "second");
    assert_eq!(call_once_back(&mut rig.app, "GET c"), "third");
}

#[test]
fn a_reply_to_a_client_that_hung_up_goes_to_nobody_else() {
    let mut rig = Relayed::start();
    let mut leaver = admitted(&rig.sidecar);
    rig.direct.ok("MSET a first b second");
    let link = rig.shared_link();
    link.hold(FromRedis);
    leaver.send("GET a");
    await_held(&link, FromRedis, "first");
    drop(leaver);
    rig.app.send("GET b");
    await_held(&link, FromRedis, "second");
    link.release(FromRedis);
    assert_eq!(rig.app.reply(), "second");
}

#[test]
fn a_blocked_pop_whose_client_hung_up_takes_no_job() {
    let (redis, sidecar) = stack(Flavour::any());
    let (mut worker, mut direct) = (sidecar.client(), redis.client());
    worker.send("BLPOP queue 0");
    await_blocked(&mut direct, 1);
    drop(worker);
    await_blocked(&mut direct, 0);
    direct.call("RPUSH queue job");
    assert_eq!(direct.call("LLEN queue"), 1);
}

#[test]
fn writes_sent_just_before_hanging_up_all_run() {
    let (redis, sidecar) = stack(Flavour::any());
    let mut app = sidecar.client();
    app.send_all(["INCR counter"; 500]);
    app.finish_sending();
    app.read_until_closed();
    let mut direct = redis.client();
    eventually("every write has run", || {
        direct.call("GET counter") == "500"
    });
}

#[test]
fn a_write_that_redis_refuses_gets_its_refusal() {
    let mut rig = Relayed::start();
    rig.cache_old("key");
    rig.direct.ok("CONFIG SET maxmemory 1");
    assert_eq!(rig.app.call("SET key new"), rig.direct.call("SET key new"));
    assert_error(rig.app.call("SET key new"), "OOM");
    assert_eq!(rig.app.call("GET key"), "old");
}

#[test]
fn wait_does_not_count_a_replica_that_lacks_the_write() {
    on_every_flavour(|flavour| {
        let (primary, sidecar) = stack(flavour);
        let replica = Redis::builder(flavour).replica_of(primary.addr()).start();
        let mut app = sidecar.client();
        app.ok("SET key old");
        eventually("the replica is in step", || app.call("WAIT 1 100") == 1);
        replica.pause();
        app.ok("SET key new");
        assert_eq!(app.call("WAIT 1 100"), Value::Int(0));
    });
}

#[test]
fn wait_does_not_vouch_for_a_write_from_before_a_restart() {
    let (mut redis, sidecar) = stack(Flavour::any());
    let mut client = sidecar.client();
    client.ok("SET key value");
    redis.restart();
    eventually("Redis is back", || client.call("GET key").is_nil());
    assert!(client.call("WAIT 0 0").error().contains("cannot wait"));
    client.ok("SET key value");
    assert_eq!(client.call("WAIT 0 0"), 0);
}
