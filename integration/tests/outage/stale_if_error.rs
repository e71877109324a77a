//! A rule may let L1 go on serving its keys while the breaker is open.

use std::thread;
use std::time::Duration;

use harness::{Port, SidecarBuilder};

use super::{SHORT_TIMEOUT, assert_refused, await_open, begin_outage, end_outage, miss_and_fill};
use crate::promises::relayed::{Relayed, catch_up, new_user, read_often, wait_out_the_bound};
use crate::support::{nearside, warm};

fn rig(window: &str) -> Relayed {
    Relayed::with(sidecar(window))
}

fn sidecar(window: &str) -> SidecarBuilder {
    nearside().config(format!(
        "[[rule]]\nkeys = 'stale:*'\ncache = true\nstale_if_error = '{window}'\n\
         [[rule]]\nkeys = 'cache:*'\ncache = true\n"
    ))
}

#[test]
fn only_the_rules_keys_are_served_from_l1() {
    let mut rig = rig("10m");
    for key in ["stale:key", "cache:key", "session"] {
        rig.cache_old(key);
    }
    begin_outage(&rig);
    assert_eq!(rig.app.call("GET stale:key"), "old");
    assert_eq!(rig.sidecar.client().call("GET stale:key"), "old");
    assert!(rig.app.call("GET cache:key").is_nil());
    assert_refused(&mut rig.app, "GET session");
}

#[test]
fn a_fill_is_kept_in_l1_until_redis_is_back() {
    let mut rig = rig("10m");
    rig.direct.ok("SET stale:key old");
    begin_outage(&rig);
    miss_and_fill(&mut rig.app, "stale:key", "new");
    assert_eq!(rig.sidecar.client().call("GET stale:key"), "new");
    end_outage(&rig);
    assert_eq!(rig.direct.call("EXISTS stale:key"), 0);
    assert!(rig.app.call("GET stale:key").is_nil());
}

#[test]
fn after_the_window_the_keys_read_as_misses() {
    let mut rig = rig("1s");
    rig.cache_old("stale:key");
    begin_outage(&rig);
    miss_and_fill(&mut rig.app, "stale:filled", "new");
    thread::sleep(Duration::from_millis(1100));
    assert!(rig.app.call("GET stale:key").is_nil());
    assert!(rig.app.call("GET stale:filled").is_nil());
}

#[test]
fn a_key_that_expired_before_the_outage_is_not_served() {
    let mut rig = rig("10m");
    // Redis announces an expiry only when it reclaims the key.
    rig.direct.ok("DEBUG SET-ACTIVE-EXPIRE 0");
    rig.direct.ok("SET stale:key old PX 300");
    read_often(&mut rig.app, "GET stale:key");
    thread::sleep(Duration::from_millis(300));
    wait_out_the_bound();
    catch_up(&mut rig.app);
    begin_outage(&rig);
    assert!(rig.app.call("GET stale:key").is_nil());
}

#[test]
fn l1_is_served_after_a_silent_cut_too() {
    let mut rig = Relayed::with(sidecar("10m").env("NEARSIDE_LIMITS_TIMEOUT", SHORT_TIMEOUT));
    rig.cache_old("stale:key");
    rig.relay.silence();
    await_open(&rig.sidecar);
    assert_eq!(rig.app.call("GET stale:key"), "old");
}

#[test]
fn a_value_that_was_overwritten_does_not_come_back() {
    let mut rig = rig("10m");
    for key in ["stale:theirs", "stale:ours", "stale:during"] {
        rig.cache_old(key);
    }
    rig.direct.ok("SET stale:theirs new");
    rig.app.ok("SET stale:ours new");
    catch_up(&mut rig.app);
    begin_outage(&rig);
    assert_ne!(rig.app.call("GET stale:theirs"), "old");
    assert_ne!(rig.app.call("GET stale:ours"), "old");
    if !rig.app.call("SET stale:during new").is_error() {
        assert_ne!(rig.app.call("GET stale:during"), "old");
    }
}

#[test]
fn a_change_made_during_the_outage_shows_when_it_ends() {
    let mut rig = rig("10m");
    rig.cache_old("stale:key");
    begin_outage(&rig);
    rig.direct.ok("SET stale:key new");
    assert_eq!(rig.app.call("GET stale:key"), "old");
    end_outage(&rig);
    assert_eq!(rig.app.call("GET stale:key"), "new");
}

#[test]
fn one_users_entries_and_fills_are_not_served_to_another() {
    let mut rig = rig("10m");
    let mut guest = new_user(&mut rig.direct, &rig.sidecar, "guest", "~guest:* +@all");
    rig.cache_old("stale:key");
    begin_outage(&rig);
    miss_and_fill(&mut rig.app, "stale:filled", "new");
    for reply in guest.pipeline(["GET stale:key", "GET stale:filled"]) {
        assert!(reply.is_nil() || reply.is_error(), "{reply:?}");
    }
    guest.call("SET stale:filled forged");
    assert_ne!(rig.app.call("GET stale:filled"), "forged");
}

#[test]
fn it_is_refused_for_keys_that_are_not_cache_keys() {
    let sidecar = nearside().config("[[rule]]\nkeys = 'session:*'\nstale_if_error = '30s'\n");
    let redis = Port::reserve();
    let sidecar = sidecar.upstream(format!("redis://{}", redis.addr()));
    let (status, said) = sidecar.run_to_exit();
    assert!(!status.success());
    assert!(said.contains("rule.cache: must be true"), "{said}");
}

#[test]
fn a_key_is_served_until_its_own_ttl_and_not_just_l1s() {
    let mut rig = Relayed::with(sidecar("10m").args(["--l1-ttl", "3s"]));
    rig.direct.ok("SET stale:long old EX 600");
    rig.direct.ok("SET stale:short old EX 3");
    for read in ["GET stale:long", "GET stale:short"] {
        warm(&mut rig.app, read);
    }
    begin_outage(&rig);
    thread::sleep(Duration::from_secs(3));
    assert_eq!(rig.app.call("GET stale:long"), "old");
    assert!(rig.app.call("GET stale:short").is_nil());
}

#[test]
fn a_fill_is_served_until_its_ttl() {
    let mut rig = rig("10m");
    begin_outage(&rig);
    let fills = [
        ("SET K new PX 200", false),
        ("PSETEX K 200 new", false),
        ("SET K new EXAT 1", false),
        ("MULTI;SET K new;PEXPIRE K 200;EXEC", false),
        ("SETEX K 200 new", true),
        ("SET K new PXAT 99999999999999", true),
        ("MULTI;SET K new;EXPIRE K 200;EXEC", true),
    ];
    for (index, (fill, _)) in fills.iter().enumerate() {
        let key = format!("stale:{index}");
        assert!(rig.app.call(["GET", &key]).is_nil());
        let replies = rig.app.pipeline(fill.replace('K', &key).split(';'));
        assert_eq!(replies[0], "OK");
    }
    thread::sleep(Duration::from_millis(250));
    for (index, (fill, lasts)) in fills.into_iter().enumerate() {
        assert_eq!(
            rig.app.call(format!("GET stale:{index}")) == "new",
            lasts,
            "{fill}"
        );
    }
}

#[test]
fn a_forbidden_fill_is_refused_and_costs_nobody_a_value() {
    let mut rig = rig("10m");
    let mut guests = [("shop", "~stale:shop:* +@all"), ("reader", "%R~* +@all")]
        .map(|(name, rights)| new_user(&mut rig.direct, &rig.sidecar, name, rights));
    wait_out_the_bound();
    rig.cache_old("stale:key");
    begin_outage(&rig);
    for guest in &mut guests {
        assert!(guest.call("GET stale:key").is_nil());
        assert_refused(guest, "SET stale:key forged");
    }
    assert_eq!(rig.app.call("GET stale:key"), "old");
    rig.direct.call("ACL DELUSER shop reader");
    end_outage(&rig);
    assert_eq!(rig.direct.call("GET stale:key"), "old");
}
