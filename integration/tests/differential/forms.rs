//! Every reply whose RESP2 form is not the generic conversion of its RESP3 form, and other
//! shapes that random sequences cannot reach. Each is sent alone, pipelined and in a transaction.

use harness::{Protocol, Value};

use super::normalise::ORDERED_HASH_FIELDS;
use super::{Pair, Twins, in_every_setting};

/// Collections that are sampled at random have one member.
const DATA: &str = "FLUSHALL
    MSET string text weight:a 2 weight:b 1
    HSET hash a 1 b 2
    HSET hash1 a 1
    RPUSH list a b a
    SADD set 1 2 3
    SADD set1 a
    ZADD zset 1.1 a 2 b inf c -1e-9 d
    ZADD zset1 1.1 a
    GEOADD geo 13.361 38.115 a 15.087 37.502 b
    XADD stream 1-0 a 1
    XADD stream 2-0 b 2
    XGROUP CREATE stream idle $
    XGROUP CREATE stream busy 0
    XREADGROUP GROUP busy ann COUNT 1 STREAMS stream >
    XDEL stream 1-0";

/// Reads that L1 must answer.
const CACHED: &str = "GET string
    GET missing
    MGET string missing hash string
    STRLEN string
    GETRANGE string 1 2
    EXISTS string
    EXISTS missing
    TYPE zset
    TYPE missing
    HGET hash a
    HMGET hash a nobody
    HGETALL hash
    HGETALL missing
    HKEYS hash
    LRANGE list 0 -1
    LINDEX list 9
    LPOS list nobody
    LPOS list a COUNT 0
    SMEMBERS set
    SMEMBERS missing
    SMISMEMBER set 1 9
    ZSCORE zset a
    ZSCORE zset c
    ZSCORE zset nobody
    ZMSCORE zset d nobody
    ZRANK zset nobody
    ZRANGE zset 0 -1
    ZRANGE zset 0 -1 WITHSCORES
    ZRANGE missing 0 -1 WITHSCORES
    ZRANGE zset (1 +inf BYSCORE LIMIT 0 2 withscores
    ZREVRANGE zset 0 0 WITHSCORES
    ZRANGEBYSCORE zset -inf +inf WITHSCORES LIMIT 1 2
    ZREVRANGEBYSCORE zset +inf -inf LIMIT 1 2 WITHSCORES
    GEOPOS geo a nobody
    GEOPOS missing a
    GEOHASH geo a nobody
    GEODIST geo a b km
    GEODIST geo a nobody
    GEOSEARCH geo FROMLONLAT 14 38 BYRADIUS 500 km ASC WITHCOORD WITHDIST WITHHASH";

const PAIRS: &str = "ZUNION 2 zset zset1 WITHSCORES
    ZINTER 2 zset zset1 WEIGHTS 2 3 WITHSCORES
    ZDIFF 2 zset zset1 WITHSCORES
    ZUNION 2 zset WITHSCORES
    ZRANDMEMBER zset1
    ZRANDMEMBER zset1 -2
    ZRANDMEMBER zset1 -2 WITHSCORES
    HRANDFIELD hash1 1
    HRANDFIELD hash1 -2 WITHVALUES
    ZPOPMIN zset
    ZPOPMIN zset 1
    ZPOPMAX zset 3
    ZPOPMAX missing
    ZPOPMAX missing 1
    ZMPOP 1 zset MIN COUNT 2
    BZMPOP 1 1 zset MAX
    BZPOPMIN zset 1
    ZSCAN zset 0
    XREAD STREAMS stream 0
    XREAD BLOCK 1 STREAMS stream missing stream 0 0 1
    XREADGROUP GROUP busy bob STREAMS stream >
    XREADGROUP GROUP busy bob STREAMS stream 0";

const NULLS: &str = "LPOP missing
    LPOP missing 1
    RPOP missing 0
    LPOP list 0
    LMPOP 1 missing LEFT
    ZMPOP 1 missing MIN
    LMOVE missing list LEFT LEFT
    RPOPLPUSH missing list
    BLPOP missing 0.002
    BRPOP missing 0.002
    BLMPOP 0.002 1 missing LEFT
    BZPOPMIN missing 0.002
    BZPOPMAX missing 0.002
    BZMPOP 0.002 1 missing MIN
    BLMOVE missing list LEFT LEFT 0.002
    BRPOPLPUSH missing list 0.002
    XREAD STREAMS stream 9
    XREAD BLOCK 2 STREAMS stream $
    XREADGROUP GROUP idle ann STREAMS stream >
    XREADGROUP GROUP busy ann STREAMS stream 0
    XRANGE stream - + COUNT 0
    XREVRANGE stream + - COUNT 0
    XRANGE missing - + COUNT 0
    XPENDING stream idle
    XPENDING stream busy
    XADD missing NOMKSTREAM 1-0 a 1
    ZRANK zset a WITHSCORE
    ZRANK zset nobody WITHSCORE
    ZREVRANK missing a WITHSCORE
    ZADD zset NX INCR 1 a
    SET string other NX
    SET missing other XX GET
    SPOP missing
    SPOP missing 1
    SRANDMEMBER missing
    HRANDFIELD missing
    ZRANDMEMBER missing
    DUMP missing
    OBJECT ENCODING missing
    BITFIELD string OVERFLOW FAIL INCRBY u2 0 9
    SORT list BY weight:* GET # GET missing:*";

const OTHERS: &str = "SPOP set1 1
    SRANDMEMBER set1 -2
    SSCAN set 0
    SCAN 0 MATCH hash1 COUNT 1000
    KEYS z*
    DUMP string
    OBJECT ENCODING hash
    SORT_RO list BY weight:*
    LCS string string IDX WITHMATCHLEN
    INCRBYFLOAT weight:a 0.1
    ZINCRBY zset 0.2 a
    XINFO GROUPS stream
    XINFO STREAM stream
    XCLAIM stream busy bob 0 1-0
    XAUTOCLAIM stream busy bob 0 0
    HPEXPIREAT hash 4102444800000 FIELDS 2 a nobody
    HPEXPIRETIME hash FIELDS 2 a nobody
    HGETEX hash PERSIST FIELDS 2 a nobody
    CONFIG GET maxmemory
    COMMAND INFO get nosuch
    COMMAND GETKEYS MSET a 1 b 2
    ACL WHOAMI
    PUBSUB NUMSUB news
    LATENCY DOCTOR
    WAIT 0 0
    DEBUG PROTOCOL bignum
    DEBUG PROTOCOL attrib
    DEBUG PROTOCOL verbatim
    DEBUG PROTOCOL true";

const SCRIPT_RESULTS: &[&str] = &[
    "nil",
    "true",
    "false",
    "3.9",
    "{1, 'two', {false, true}, nil, 5}",
    "{ok='fine'}",
    "{err='CUSTOM failure'}",
    "{1, {err='NESTED failure'}}",
    "{double=1.5}",
    "{map={a=1}}",
    "{set={a=true}}",
    "{big_number='12345678901234567890123'}",
    "{verbatim_string={format='txt', string='text'}}",
    "redis.call('LPOP', 'missing', 1)",
    "redis.call('HGETALL', 'hash')",
    "redis.call('ZRANGE', 'zset', 0, -1, 'WITHSCORES')",
    "redis.call('NOSUCH')",
];

/// Enough for the last of them to be hits.
const REPEATS: usize = 4;

fn compare_each_way(pair: &mut Pair, form: &[&str]) {
    let transaction = [&["MULTI"], form, &["PING"], form, &["EXEC"]];
    pair.pipeline(DATA.lines());
    pair.calls([form; REPEATS]);
    pair.pipeline(DATA.lines());
    pair.pipeline([form; REPEATS]);
    pair.pipeline(DATA.lines());
    pair.pipeline(transaction);
    // WATCH takes the transaction off the shared link.
    pair.pipeline(DATA.lines());
    pair.ok("WATCH string");
    pair.calls(transaction);
}

fn compare_forms(forms: &str) {
    in_every_setting(|twins, protocol| {
        let mut pair = twins.pair(protocol);
        for form in forms.lines() {
            compare_each_way(&mut pair, &form.split_whitespace().collect::<Vec<_>>());
        }
    });
}

#[test]
fn cacheable_reads_keep_their_form_on_every_path() {
    compare_forms(CACHED);
}

#[test]
fn pairs_are_flat_in_resp2_and_nested_in_resp3() {
    compare_forms(PAIRS);
}

#[test]
fn each_null_keeps_its_own_spelling() {
    compare_forms(NULLS);
}

#[test]
fn rarer_replies_keep_their_form() {
    compare_forms(OTHERS);
}

#[test]
fn script_results_keep_their_form() {
    in_every_setting(|twins, protocol| {
        let mut pair = twins.pair(protocol);
        for result in SCRIPT_RESULTS {
            for inner in [2, 3] {
                let script = format!("redis.setresp({inner}); return {result}");
                compare_each_way(&mut pair, &["EVAL", &script, "0"]);
            }
        }
    });
}

/// Compares `read` until L1 has answered it, first for `loader` and then for the other protocol.
fn compare_hits(twins: &Twins, loader: Protocol, read: &str) -> bool {
    twins.pair(loader).calls([read; REPEATS]);
    Protocol::BOTH.into_iter().all(|protocol| {
        let mut pair = twins.pair(protocol);
        (0..100).any(|_| {
            let before = twins.sidecar.hits();
            pair.call(read);
            twins.sidecar.hits() > before
        })
    })
}

#[test]
fn a_reply_loaded_in_one_protocol_is_a_hit_in_both() {
    in_every_setting(|twins, protocol| {
        twins.outsider().pipeline(DATA.lines());
        let reads = CACHED.lines().map(str::trim);
        let forwarded: Vec<_> = reads
            .filter(|read| !compare_hits(twins, protocol, read))
            .collect();
        assert!(forwarded.is_empty(), "never hits: {forwarded:?}");
    });
}

#[test]
fn large_collections_are_hits_with_every_member() {
    in_every_setting(|twins, protocol| {
        let mut outsider = twins.outsider();
        for write in ["HSET hash", "SADD set", "RPUSH list", "ZADD zset"] {
            let members = (0..=ORDERED_HASH_FIELDS).map(|n| format!(" {n}.1 member:{n}"));
            outsider.call(write.to_owned() + &members.collect::<String>());
        }
        for read in [
            "HGETALL hash",
            "HKEYS hash",
            "SMEMBERS set",
            "LRANGE list 0 -1",
            "ZRANGE zset 0 -1 WITHSCORES",
        ] {
            assert!(compare_hits(twins, protocol, read), "never a hit: {read}");
        }
    });
}

#[test]
fn an_aborted_transaction_is_a_null_array() {
    in_every_setting(|twins, protocol| {
        let mut pair = twins.pair(protocol);
        let replies = pair.pipeline(["WATCH key", "SET key 1", "MULTI", "GET key", "EXEC"]);
        assert!(matches!(replies[4], Value::NullArray | Value::Null));
    });
}

/// Only Redis 8 has vector sets; the others must refuse them as they would directly.
#[test]
fn vector_set_replies_keep_their_form() {
    in_every_setting(|twins, protocol| {
        let mut pair = twins.pair(protocol);
        pair.calls([
            "VADD vectors VALUES 2 1 0 a SETATTR {\"n\":1}",
            "VADD vectors VALUES 2 0 1 b",
        ]);
        for options in ["", "WITHSCORES", "WITHATTRIBS", "WITHSCORES WITHATTRIBS"] {
            pair.calls([&format!("VSIM vectors VALUES 2 1 0 {options}"); REPEATS]);
        }
    });
}
