//! Commands that wait: pops, stream reads and WAIT.

use std::time::Duration;

use harness::{Flavour, Redis, eventually, on_every_flavour};

use super::await_field;
use crate::differential::{Twins, in_every_setting};
use crate::support::stack;

fn await_blocked(twins: &Twins, clients: u64) {
    await_field(&twins.behind, "blocked_clients", clients);
    await_field(&twins.twin, "blocked_clients", clients);
}

#[test]
fn a_blocked_client_holds_up_nobody_and_is_woken_by_a_write() {
    in_every_setting(|twins, protocol| {
        let (mut waiter, mut writer) = (twins.pair(protocol), twins.pair(protocol));
        writer.ok("XGROUP CREATE stream group $ MKSTREAM");
        for (wait, wake) in [
            ("BLPOP other list 0", "RPUSH list a"),
            ("BRPOP list 0", "RPUSH list a"),
            ("BLMPOP 0 1 list LEFT COUNT 2", "RPUSH list a b"),
            ("BLMOVE list done LEFT RIGHT 0", "RPUSH list a"),
            ("BRPOPLPUSH list done 0", "RPUSH list b"),
            ("BZPOPMIN zset 0", "ZADD zset 1.1 a"),
            ("BZPOPMAX zset 0", "ZADD zset 1.1 a"),
            ("BZMPOP 0 1 zset MIN", "ZADD zset 1.1 a"),
            (
                "XREADGROUP GROUP group ann BLOCK 0 STREAMS stream >",
                "XADD stream 1-0 a 1",
            ),
            ("XREAD BLOCK 0 STREAMS stream $", "XADD stream 2-0 b 2"),
        ] {
            println!("{wait}");
            waiter.calls(["LRANGE done 0 -1"; 4]);
            waiter.send(wait);
            await_blocked(twins, 1);
            writer.call(wake);
            assert!(!waiter.frame().is_nil());
            waiter.calls(["LRANGE done 0 -1", "XPENDING stream group"]);
        }
    });
}

#[test]
fn commands_behind_a_blocked_one_wait_and_then_see_the_present() {
    in_every_setting(|twins, protocol| {
        let (mut waiter, mut writer) = (twins.pair(protocol), twins.pair(protocol));
        waiter.calls(["GET job"; 4]);
        waiter.send_bytes(b"INCR before\r\nBLPOP queue 0\r\nGET job\r\nINCR after\r\n");
        assert_eq!(waiter.frame(), 1);
        await_blocked(twins, 1);
        writer.calls(["GET after", "SET job details", "RPUSH queue job"]);
        assert_eq!(waiter.drain()[1], "details");
    });
}

#[test]
fn waiters_are_served_in_the_order_they_blocked() {
    in_every_setting(|twins, protocol| {
        let waiters = [1, 2, 3].map(|blocked| {
            let mut waiter = twins.pair(protocol);
            waiter.send("BLPOP queue 0");
            await_blocked(twins, blocked);
            waiter
        });
        twins.pair(protocol).call("RPUSH queue 1 2 3");
        assert_eq!(
            waiters.map(|mut waiter| waiter.frame().items()[1].int()),
            [1, 2, 3]
        );
    });
}

#[test]
fn a_waiter_that_hangs_up_takes_no_element_with_it() {
    let (redis, sidecar) = stack(Flavour::any());
    for requests in [
        &["BLPOP queue 0"][..],
        &["BLPOP queue 0", "GET key", "BLPOP queue 0"],
    ] {
        let mut waiter = sidecar.client();
        waiter.send_all(requests);
        await_field(&redis, "blocked_clients", 1);
        drop(waiter);
        await_field(&redis, "blocked_clients", 0);
        let replies = sidecar
            .client()
            .pipeline(["RPUSH queue job", "BLPOP queue 0"]);
        assert_eq!(replies[1].items()[1], "job");
    }
}

#[test]
fn wait_counts_only_replicas_that_have_this_clients_write() {
    on_every_flavour(|flavour| {
        let (primary, sidecar) = stack(flavour);
        let replica = Redis::builder(flavour).replica_of(primary.addr()).start();
        let mut client = sidecar.client();
        eventually("the replica keeps up", || {
            client.pipeline(["INCR n", "WAIT 1 100"])[1] == 1
        });

        for write in [
            "INCR n",
            "EVAL return(redis.call('INCR','n')) 0",
            "MULTI\nINCR n\nEXEC",
        ] {
            replica.pause();
            client.pipeline(write.lines());
            assert_eq!(client.call("WAIT 1 20"), 0, "{write}");
            client.send("WAIT 1 0");
            assert!(client.is_quiet_for(Duration::from_millis(20)));
            let count = sidecar.client().call("GET n");
            replica.resume();
            assert_eq!(client.reply(), 1);
            assert_eq!(replica.client().call("GET n"), count);
        }
    });
}

#[test]
fn a_pause_of_writes_can_be_lifted_while_a_write_waits() {
    let (redis, sidecar) = stack(Flavour::any());
    let (mut operator, mut writer) = (sidecar.client(), sidecar.client());
    operator.ok("CLIENT PAUSE 600000 WRITE");
    writer.send("SET key value");
    eventually("the write waits", || {
        redis.info().number("blocked_clients") > 0
    });
    operator.ok("CLIENT UNPAUSE");
    assert_eq!(writer.reply(), "OK");
}
