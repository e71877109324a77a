//! Promise 2: once a write through a sidecar is answered, none of its clients reads anything older.

use harness::Direction::FromRedis;
use harness::{Flavour, Request, on_every_flavour};

use super::relayed::{LAG, Relayed, admitted, await_held, catch_up, new_user};
use crate::support::{nearside, warm};

/// Names no key, so that only Redis can tell what it wrote.
const SCRIPT: &str = "return(redis.call('SET',ARGV[1],'new'))";

fn rig() -> Relayed {
    Relayed::with_late_pushes(Flavour::any(), nearside())
}

/// Caches `read`, sends `writes` on another connection, and reads again ahead of the invalidation.
#[track_caller]
fn assert_shows<R: Request + std::fmt::Debug>(rig: &mut Relayed, writes: &[R], read: &str) {
    let mut writer = admitted(&rig.sidecar);
    let before = warm(&mut rig.app, read);
    let replies = writer.pipeline(writes);
    let after = rig.app.call(read);
    assert_eq!(after, rig.direct.call(read), "{read} after {writes:?}");
    assert_ne!(after, before, "{writes:?} changed nothing: {replies:?}");
}

#[test]
fn a_write_shows_before_its_invalidation_arrives() {
    let mut rig = rig();
    rig.direct
        .ok("MSET set old del old expire old getdel old move old from old");
    for (write, read) in [
        ("SET set new", "GET set"),
        ("DEL other del", "GET del"),
        ("PEXPIREAT expire 1", "EXISTS expire"),
        ("GETDEL getdel", "GET getdel"),
        ("MOVE move 1", "TYPE move"),
        ("RENAME from elsewhere", "GET from"),
    ] {
        assert_shows(&mut rig, &[write], read);
    }
}

#[test]
fn a_read_after_a_write_never_gets_the_nil_cached_before_it() {
    let mut rig = rig();
    for (write, read) in [
        ("SET string new", "GET string"),
        ("MSET first new second new", "MGET absent second"),
        ("HSET hash field new", "HGET hash field"),
        ("GEOADD places 13.4 52.5 berlin", "GEOPOS places berlin"),
    ] {
        assert_shows(&mut rig, &[write], read);
    }
}

#[test]
fn a_write_shows_in_the_key_that_it_stores_into() {
    let mut rig = rig();
    rig.direct.pipeline([
        "SET string a",
        "RPUSH list 2 1",
        "ZADD zset 1 a",
        "GEOADD places 0 0 a",
    ]);
    for (write, read) in [
        ("COPY string copied", "GET copied"),
        ("BITOP NOT inverted string", "GET inverted"),
        ("RENAME string renamed", "GET renamed"),
        ("SORT list LIMIT 0 2 STORE sorted", "LLEN sorted"),
        ("LMOVE list moved LEFT LEFT", "LLEN moved"),
        ("ZUNIONSTORE union 1 zset", "ZCARD union"),
        ("GEORADIUS places 0 0 1 km STORE near", "ZCARD near"),
    ] {
        assert_shows(&mut rig, &[write], read);
    }
}

#[test]
fn a_script_s_write_to_an_undeclared_key_shows() {
    on_every_flavour(|flavour| {
        let mut rig = Relayed::with_late_pushes(flavour, nearside());
        let sha = rig.direct.call(["SCRIPT", "LOAD", SCRIPT]);
        let library = "#!lua name=library\n\
                       redis.register_function('write', function(_, ARGV) SCRIPT end)";
        rig.direct
            .call(["FUNCTION", "LOAD", &library.replace("SCRIPT", SCRIPT)]);
        assert_shows(&mut rig, &[format!("EVAL {SCRIPT} 0 a")], "GET a");
        assert_shows(&mut rig, &[format!("EVALSHA {} 0 b", sha.text())], "GET b");
        assert_shows(&mut rig, &["FCALL write 0 c"], "GET c");
    });
}

#[test]
fn a_script_s_write_shows_even_if_the_script_then_fails() {
    let failing = "redis.call('SET', 'key', 'new') error('failed')";
    assert_shows(&mut rig(), &[["EVAL", failing, "0"]], "GET key");
}

#[test]
fn a_transaction_s_writes_show() {
    let mut rig = rig();
    assert_shows(&mut rig, &["MULTI", "SET a new", "EXEC"], "GET a");
    assert_shows(
        &mut rig,
        &["MULTI", &format!("EVAL {SCRIPT} 0 b"), "EXEC"],
        "GET b",
    );
    assert_shows(
        &mut rig,
        &["WATCH c", "MULTI", "SET c new", "EXEC"],
        "GET c",
    );
    assert_shows(
        &mut rig,
        &["SELECT 1", "MULTI", "SELECT 0", "SET d new", "EXEC"],
        "GET d",
    );
}

#[test]
fn a_key_cached_while_its_write_was_queued_is_voided_by_exec() {
    let mut rig = rig();
    let mut writer = rig.sidecar.client();
    writer.pipeline(["MULTI", "SET key new"]);
    rig.cache_old("key");
    assert_eq!(writer.call("EXEC").items(), ["OK"]);
    assert_eq!(rig.app.call("GET key"), "new");
}

#[test]
fn flushing_or_swapping_a_db_shows_at_once() {
    let mut rig = rig();
    let writes: [&[&str]; 5] = [
        &["FLUSHALL ASYNC"],
        &["FLUSHDB"],
        &["SWAPDB 0 1"],
        &["MULTI", "SWAPDB 0 2", "EXEC"],
        &["EVAL return(redis.call('FLUSHDB')) 0"],
    ];
    for (number, writes) in writes.into_iter().enumerate() {
        rig.direct.ok(format!("SET key:{number} old"));
        assert_shows(&mut rig, writes, &format!("GET key:{number}"));
    }
}

#[test]
fn a_write_on_a_pinned_link_shows() {
    let mut rig = rig();
    rig.direct.call("RPUSH queue job");
    assert_shows(&mut rig, &["BLMOVE queue taken LEFT LEFT 0"], "LLEN taken");
}

#[test]
fn a_write_that_redis_never_announces_shows() {
    let mut rig = rig();
    rig.direct.ok("SET bits a");
    // The write fails, but has already padded the string.
    assert_shows(
        &mut rig,
        &["BITFIELD bits OVERFLOW FAIL INCRBY u2 100 9"],
        "STRLEN bits",
    );
}

#[test]
fn one_user_s_write_shows_to_another() {
    let mut rig = Relayed::start();
    let link = rig.shared_link();
    let mut writer = new_user(&mut rig.direct, &rig.sidecar, "writer", "~* +@all");
    rig.cache_old("key");
    link.delay(FromRedis, LAG);
    writer.ok("SET key new");
    assert_eq!(rig.app.call("GET key"), "new");
}

#[test]
fn a_load_that_began_before_a_delete_is_neither_joined_nor_kept() {
    let mut rig = rig();
    let mut deleter = admitted(&rig.sidecar);
    let link = rig.read_old_once("key");
    link.hold(FromRedis);
    rig.app.send("GET key");
    await_held(&link, FromRedis, "old");
    deleter.send_all(["DEL key", "GET key"]);
    await_held(&link, FromRedis, "invalidate");
    link.release(FromRedis);

    assert_eq!(rig.app.reply(), "old");
    assert_eq!(deleter.reply(), 1);
    assert!(rig.app.call("GET key").is_nil());
    assert!(deleter.reply().is_nil());
    catch_up(&mut rig.app);
    assert!(rig.app.call("GET key").is_nil());
}
