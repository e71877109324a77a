//! While the breaker is open, nothing is sent and nothing waits.

use harness::Direction::ToRedis;
use harness::{Protocol, Value, eventually};

use super::{
    LONG_TIMEOUT, SHORT_TIMEOUT, assert_refused, await_open, begin_outage, breaker, caching,
    end_outage, miss_and_fill,
};
use crate::promises::relayed::{
    Relayed, admitted, assert_error, await_blocked, call_once_back, new_user, wait_out_the_bound,
};

#[test]
fn a_cache_key_reads_as_a_missing_key_does_on_redis() {
    let mut rig = Relayed::with(caching(LONG_TIMEOUT));
    let reads = [
        "GET cache:key",
        "MGET cache:key cache:other",
        "EXISTS cache:key",
        "HGET cache:hash field",
        "HMGET cache:hash a b c",
        "HGETALL cache:hash",
    ];
    let clients = Protocol::BOTH.map(|protocol| {
        let misses = rig.redis.client().speaking(protocol).pipeline(reads);
        (rig.sidecar.client().speaking(protocol), misses)
    });
    rig.cache_old("cache:key");
    begin_outage(&rig);
    for (mut client, misses) in clients {
        assert_eq!(client.pipeline(reads), misses);
    }
}

#[test]
fn everything_else_gets_an_error_and_the_connection_stays_open() {
    let mut rig = Relayed::with(caching(LONG_TIMEOUT));
    rig.cache_old("session");
    begin_outage(&rig);
    let requests = [
        "GET session",
        "MGET cache:key session",
        "SET session new",
        "DEL session",
        "INCR cache:counter",
        "SET cache:key value XX",
        "EVAL return(1) 0",
        "PUBLISH news hello",
        "BLPOP queue 0",
        "DBSIZE",
    ];
    for request in requests {
        println!("{request}");
        assert_refused(&mut rig.app, request);
    }
    end_outage(&rig);
    assert_eq!(rig.app.call("GET session"), "old");
    assert_eq!(rig.direct.call("EXISTS cache:counter cache:key"), 0);
}

#[test]
fn no_clients_command_is_sent_as_a_probe_or_kept_for_later() {
    let mut rig = Relayed::with(caching(SHORT_TIMEOUT));
    rig.relay.silence();
    await_open(&rig.sidecar);
    let probes = rig.relay.connections();
    eventually("the sidecar has tried Redis again", || {
        assert_refused(&mut rig.app, "INCR unsent");
        assert_refused(&mut rig.app, "BLPOP unsent 0");
        miss_and_fill(&mut rig.app, "cache:key", "unsent");
        let links = rig.relay.links();
        assert!(!links.iter().any(|link| link.has_seen(ToRedis, "unsent")));
        rig.relay.connections() > probes
    });
    end_outage(&rig);
    assert_eq!(rig.direct.call("EXISTS unsent cache:key"), 0);
}

#[test]
fn a_fill_is_answered_and_its_key_is_deleted_before_traffic_resumes() {
    const KEYS: usize = 3000;
    let mut rig = Relayed::with(caching(LONG_TIMEOUT));
    let keys: Vec<_> = (0..KEYS).map(|number| format!("cache:{number}")).collect();
    rig.direct
        .pipeline(keys.iter().map(|key| ["SET", key, "old"]));
    rig.direct.ok("SET cache:untouched old");
    begin_outage(&rig);
    for key in &keys {
        miss_and_fill(&mut rig.app, key, "new");
    }
    let deferred = rig.app.info("nearside").number("deferred_deletes");
    assert_eq!(deferred, KEYS as u64);

    rig.relay.heal();
    let count = format!("EVAL return(redis.call('EXISTS',unpack(KEYS))) {KEYS}");
    let left = call_once_back(&mut rig.app, format!("{count} {}", keys.join(" ")));
    assert_eq!(left, 0);
    assert_eq!(rig.direct.call("GET cache:untouched"), "old");
    end_outage(&rig);
    assert_eq!(rig.app.info("nearside").number("deferred_deletes"), 0);
}

#[test]
fn each_librarys_way_to_fill_is_answered_as_redis_would() {
    let fills: [(&str, &[&str]); 5] = [
        ("GET cache:a", &["SET cache:a new PX 60000"]),
        ("GET cache:b", &["SETEX cache:b 60 new"]),
        ("MGET cache:c cache:d", &["MSET cache:c new cache:d new"]),
        (
            "MGET cache:e",
            &["MULTI", "MSET cache:e new", "EXPIRE cache:e 60", "EXEC"],
        ),
        (
            "HMGET cache:f data",
            &["HSET cache:f data new", "EXPIRE cache:f 60"],
        ),
    ];
    let mut rig = Relayed::with(caching(LONG_TIMEOUT));
    begin_outage(&rig);
    for (read, fill) in fills {
        assert_eq!(rig.app.call(read), rig.direct.call(read));
        // This also leaves a value in Redis that the fill must not let survive.
        let expected = rig.direct.pipeline(fill);
        assert_eq!(rig.app.pipeline(fill), expected, "{fill:?}");
    }
    end_outage(&rig);
    assert_eq!(rig.direct.call("KEYS cache:*").items(), [] as [Value; 0]);
}

#[test]
fn a_fill_only_if_absent_is_answered_not_set_and_deletes_nothing() {
    let mut rig = Relayed::with(caching(LONG_TIMEOUT));
    rig.direct.ok("SET cache:key old");
    begin_outage(&rig);
    assert!(rig.app.call("GET cache:key").is_nil());
    assert!(rig.app.call("SET cache:key new NX EX 60").is_nil());
    assert!(rig.app.call("GET cache:key").is_nil());
    assert_eq!(rig.app.call("SETNX cache:key new"), 0);
    end_outage(&rig);
    assert_eq!(rig.direct.call("GET cache:key"), "old");
}

#[test]
fn a_value_whose_ttl_came_in_the_outage_is_not_left_without_one() {
    let rule = "[[rule]]\nkeys = 'cache:*'\ncache = true\nlease = '5m'\nwait = '5m'";
    let mut rig = Relayed::with(caching(LONG_TIMEOUT).config(rule));
    miss_and_fill(&mut rig.app, "cache:key", "value");
    assert_eq!(rig.direct.call("TTL cache:key"), -1);
    begin_outage(&rig);
    assert_eq!(rig.app.call("EXPIRE cache:key 60"), 1);
    end_outage(&rig);
    assert_eq!(rig.direct.call("EXISTS cache:key"), 0);
}

#[test]
fn a_miss_from_the_outage_cannot_undo_a_delete_through_another_sidecar() {
    let mut rig = Relayed::with(caching(LONG_TIMEOUT));
    let other = caching(LONG_TIMEOUT).upstream(rig.redis.url()).start();
    begin_outage(&rig);
    assert!(rig.app.call("GET cache:key").is_nil());
    other.client().call("DEL cache:key");
    end_outage(&rig);
    rig.app.ok("SET cache:key old EX 60");
    assert_eq!(rig.direct.call("EXISTS cache:key"), 0);
}

#[test]
fn a_fill_answered_while_earlier_keys_are_being_deleted_is_not_forgotten() {
    let mut rig = Relayed::with(caching(LONG_TIMEOUT));
    rig.direct.ok("MSET cache:first old cache:second old");
    begin_outage(&rig);
    miss_and_fill(&mut rig.app, "cache:first", "new");
    rig.direct.ok("CLIENT PAUSE 600000 WRITE");
    rig.relay.heal();
    await_blocked(&mut rig.direct, 1);

    rig.relay.refuse();
    eventually("all links but the deleting one are lost", || {
        let clients = rig.direct.call("CLIENT LIST");
        let others = clients.text().lines().filter(|c| !c.contains("flags=b"));
        for id in others.filter_map(|client| client.strip_prefix("id=")?.split(' ').next()) {
            rig.direct.call(["CLIENT", "KILL", "ID", id]);
        }
        breaker(&rig.sidecar).0 == 503
    });
    miss_and_fill(&mut rig.app, "cache:second", "new");
    rig.direct.ok("CLIENT UNPAUSE");
    end_outage(&rig);
    assert_eq!(rig.direct.call("EXISTS cache:first cache:second"), 0);
}

#[test]
fn a_fills_key_is_deleted_in_its_own_db_only() {
    let mut rig = Relayed::with(caching(LONG_TIMEOUT));
    let both_dbs = |request| [request, "SELECT 1", request, "SELECT 0"];
    rig.direct.pipeline(both_dbs("SET cache:key old"));
    rig.app.ok("SELECT 1");
    begin_outage(&rig);
    miss_and_fill(&mut rig.app, "cache:key", "new");
    end_outage(&rig);
    let found = rig.direct.pipeline(both_dbs("EXISTS cache:key"));
    assert_eq!((found[0].int(), found[2].int()), (1, 0));
}

#[test]
fn a_fill_deletes_no_key_that_its_user_may_not_write() {
    let mut rig = Relayed::with(caching(LONG_TIMEOUT));
    let mut reader = new_user(&mut rig.direct, &rig.sidecar, "reader", "%R~* +@all");
    rig.direct.ok("SET cache:key old");
    begin_outage(&rig);
    reader.pipeline(["GET cache:key", "SET cache:key new"]);
    end_outage(&rig);
    assert_eq!(rig.direct.call("GET cache:key"), "old");
}

#[test]
fn a_fill_past_the_list_of_deletes_gets_an_error() {
    let sidecar = caching(LONG_TIMEOUT).env("NEARSIDE_LIMITS_DEFERRED_DELETES", "2");
    let mut rig = Relayed::with(sidecar);
    rig.direct.ok("MSET cache:a old cache:b old cache:c old");
    begin_outage(&rig);
    // A key that is listed already takes no more room.
    for key in ["cache:a", "cache:a", "cache:b", "cache:a"] {
        miss_and_fill(&mut rig.app, key, "new");
    }
    assert!(rig.app.call("GET cache:c").is_nil());
    let refusal = rig.app.call("SET cache:c new");
    assert!(
        refusal.error().contains("limits.deferred_deletes"),
        "{refusal:?}"
    );
    end_outage(&rig);
    assert_eq!(rig.direct.call("KEYS cache:*").items(), ["cache:c"]);
}

#[test]
fn no_client_is_left_hanging_on_a_silently_cut_link() {
    let mut rig = Relayed::with(caching(SHORT_TIMEOUT));
    let [mut blocked, mut subscriber, mut watcher] = [(); 3].map(|()| admitted(&rig.sidecar));
    blocked.send("BLPOP queue 0");
    await_blocked(&mut rig.direct, 1);
    subscriber.call("SUBSCRIBE news");
    watcher.ok("WATCH key");
    rig.relay.silence();
    watcher.send("GET key");
    rig.app.send("INCR counter");
    for client in [&mut rig.app, &mut blocked] {
        assert_error(client.reply(), "ERR nearside:");
    }
    // Only a close tells these two that their WATCH or their messages are lost.
    watcher.read_until_closed();
    subscriber.read_until_closed();
}

#[test]
fn an_answered_fill_leaves_no_old_value_although_its_user_may_not_delete() {
    let mut rig = Relayed::with(caching(LONG_TIMEOUT));
    let rights = "~* +@all -del -unlink";
    let mut app = new_user(&mut rig.direct, &rig.sidecar, "app", rights);
    rig.direct.ok("SET cache:key old");
    begin_outage(&rig);
    let replies = app.pipeline(["GET cache:key", "SET cache:key new"]);
    end_outage(&rig);
    assert!(replies[1].is_error() || app.call("GET cache:key") != "old");
}

#[test]
fn a_command_on_a_pinned_link_that_alone_is_silent_does_not_hang() {
    let mut rig = Relayed::with(caching(SHORT_TIMEOUT));
    rig.app.ok("WATCH key");
    rig.relay.link_that_sent("WATCH").silence();
    for reply in rig.app.pipeline(["MULTI", "SET key value", "EXEC"]) {
        assert!(reply.error().starts_with("ERR nearside:"), "{reply:?}");
    }
}

#[test]
fn an_answered_fill_leaves_no_old_value_although_its_password_or_rights_have_changed() {
    for change in ["resetpass >changed", "resetkeys"] {
        let mut rig = Relayed::with(caching(LONG_TIMEOUT));
        let mut app = new_user(&mut rig.direct, &rig.sidecar, "app", "~cache:* +@all -mset");
        rig.direct.ok("SET cache:key old");
        wait_out_the_bound();
        begin_outage(&rig);
        miss_and_fill(&mut app, "cache:key", "new");
        rig.direct.ok(format!("ACL SETUSER app {change}"));
        end_outage(&rig);
        assert_eq!(rig.direct.call("EXISTS cache:key"), 0, "{change}");
    }
}

#[test]
fn an_answered_fill_leaves_no_old_value_although_redis_comes_back_read_only() {
    let mut rig = Relayed::with(caching(LONG_TIMEOUT));
    rig.direct.ok("SET cache:key old");
    begin_outage(&rig);
    miss_and_fill(&mut rig.app, "cache:key", "new");
    rig.direct.ok("CONFIG SET min-replicas-to-write 1");
    rig.relay.heal();
    eventually("the delete is refused", || {
        rig.redis.info().get("errorstat_NOREPLICAS").is_some()
    });
    rig.direct.ok("CONFIG SET min-replicas-to-write 0");
    end_outage(&rig);
    assert_ne!(rig.app.call("GET cache:key"), "old");
}
