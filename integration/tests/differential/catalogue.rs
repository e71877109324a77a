//! The commands that random sequences are made of, one template on each line.
//!
//! `(A|B C|)` is one of the alternatives, `$key` one of the keys in play, and
//! `$name` a word from [`pool`]. Nothing here depends on chance or on the clock, and
//! a server that lacks a command must give the same error both ways.

pub struct Family {
    pub kind: &'static str,
    /// Gives a key of this type its first contents.
    pub create: &'static str,
    pub reads: &'static str,
    pub writes: &'static str,
}

pub const FAMILIES: &[Family] = &[
    Family {
        kind: "string",
        create: "SET $key $text",
        reads: "GET $key
            GET $key
            MGET $key (|$key|missing) (|$key)
            STRLEN $key
            (GETRANGE|SUBSTR) $key $index $index
            GETBIT $key $count
            BITCOUNT $key (|$index $index|$index $index BIT)
            BITPOS $key (0|1) (|$index)
            BITFIELD_RO $key GET (u8|i5) $count
            LCS $key $key (|LEN|IDX|IDX WITHMATCHLEN)",
        writes: "SET $key $text (|NX|XX) (|GET) (||KEEPTTL|EX 500000|PXAT 4102444800000)
            (SETNX|GETSET|APPEND) $key $text
            (SETEX|PSETEX) $key 500000000 $text
            (MSET|MSETNX) $key $text $key $text
            (INCR|DECR|GETDEL) $key
            (INCRBY|DECRBY) $key $index
            INCRBYFLOAT $key $score
            GETEX $key (|PERSIST|EX 500000)
            SETRANGE $key $count $text
            SETBIT $key $count (0|1)
            BITOP (AND|OR|XOR) $key $key $key
            BITFIELD $key (INCRBY u8 $count 7|OVERFLOW FAIL INCRBY u2 (0|90|900) 9)
            DELEX $key IFEQ $text",
    },
    Family {
        kind: "hash",
        create: "HSET $key a 1 b two ab 3.5",
        reads: "(HGETALL|HGETALL|HKEYS|HVALS|HLEN) $key
            (HGET|HGET|HEXISTS|HSTRLEN) $key $word
            HMGET $key $word (|$word|$word $word)
            HSCAN $key 0",
        writes: "(HSET|HMSET) $key $word $word (|$word $word)
            HSETNX $key $word $word
            HDEL $key $word (|$word)
            HINCRBY $key $word $index
            HINCRBYFLOAT $key $word $score
            HGETDEL $key FIELDS 1 $word",
    },
    Family {
        kind: "list",
        create: "RPUSH $key a b 1 ab a",
        reads: "LRANGE $key (0 -1|$index $index)
            LLEN $key
            LINDEX $key $index
            LPOS $key $word (|RANK -1) (|COUNT $count)
            SORT_RO $key ALPHA (|DESC) (|LIMIT 0 $count)",
        writes: "(LPUSH|RPUSH|LPUSHX|RPUSHX) $key $word (|$word)
            (LPUSH|RPUSH) $key $text
            (LPOP|RPOP) $key (|$count)
            (LSET|LREM) $key $index $word
            LINSERT $key (BEFORE|AFTER) $word $word
            LTRIM $key $index $index
            (RPOPLPUSH $key $key|LMOVE $key $key LEFT RIGHT)
            (BRPOPLPUSH $key $key|BLMOVE $key $key LEFT RIGHT) 0.002
            (LMPOP|BLMPOP 0.002) 2 $key $key LEFT (|COUNT 2)
            (BLPOP|BRPOP) $key $key 0.002
            SORT $key ALPHA STORE $key",
    },
    Family {
        kind: "set",
        create: "SADD $key (1 2 3|a b 1)",
        reads: "(SMEMBERS|SMEMBERS|SCARD) $key
            SISMEMBER $key $word
            SMISMEMBER $key $word $word
            (SINTER|SUNION|SDIFF) $key (|$key)
            SINTERCARD 2 $key $key",
        writes: "(SADD|SADD|SREM) $key $word (|$word)
            SMOVE $key $key $word
            (SINTERSTORE|SUNIONSTORE|SDIFFSTORE) $key $key $key",
    },
    Family {
        kind: "zset",
        create: "ZADD $key 1.1 a 2 b 2 ab -3e-7 1",
        reads: "(ZRANGE|ZREVRANGE) $key (0 -1|$index $index) (|WITHSCORES|withscores)
            ZRANGE $key $bound $bound BYSCORE (|REV) (|LIMIT 0 $count) (|WITHSCORES)
            (ZRANGEBYSCORE|ZREVRANGEBYSCORE) $key $bound $bound (|WITHSCORES) (|LIMIT 1 2)
            (ZRANGEBYLEX|ZREVRANGEBYLEX|ZLEXCOUNT) $key (-|[a|+) (-|[b|+)
            ZCOUNT $key $bound $bound
            ZCARD $key
            ZSCORE $key $word
            ZMSCORE $key $word $word
            (ZRANK|ZREVRANK) $key $word (|WITHSCORE)
            (ZUNION|ZINTER|ZDIFF) (1 $key|2 $key $key) (|WITHSCORES)
            ZINTERCARD 2 $key $key",
        writes: "ZADD $key (||NX|XX|GT|CH|INCR|XX INCR) $score $word
            ZINCRBY $key $score $word
            ZREM $key $word
            (ZPOPMIN|ZPOPMAX) $key (|$count)
            (ZMPOP|BZMPOP 0.002) 2 $key $key (MIN|MAX) (|COUNT 2)
            (BZPOPMIN|BZPOPMAX) $key 0.002
            (ZREMRANGEBYRANK $key $index $index|ZREMRANGEBYSCORE $key $bound $bound)
            (ZUNIONSTORE|ZINTERSTORE|ZDIFFSTORE) $key 2 $key $key
            ZRANGESTORE $key $key $index $index",
    },
    Family {
        kind: "geo",
        create: "GEOADD $key 13.361 38.115 a 15.087 37.502 b 13.583 37.316 ab",
        reads: "(GEOPOS|GEOHASH) $key $word (|$word)
            GEODIST $key $word $word (|km|mi)
            GEOSEARCH $key FROMLONLAT 14.2 37.7 (BYRADIUS|BYBOX 300) (90|400) km ASC (|WITHDIST) (|WITHCOORD)
            GEOSEARCH $key FROMMEMBER $word BYRADIUS 150 km (ASC|DESC) (|COUNT 2) (|WITHHASH)
            (GEORADIUS|GEORADIUS_RO) $key 15 37 200 km ASC (|WITHDIST WITHCOORD)
            (GEORADIUSBYMEMBER|GEORADIUSBYMEMBER_RO) $key $word 100 km ASC",
        // Each member has places of its own, so that no two are ever equally far away.
        writes: "GEOADD $key (|NX|XX CH) (13.9 (37.1|38.2) a|14.6 (36.9|37.9) b|12.7 37.8 1|14 91 2)
            ZREM $key $word
            GEOSEARCHSTORE $key $key FROMLONLAT 14.2 37.7 BYRADIUS 100 km",
    },
    Family {
        kind: "stream",
        create: "XGROUP CREATE $key group 0 MKSTREAM",
        reads: "XRANGE $key (-|2) (+|5) (|COUNT $count)
            XREVRANGE $key + - (|COUNT $count)
            XLEN $key
            XREAD (|COUNT 1) STREAMS ($key (0|3)|$key $key 0 0)
            XPENDING $key group
            XINFO GROUPS $key",
        writes: "XADD $key (|MAXLEN 3) (1-*|3-*|5-*|7-*) $word $text
            XADD $key 7-* $word $word
            XDEL $key (1-0|3-0|7-0|7-1)
            XTRIM $key MAXLEN $count
            XREADGROUP GROUP group (ann|bob) (|COUNT 1) STREAMS $key (>|>|0)
            XACK $key group (1-0|3-0|7-0|7-1)
            XAUTOCLAIM $key group bob 0 0 (|JUSTID)
            XGROUP SETID $key group 0",
    },
    Family {
        kind: "hll",
        create: "PFADD $key a b c",
        reads: "PFCOUNT $key (|$key)
            (GET|STRLEN) $key",
        writes: "PFADD $key $word (|$text)
            PFMERGE $key $key",
    },
];

/// Reads that suit a key of any type.
pub const READS: &str = "EXISTS $key (||$key)
    TYPE $key
    (TTL|PTTL|EXPIRETIME|PEXPIRETIME|TOUCH) $key
    (DBSIZE|PING|PING $text|ECHO $text|EVAL_RO $script:types 1 $key)";

/// Writes that suit a key of any type.
pub const WRITES: &str = "(DEL|UNLINK) $key (|$key)
    (RENAME|RENAMENX) $key $key
    COPY $key $key (|DB $db) (|REPLACE)
    MOVE $key $db
    (EXPIRE $key (500000|-1) (|NX|XX)|EXPIREAT $key 4102444800 (|GT|LT)|PERSIST $key)
    EVAL $script:failing 1 $key";

/// Writes that name no key.
pub const UPHEAVALS: &str = "FLUSHDB (|ASYNC)
    FLUSHALL
    SWAPDB 0 1";

/// A script that runs its arguments as a command, without declaring the keys.
pub const CALL_SCRIPT: &str = "return redis.pcall(unpack(ARGV))";

/// The words that `$name` stands for.
pub fn pool(name: &str) -> &'static [&'static [u8]] {
    match name {
        // `a b` and `ab` would collide in a cache that joined arguments carelessly.
        "word" => &[
            b"a",
            b"b",
            b"ab",
            b"a",
            b"b",
            b"1",
            b"2",
            b"",
            b"a b",
            b"A",
            b"WITHSCORES",
        ],
        "text" => &[
            b"7",
            b"-12",
            b"1.5",
            b"plain",
            b"",
            b"\r\n$-1\r\n",
            b"_\r\n",
            b"\0\xff\xfe",
            &[b'x'; 300],
        ],
        "index" => &[b"0", b"1", b"2", b"-1", b"-2", b"9"],
        "count" => &[b"0", b"1", b"2", b"9"],
        "score" => &[
            b"0", b"1", b"1.1", b"-2.5", b"0.1", b"1e17", b"3e-9", b"inf", b"-inf",
        ],
        "bound" => &[b"-inf", b"+inf", b"-inf", b"+inf", b"0", b"(1.1", b"2"],
        "db" => &[b"0", b"0", b"1"],
        "script:types" => &[b"return {redis.call('TYPE', KEYS[1]), 1.5, false, true, {ok='fine'}}"],
        "script:failing" => &[b"redis.call('DEL', KEYS[1]); return redis.call('NOSUCH')"],
        _ => panic!("no pool named {name}"),
    }
}
