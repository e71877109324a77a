//! Promise 5: nothing is served past its TTL.
//!
//! Redis announces an expiry only when it reclaims the key, so these tests switch that off and
//! leave the key alone until they read it through the sidecar.

use std::thread;
use std::time::{Duration, Instant};

use harness::Direction::{FromRedis, ToRedis};
use harness::{Client, Flavour, eventually_some, on_every_flavour};

use super::relayed::{LAG, Relayed, admitted, catch_up, new_user, read_often};
use crate::support::{stack, warm};

const TTL_MS: u64 = 500;

/// Sends `command` with a TTL as its last argument. Returns a moment by which that has run out.
fn expiring(direct: &mut Client, command: &str) -> Instant {
    direct.ok("DEBUG SET-ACTIVE-EXPIRE 0");
    assert!(!direct.call(format!("{command} {TTL_MS}")).is_error());
    after_millis(TTL_MS)
}

/// Redis counts whole milliseconds, and keeps a key through its last one.
fn after_millis(ttl: u64) -> Instant {
    Instant::now() + Duration::from_millis(ttl + 2)
}

fn sleep_until(moment: Instant) {
    thread::sleep(moment.saturating_duration_since(Instant::now()));
}

#[test]
fn a_cached_key_is_gone_when_its_ttl_ends() {
    let (redis, sidecar) = stack(Flavour::any());
    let (mut app, mut direct) = (sidecar.client(), redis.client());
    let reads = ["GET a", "MGET b", "EXISTS c", "EXISTS lasting d"];
    direct.ok("SET lasting value");
    let expiry = eventually_some("the keys are cached in time", || {
        let expiries =
            ["a", "b", "c", "d"].map(|key| expiring(&mut direct, &format!("SET {key} value PX")));
        catch_up(&mut app);
        reads
            .iter()
            .for_each(|read| drop(read_often(&mut app, read)));
        (warm(&mut app, "GET a") == "value").then_some(expiries[3])
    });
    sleep_until(expiry);
    // One at a time, and before Redis is asked: reading an expired key would reclaim it.
    let replies = reads.map(|read| app.call(read));
    assert!(replies[0].is_nil());
    assert_eq!(direct.pipeline(reads), replies);
}

#[test]
fn a_ttl_added_to_a_cached_key_is_respected() {
    let mut rig = Relayed::start();
    rig.cache_old("key");
    let expiry = expiring(&mut rig.direct, "PEXPIRE key");
    catch_up(&mut rig.app);
    read_often(&mut rig.app, "GET key");
    sleep_until(expiry);
    assert!(rig.app.call("GET key").is_nil());
}

#[test]
fn a_ttl_counts_from_when_the_load_was_sent() {
    let mut rig = Relayed::start();
    let link = rig.read_old_once("key");
    let expiry = expiring(&mut rig.direct, "PEXPIRE key");
    link.delay(FromRedis, 3 * LAG);
    rig.app.call("GET key");
    rig.relay.heal();
    sleep_until(expiry);
    assert!(rig.app.call("GET key").is_nil());
}

#[test]
fn a_read_after_the_ttl_does_not_get_the_value_of_a_load_from_before_it() {
    let mut rig = Relayed::start();
    let mut late = admitted(&rig.sidecar);
    let link = rig.read_old_once("key");
    let expiry = expiring(&mut rig.direct, "PEXPIRE key");
    sleep_until(expiry - LAG);
    link.hold(FromRedis);
    rig.app.send("GET key");
    sleep_until(expiry);
    late.send("GET key");
    late.is_quiet_for(LAG);
    link.release(FromRedis);
    assert!(late.reply().is_nil());
}

#[test]
fn a_hit_that_expires_while_it_waits_its_turn_is_not_served() {
    let mut rig = Relayed::start();
    let link = rig.read_old_once("key");
    let expiry = expiring(&mut rig.direct, "PEXPIRE key");
    read_often(&mut rig.app, "GET key");
    link.hold(ToRedis);
    rig.app.send_all(["INCR ahead", "GET key"]);
    sleep_until(expiry);
    link.release(ToRedis);
    assert_eq!(rig.app.reply(), 1);
    assert!(rig.app.reply().is_nil());
}

#[test]
fn a_user_who_may_not_read_ttls_is_never_served_past_one() {
    let (redis, sidecar) = stack(Flavour::any());
    let mut direct = redis.client();
    let mut app = new_user(
        &mut direct,
        &sidecar,
        "app",
        "~* +@all -pttl -ttl -pexpiretime -expiretime",
    );
    direct.ok("SET key value");
    assert_eq!(read_often(&mut app, "GET key"), "value");
    let expiry = expiring(&mut direct, "PEXPIRE key");
    read_often(&mut app, "GET key");
    sleep_until(expiry);
    assert!(app.call("GET key").is_nil());
}

#[test]
fn a_hash_field_is_gone_when_its_own_ttl_ends() {
    on_every_flavour(|flavour| {
        if flavour == Flavour::Redis7 {
            return; // Its fields have no TTLs.
        }
        let (redis, sidecar) = stack(flavour);
        let (mut app, mut direct) = (sidecar.client(), redis.client());
        direct.ok("DEBUG SET-ACTIVE-EXPIRE 0");
        // The server's first field TTL ends before any heartbeat could report that there is one.
        for ttl in [30, TTL_MS] {
            let reads = ["HGETALL", "HVALS", "HMGET", "HGET"].map(|name| {
                let key = format!("{name}:{ttl}");
                let field = if name.ends_with("GET") { "brief" } else { "" };
                direct.call(["HSET", &key, "lasting", "a", "brief", "b"]);
                (format!("{name} {key} {field}"), key)
            });
            for (read, key) in &reads {
                read_often(&mut app, read);
                direct.call(format!("HPEXPIRE {key} {ttl} FIELDS 1 brief"));
            }
            let expiry = after_millis(ttl);
            catch_up(&mut app);
            reads
                .iter()
                .for_each(|(read, _)| drop(read_often(&mut app, read)));
            sleep_until(expiry);
            for (read, _) in &reads {
                let reply = app.call(read);
                assert!(!format!("{reply:?}").contains("\"b\""), "{read}: {reply:?}");
                assert_eq!(reply, direct.call(read), "{read}");
            }
        }
    });
}

/// In that millisecond Redis still gives the field's value, but says that it has no such field.
#[test]
fn a_hash_field_read_in_its_last_millisecond_is_not_kept() {
    on_every_flavour(|flavour| {
        if flavour == Flavour::Redis7 {
            return; // Its fields have no TTLs.
        }
        let (redis, sidecar) = stack(flavour);
        let (mut app, mut direct) = (sidecar.client(), redis.client());
        direct.ok("DEBUG SET-ACTIVE-EXPIRE 0");
        for round in 0..50 {
            direct.call(format!("HSET hash:{round} lasting a brief b"));
            direct.call(format!("HPEXPIRE hash:{round} 5 FIELDS 1 brief"));
            let expiry = after_millis(5);
            loop {
                let expired = Instant::now() > expiry;
                if app.call(format!("HGET hash:{round} brief")).is_nil() {
                    break;
                }
                assert!(!expired, "served late in round {round}");
            }
        }
    });
}
