//! Which writes can take memory: those that Redis refuses when it is full.

use super::{Command, Kind, table::UNKNOWN};
use crate::resp::Request;

/// The writes that COMMAND flags `denyoom`, some of which have no row in the table.
#[rustfmt::skip]
const GROWING: &[&str] = &[
    "set", "setex", "psetex", "setnx", "getset", "mset", "msetnx", "msetex", "append", "setrange",
    "incr", "incrby", "incrbyfloat", "increx", "decr", "decrby", "setbit", "bitfield", "bitop",
    "hset", "hmset", "hsetnx", "hsetex", "hincrby", "hincrbyfloat",
    "lpush", "rpush", "lpushx", "rpushx", "linsert", "lset", "lmove", "blmove", "rpoplpush", "brpoplpush",
    "sadd", "sdiffstore", "sinterstore", "sunionstore",
    "zadd", "zincrby", "zdiffstore", "zinterstore", "zunionstore", "zrangestore",
    "geoadd", "geosearchstore", "georadius", "georadiusbymember", "sort",
    "xadd", "xsetid", "xidmprecord", "xgroup|create", "xgroup|createconsumer",
    "pfadd", "pfmerge", "pfdebug", "copy", "restore", "restore-asking",
    "vadd", "arset", "armset", "arinsert", "arring",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Growth<'a> {
    None,
    Possible,
    /// It runs this script.
    Script(&'a [u8]),
    /// It runs the script with this SHA-1.
    Digest(&'a [u8]),
    /// It only loads this script.
    Loads(&'a [u8]),
}

impl Command {
    pub fn growth<'a>(&self, request: &Request<'a>) -> Growth<'a> {
        let grows = match self.name {
            "eval" => return Growth::Script(request.arg(1)),
            "evalsha" => return Growth::Digest(request.arg(1)),
            "script|load" => return Growth::Loads(request.arg(2)),
            // As on Redis, for a function without flags.
            "fcall" => true,
            "function|*" => request.is_word(1, "load") || request.is_word(1, "restore"),
            name if name == UNKNOWN.name => GROWING.iter().any(|name| request.is_word(0, name)),
            // A search or a sort without STORE is a read.
            name => {
                !matches!(self.kind_of(request), Kind::Read(_) | Kind::Query)
                    && GROWING.contains(&name)
            }
        };
        if grows { Growth::Possible } else { Growth::None }
    }
}

/// Whether a Lua script could take memory, judging by its text: it quotes the name of a command
/// that can, or calls a command that it does not spell out. A script's flags overrule that.
pub fn script_can_grow(script: &[u8]) -> bool {
    let script = String::from_utf8_lossy(script).to_ascii_lowercase();
    if let Some(shebang) = script.lines().next().filter(|line| line.starts_with("#!")) {
        return !(shebang.contains("allow-oom") || shebang.contains("no-writes"));
    }
    let is_growing = |word: &str| GROWING.iter().any(|name| name.split('|').next() == Some(word));
    let is_spelt_out = |arguments: &str| {
        let mut parts = arguments.trim_start().splitn(3, ['\'', '"']);
        parts.next() == Some("")
            && parts.nth(1).is_some_and(|rest| rest.trim_start().starts_with([',', ')']))
    };
    let mut calls =
        script.split("call").skip(1).filter_map(|rest| rest.trim_start().strip_prefix('('));
    script.split(['\'', '"']).any(is_growing) || !calls.all(is_spelt_out)
}

#[cfg(test)]
mod tests {
    use super::script_can_grow;

    #[test]
    fn a_script_that_only_reads_and_deletes_takes_no_memory() {
        for (script, grows) in [
            (
                "if redis.call('get', KEYS[1]) == ARGV[1] then redis.call(\"DEL\", KEYS[1]) end",
                false,
            ),
            ("return redis.pcall( 'time' )", false),
            ("#!lua flags=allow-oom\nredis.call('SET', 'k', 1)", false),
            ("#!lua\nreturn 1", true),
            ("local run = redis.call run('HSET', KEYS[1], 1, 2)", true),
            ("redis.call(ARGV[1], KEYS[1], 1)", true),
            ("redis.call('l' .. 'push', KEYS[1], 1)", true),
        ] {
            assert_eq!(script_can_grow(script.as_bytes()), grows, "{script}");
        }
    }
}
