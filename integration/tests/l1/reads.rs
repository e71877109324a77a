//! Which reads become hits, and for how long.

use std::thread;
use std::time::{Duration, Instant};

use harness::Direction::ToRedis;
use harness::{Protocol, eventually, on_every_flavour};

use super::{eventually_with_new_key, gets, hits_among, stat};
use crate::promises::relayed::{Relayed, read_often};
use crate::support::{nearside, stack, warm};

const DATA: [&str; 6] = [
    "SET string value",
    "HSET hash a 1 b 2",
    "RPUSH list a b c",
    "SADD set 1 2 3",
    "ZADD zset 1.1 a 2 b",
    "GEOADD geo 13.4 52.5 a 13.5 52.4 b",
];

const READS: &str = "GET string, STRLEN string, GETRANGE string 1 2, GETBIT string 3, \
    BITCOUNT string, MGET string absent, EXISTS string, TYPE string, \
    HGET hash a, HMGET hash b x, HGETALL hash, HKEYS hash, HVALS hash, HLEN hash, HEXISTS hash a, \
    LRANGE list 0 -1, LINDEX list 1, LLEN list, LPOS list b, \
    SMEMBERS set, SISMEMBER set 1, SMISMEMBER set 1 9, SCARD set, \
    ZRANGE zset 0 -1 WITHSCORES, ZRANGEBYSCORE zset 0 9, ZREVRANGE zset 0 0, ZSCORE zset a, \
    ZMSCORE zset a x, ZRANK zset b, ZCARD zset, ZCOUNT zset 0 9, \
    GEOPOS geo a x, GEODIST geo a b, GEOHASH geo a, GEORADIUS_RO geo 13.4 52.5 50 km ASC, \
    GEOSEARCH geo FROMMEMBER a BYRADIUS 50 km ASC WITHDIST WITHCOORD, \
    GET absent, EXISTS absent, TYPE absent, HGETALL absent, HGET hash absent, ZSCORE absent a";

#[test]
fn every_data_type_and_nil_is_served_from_l1_as_redis_would_send_it() {
    on_every_flavour(|flavour| {
        let (redis, sidecar) = stack(flavour);
        redis.client().pipeline(DATA);
        for protocol in Protocol::BOTH {
            let [mut app, mut direct] =
                [sidecar.client(), redis.client()].map(|c| c.speaking(protocol));
            for read in READS.split(", ") {
                println!("{read}");
                assert_eq!(warm(&mut app, read), direct.call(read), "{read}");
            }
        }
    });
}

#[test]
fn reads_that_depend_on_chance_time_or_untracked_state_are_never_hits() {
    let mut rig = Relayed::start();
    rig.direct.pipeline(DATA);
    rig.direct
        .pipeline(["XADD stream * a 1", "XGROUP CREATE stream group 0"]);
    let reads = "SRANDMEMBER set, HRANDFIELD hash, ZRANDMEMBER zset, PTTL string, TOUCH string, \
                 OBJECT IDLETIME string, SORT_RO set BY weight:*, XPENDING stream group, \
                 XINFO GROUPS stream, EVAL_RO return(1) 1 string, KEYS *, DBSIZE";
    for read in reads.split(", ") {
        assert!(!read_often(&mut rig.app, read).is_error(), "{read}");
        assert_eq!(stat(&mut rig.app, "hits"), 0, "{read}");
    }
}

#[test]
fn hits_never_reach_redis() {
    let mut rig = Relayed::start();
    rig.cache_old("key");
    eventually("a hundred reads cost Redis none", || {
        let before = rig.redis.calls("get");
        assert_eq!(rig.app.pipeline(["GET key"; 100]), ["old"; 100]);
        rig.redis.calls("get") == before
    });
}

#[test]
fn mget_fetches_only_the_keys_that_are_missing() {
    let mut rig = Relayed::start();
    rig.direct.ok("MSET warm:1 a warm:2 b");
    read_often(&mut rig.app, "MGET warm:1 warm:2");
    let link = rig.shared_link();
    eventually_with_new_key("only the missing key is fetched", |key| {
        rig.direct.ok(["SET", key, "c"]);
        let start = link.transcript(ToRedis).len();
        let reply = rig.app.call(["MGET", "warm:2", key, "warm:1", "warm:2"]);
        assert_eq!(reply.items(), ["b", "c", "a", "b"]);
        !String::from_utf8_lossy(&link.transcript(ToRedis)[start..]).contains("warm:")
    });
}

#[test]
fn a_key_that_changes_more_often_than_it_is_hit_stops_being_loaded() {
    let mut rig = Relayed::start();
    for round in 0..200 {
        rig.app.ok(format!("SET key {round}"));
        assert_eq!(rig.app.call("GET key").int(), round);
    }
    let loads = rig.redis.calls("client|caching");
    assert!(loads < 100, "{loads} loads");
}

#[test]
fn entries_loaded_together_expire_by_the_l1_ttl_but_not_together() {
    const KEYS: u64 = 200;
    let mut rig = Relayed::with(nearside().args(["--l1-ttl", "2s"]));
    eventually_with_new_key("the reloads are spread out", |prefix| {
        let reads = gets(prefix, 0..KEYS as usize);
        eventually("the keys are cached", || {
            hits_among(&mut rig.app, &reads) == KEYS
        });
        let expired = Instant::now() + Duration::from_secs(2);
        let mut misses = Vec::new();
        loop {
            let is_last = Instant::now() > expired;
            misses.push(KEYS - hits_among(&mut rig.app, &reads));
            if is_last {
                break;
            }
            thread::sleep(Duration::from_millis(10));
        }
        assert!(misses.iter().sum::<u64>() >= KEYS, "{misses:?}");
        misses.iter().all(|&at_once| at_once < KEYS / 3)
    });
}
