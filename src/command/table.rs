//! The commands of Redis 7.0 to 8 and of Valkey that need more than a link of their own.
//!
//! This is an allowlist: COMMAND's flags do not tell what is safe to share or to keep.

use super::{
    Channels::{Named, Patterns, Sharded},
    Command, Exception, Fields, Geo, Keys, Kind,
    Kind::{
        Auth, Blocking, Discard, Exclusive, Exec, Hello, Http, Info, Label, Monitor, Multi,
        Personal, Query, Quit, Read, Reset, Script, Select, Subscribe, Takeover, Unannounced,
        Unsubscribe, Unwatch, Wait, Watch, Write,
    },
    Reading,
};
use crate::resp::Shape::{
    self, FlatPairs, LastNullArray, NullArray, NullArrayAfter, Plain, Streams,
};

const NONE: Keys = Keys::None;
const ONE: Keys = Keys::Fixed { first: 1, count: 1 };
const TWO: Keys = Keys::Fixed { first: 1, count: 2 };
const SECOND: Keys = Keys::Fixed { first: 2, count: 1 };
const ALL: Keys = Keys::Rest { first: 1, step: 1, trailing: 0 };
const ALL_FROM_SECOND: Keys = Keys::Rest { first: 2, step: 1, trailing: 0 };
const ALL_BUT_LAST: Keys = Keys::Rest { first: 1, step: 1, trailing: 1 };
const PAIRS: Keys = Keys::Rest { first: 1, step: 2, trailing: 0 };
const COUNTED: Keys = Keys::Counted { at: 1, step: 1 };
const COUNTED_SECOND: Keys = Keys::Counted { at: 2, step: 1 };
const COUNTED_PAIRS: Keys = Keys::Counted { at: 1, step: 2 };

const READ: Kind = Read(Reading::Whole);

const fn hash_read(fields: Fields) -> Kind {
    Read(Reading::Hash(fields))
}

/// Rows that differ only in their names.
struct Group {
    kind: Kind,
    keys: Keys,
    shape: Shape,
    exception: Option<Exception>,
    /// Separated by spaces. `container|*` stands for every subcommand without a row.
    names: &'static str,
}

const fn rows(kind: Kind, keys: Keys, shape: Shape, names: &'static str) -> Group {
    Group { kind, keys, shape, exception: None, names }
}

impl Group {
    const fn unless(self, words: &'static [&'static str], from: usize, kind: Kind) -> Self {
        Self { exception: Some(Exception { words, from, kind }), ..self }
    }
}

#[rustfmt::skip]
const GROUPS: &[Group] = &[
    // Any key
    rows(READ, ONE, Plain, "type"),
    rows(READ, ALL, Plain, "exists"),
    rows(Query, ONE, Plain, "ttl pttl expiretime pexpiretime dump"),
    rows(Query, ALL, Plain, "touch"),
    rows(Query, SECOND, Plain, "object|encoding object|freq object|idletime object|refcount memory|usage"),
    rows(Query, NONE, Plain, "dbsize randomkey scan"),
    rows(Write, ONE, Plain, "expire pexpire expireat pexpireat persist move restore"),
    rows(Write, TWO, Plain, "rename renamenx copy"),
    rows(Write, ALL, Plain, "del unlink"),
    rows(READ, ONE, Plain, "sort_ro").unless(&["by", "get"], 2, Query),
    rows(Query, ONE, Plain, "sort").unless(&["store"], 2, Script),

    // Strings, bits and HyperLogLogs. PFCOUNT stores its estimate.
    rows(READ, ONE, Plain, "get strlen getrange substr getbit bitcount bitpos bitfield_ro digest"),
    rows(READ, TWO, Plain, "lcs"),
    rows(Read(Reading::PerKey), ALL, Plain, "mget"),
    rows(Write, ONE, Plain, "set setnx setex psetex getset getdel getex append setrange delex delifeq"),
    rows(Write, ONE, Plain, "incr decr incrby decrby incrbyfloat setbit bitfield pfadd"),
    rows(Write, PAIRS, Plain, "mset msetnx"),
    rows(Write, COUNTED_PAIRS, Plain, "msetex"),
    rows(Write, ALL_FROM_SECOND, Plain, "bitop"),
    rows(Write, ALL, Plain, "pfcount pfmerge"),

    // Hashes. HLEN counts an expired field until it is reclaimed, which is announced.
    rows(hash_read(Fields::Named), ONE, Plain, "hget hmget hexists hstrlen"),
    rows(hash_read(Fields::MapKeys), ONE, Plain, "hgetall"),
    rows(hash_read(Fields::Listed), ONE, Plain, "hkeys"),
    rows(hash_read(Fields::Unlisted), ONE, Plain, "hvals"),
    rows(READ, ONE, Plain, "hlen"),
    rows(Query, ONE, Plain, "hscan httl hpttl hexpiretime hpexpiretime"),
    rows(Query, ONE, FlatPairs, "hrandfield"),
    rows(Write, ONE, Plain, "hset hsetnx hmset hdel hincrby hincrbyfloat hsetex hgetex hgetdel"),
    rows(Write, ONE, Plain, "hexpire hpexpire hexpireat hpexpireat hpersist"),

    // Lists
    rows(READ, ONE, Plain, "llen lindex lrange lpos"),
    rows(Write, ONE, Plain, "lpush rpush lpushx rpushx linsert lset lrem ltrim"),
    rows(Write, ONE, NullArrayAfter(2), "lpop rpop"),
    rows(Write, TWO, Plain, "lmove rpoplpush"),
    rows(Write, COUNTED, NullArray, "lmpop"),
    rows(Blocking, ALL_BUT_LAST, Plain, "blpop brpop"),
    rows(Blocking, TWO, Plain, "blmove brpoplpush"),
    rows(Blocking, COUNTED_SECOND, Plain, "blmpop"),

    // Sets
    rows(READ, ONE, Plain, "scard smembers sismember smismember"),
    rows(READ, ALL, Plain, "sinter sunion sdiff"),
    rows(READ, COUNTED, Plain, "sintercard"),
    rows(Query, ONE, Plain, "srandmember sscan"),
    rows(Write, ONE, Plain, "sadd srem spop"),
    rows(Write, TWO, Plain, "smove"),
    rows(Write, ALL, Plain, "sinterstore sunionstore sdiffstore"),

    // Sorted sets
    rows(READ, ONE, Plain, "zcard zcount zlexcount zscore zmscore zrangebylex zrevrangebylex"),
    rows(READ, ONE, NullArrayAfter(3), "zrank zrevrank"),
    rows(READ, ONE, FlatPairs, "zrange zrevrange zrangebyscore zrevrangebyscore"),
    rows(READ, COUNTED, FlatPairs, "zunion zinter zdiff"),
    rows(READ, COUNTED, Plain, "zintercard"),
    rows(Query, ONE, Plain, "zscan"),
    rows(Query, ONE, FlatPairs, "zrandmember"),
    rows(Write, ONE, Plain, "zadd zincrby zrem zremrangebyrank zremrangebyscore zremrangebylex"),
    rows(Write, ONE, FlatPairs, "zpopmin zpopmax"),
    rows(Write, TWO, Plain, "zrangestore"),
    rows(Write, Keys::DestinationAndCounted, Plain, "zunionstore zinterstore zdiffstore"),
    rows(Write, COUNTED, NullArray, "zmpop"),
    rows(Blocking, ALL_BUT_LAST, Plain, "bzpopmin bzpopmax"),
    rows(Blocking, COUNTED_SECOND, Plain, "bzmpop"),

    // GEO
    rows(READ, ONE, Plain, "geodist geohash geosearch georadius_ro georadiusbymember_ro"),
    rows(READ, ONE, NullArray, "geopos"),
    rows(READ, ONE, Plain, "georadius georadiusbymember").unless(&["store", "storedist"], 5, Script),
    rows(Write, ONE, Plain, "geoadd"),
    rows(Write, TWO, Plain, "geosearchstore"),

    // Streams. Consumer groups change with no invalidation, so nothing here is kept.
    rows(Query, ONE, Plain, "xlen"),
    rows(Query, ONE, NullArray, "xrange xrevrange"),
    rows(Query, ONE, LastNullArray, "xpending"),
    rows(Query, SECOND, Plain, "xinfo|stream xinfo|groups xinfo|consumers"),
    rows(Query, Keys::Streams, Streams, "xread").unless(&["block"], 1, Blocking),
    rows(Write, Keys::Streams, Streams, "xreadgroup").unless(&["block"], 4, Blocking),
    rows(Write, ONE, Plain, "xadd xdel xdelex xtrim xack xackdel xclaim xautoclaim xsetid"),
    rows(Write, SECOND, Plain, "xgroup|create xgroup|destroy xgroup|setid xgroup|createconsumer xgroup|delconsumer"),

    // Scripts. SCRIPT KILL must not queue behind the script.
    rows(Script, COUNTED_SECOND, Plain, "eval evalsha fcall"),
    rows(Query, COUNTED_SECOND, Plain, "eval_ro evalsha_ro fcall_ro"),
    rows(Query, NONE, Plain, "script|load script|exists"),
    rows(Takeover, NONE, Plain, "script|debug"),
    rows(Exclusive, NONE, Plain, "script|* function|*"),

    // Transactions
    rows(Multi, NONE, Plain, "multi"),
    rows(Exec, NONE, NullArray, "exec"),
    rows(Discard, NONE, Plain, "discard"),
    rows(Watch, ALL, Plain, "watch"),
    rows(Unwatch, NONE, Plain, "unwatch"),

    // Pub/sub
    rows(Query, NONE, Plain, "publish"),
    rows(Query, ONE, Plain, "spublish"),
    rows(Exclusive, NONE, Plain, "pubsub|*"),
    rows(Subscribe(Named), NONE, Plain, "subscribe"),
    rows(Subscribe(Patterns), NONE, Plain, "psubscribe"),
    rows(Subscribe(Sharded), ALL, Plain, "ssubscribe"),
    rows(Unsubscribe(Named), NONE, Plain, "unsubscribe"),
    rows(Unsubscribe(Patterns), NONE, Plain, "punsubscribe"),
    rows(Unsubscribe(Sharded), ALL, Plain, "sunsubscribe"),

    // The connection. Current clients all ask for maintenance notices, which a link ignores.
    rows(Query, NONE, Plain, "ping echo time client|maint_notifications"),
    rows(Select, NONE, Plain, "select"),
    rows(Auth, NONE, Plain, "auth"),
    rows(Hello, NONE, Plain, "hello"),
    rows(Reset, NONE, Plain, "reset"),
    rows(Quit, NONE, Plain, "quit"),
    rows(Label, NONE, Plain, "client|setname client|setinfo"),
    rows(Exclusive, NONE, Plain, "client|getname client|getredir client|trackinginfo client|help"),
    rows(Exclusive, NONE, Plain, "client|pause client|unpause client|unblock"),
    rows(Personal, NONE, Plain, "client|id client|info client|list client|kill client|no-evict client|capa"),
    rows(Takeover, NONE, Plain, "client|* sync psync replconf readonly readwrite asking"),
    rows(Monitor, NONE, Plain, "monitor"),
    rows(Wait, NONE, Plain, "wait waitaof"),
    rows(Http, NONE, Plain, "post host:"),

    // The server
    rows(Info, NONE, Plain, "info"),
    rows(Exclusive, NONE, Plain, "keys flushall flushdb migrate save bgsave bgrewriteaof lastsave role lolwut shutdown"),
    rows(Exclusive, NONE, Plain, "acl|* config|* command|* cluster|* latency|* memory|* module|* slowlog|*"),
    rows(Unannounced, NONE, Plain, "swapdb replicaof slaveof failover"),
    rows(Unannounced, NONE, Plain, "acl|setuser acl|deluser acl|load config|set config|resetstat"),
];

/// Modules' commands and future ones: nothing is known of what they leave behind.
pub(super) static UNKNOWN: Command = row(&rows(Personal, NONE, Plain, ""), "unknown", u16::MAX);

pub const TABLE: &[Command] = &{
    let mut table = [const { row(&GROUPS[0], "", 0) }; row_count()];
    let (mut group, mut id) = (0, 0);
    while group < GROUPS.len() {
        let mut names = GROUPS[group].names;
        while !names.is_empty() {
            let name;
            (name, names) = split_at_byte(names, b' ');
            table[id] = row(&GROUPS[group], name, id as u16);
            id += 1;
        }
        group += 1;
    }
    table
};

const fn row(group: &Group, name: &'static str, id: u16) -> Command {
    let Group { kind, keys, shape, exception, .. } = *group;
    let is_subcommand = !split_at_byte(name, b'|').1.is_empty();
    Command { name, id, kind, keys, shape, geo: Geo::named(name), is_subcommand, exception }
}

const fn row_count() -> usize {
    let (mut group, mut count) = (0, 0);
    while group < GROUPS.len() {
        let mut names = GROUPS[group].names;
        while !names.is_empty() {
            names = split_at_byte(names, b' ').1;
            count += 1;
        }
        group += 1;
    }
    count
}

/// `str::split_once`, for constants.
const fn split_at_byte(text: &str, separator: u8) -> (&str, &str) {
    let mut at = 0;
    while at < text.len() {
        if text.as_bytes()[at] == separator {
            return (text.split_at(at).0, text.split_at(at + 1).1);
        }
        at += 1;
    }
    (text, "")
}
