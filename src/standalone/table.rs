//! The commands that this server has. Their keys and RESP2 forms come from the command table.

use std::{collections::HashMap, sync::LazyLock};

use self::Run::{AtOnce, Grows, Reads, Session, Writes};
use super::{
    args::{Args, quoted, word},
    geo, hashes,
    keys::{self, Unit},
    keyspace::Keyspace,
    lists::{self, End},
    reply::{Done, Error, Out, wrong_arity},
    server::Server,
    session::{self, Client},
    strings, zsets,
};
use crate::{
    command,
    geo::{Form, Lookup},
    resp::Request,
};

type OnKeys = fn(&mut Keyspace, Args, &mut Out) -> Done;
type OnClient = fn(&mut Server, &mut Client, Args, &mut Out) -> Done;

#[derive(Clone, Copy)]
pub(super) enum Run {
    /// Its keys can be tracked.
    Reads(OnKeys),
    /// Runs even at the budget.
    Writes(OnKeys),
    Grows(OnKeys),
    Session(OnClient),
    /// A transaction does not queue it.
    AtOnce(OnClient),
}

pub(super) struct Row {
    pub name: &'static str,
    /// As COMMAND gives it: the number of arguments, or minus the least number.
    arity: i8,
    pub run: Run,
}

const ROWS: &[(&str, i8, Run)] = &[
    // The connection and the server
    ("hello", -1, Session(session::hello)),
    ("auth", -2, Session(session::auth)),
    ("select", 2, Session(session::select)),
    ("ping", -1, Session(session::ping)),
    ("echo", 2, Session(session::ping)),
    ("time", 1, Session(session::time)),
    ("info", -1, Session(Server::info)),
    ("reset", 1, AtOnce(session::reset)),
    ("quit", -1, AtOnce(session::quit)),
    ("client|id", 2, Session(|_, client, _, out| out.int(client.id))),
    (
        "client|getname",
        2,
        Session(|_, c, _, out| out.maybe(Some(&c.name).filter(|n| !n.is_empty()))),
    ),
    ("client|setname", 3, Session(session::set_name)),
    ("client|setinfo", 4, Session(session::set_info)),
    ("client|tracking", -3, Session(Server::tracking)),
    ("client|caching", 3, Session(session::caching)),
    // Transactions
    ("multi", 1, AtOnce(Server::multi)),
    ("exec", 1, AtOnce(Server::exec)),
    ("discard", 1, AtOnce(Server::discard)),
    ("watch", -2, AtOnce(Server::watch)),
    ("unwatch", 1, Session(Server::unwatch)),
    // Any key
    ("exists touch", -2, Reads(keys::exists)),
    ("type", 2, Reads(keys::kind)),
    ("dbsize", 1, Reads(|keys, _, out| out.int(keys.len()))),
    ("keys", 2, Reads(keys::matching)),
    ("scan", -2, Reads(keys::scan)),
    ("del unlink", -2, Writes(keys::delete)),
    ("rename", 3, Writes(|k, a, o| keys::rename(k, a, true).and_then(|_| o.ok()))),
    ("renamenx", 3, Writes(|k, a, o| o.flag(keys::rename(k, a, false)?))),
    ("copy", -3, Grows(keys::copy)),
    ("move", 3, Writes(keys::move_to_db)),
    ("flushdb", -1, Writes(|k, a, o| keys::flush(k, a, o, Some(k.db)))),
    ("flushall", -1, Writes(|k, a, o| keys::flush(k, a, o, None))),
    ("ttl", 2, Reads(|k, a, o| keys::ttl(k, a, o, Unit::EX))),
    ("pttl", 2, Reads(|k, a, o| keys::ttl(k, a, o, Unit::PX))),
    ("expiretime", 2, Reads(|k, a, o| keys::ttl(k, a, o, Unit::EXAT))),
    ("pexpiretime", 2, Reads(|k, a, o| keys::ttl(k, a, o, Unit::PXAT))),
    ("expire", -3, Writes(|k, a, o| keys::expire(k, a, o, Unit::EX))),
    ("pexpire", -3, Writes(|k, a, o| keys::expire(k, a, o, Unit::PX))),
    ("expireat", -3, Writes(|k, a, o| keys::expire(k, a, o, Unit::EXAT))),
    ("pexpireat", -3, Writes(|k, a, o| keys::expire(k, a, o, Unit::PXAT))),
    ("persist", 2, Writes(keys::persist)),
    // Strings and counters
    ("get", 2, Reads(strings::get)),
    ("mget", -2, Reads(strings::get_many)),
    ("strlen", 2, Reads(strings::len)),
    ("getrange substr", 4, Reads(strings::get_range)),
    ("getdel", 2, Writes(strings::get_and_delete)),
    ("getex", -2, Writes(strings::get_and_expire)),
    ("set", -3, Grows(strings::set)),
    ("getset", 3, Grows(|k, a, o| strings::set(k, &[a[0], a[1], a[2], b"get"], o))),
    ("setex", 4, Grows(|k, a, o| strings::set(k, &[a[0], a[1], a[3], b"ex", a[2]], o))),
    ("psetex", 4, Grows(|k, a, o| strings::set(k, &[a[0], a[1], a[3], b"px", a[2]], o))),
    ("mset", -3, Grows(|k, a, o| strings::set_many(k, a, true).and_then(|_| o.ok()))),
    ("msetnx", -3, Grows(|k, a, o| o.flag(strings::set_many(k, a, false)?))),
    ("setnx", 3, Grows(|k, a, o| o.flag(strings::set_many(k, a, false)?))),
    ("append", 3, Grows(strings::append)),
    ("setrange", 4, Grows(strings::set_range)),
    ("incr", 2, Grows(|k, a, o| strings::add(k, a, o, 1))),
    ("decr", 2, Grows(|k, a, o| strings::add(k, a, o, -1))),
    ("incrby", 3, Grows(|k, a, o| strings::add(k, a, o, 1))),
    ("decrby", 3, Grows(|k, a, o| strings::add(k, a, o, -1))),
    ("incrbyfloat", 3, Grows(strings::add_float)),
    // Hashes
    ("hget", 3, Reads(|k, a, o| o.maybe(hashes::field(k, a)?))),
    ("hexists", 3, Reads(|k, a, o| o.flag(hashes::field(k, a)?.is_some()))),
    ("hstrlen", 3, Reads(|k, a, o| o.int(hashes::field(k, a)?.map_or(0, <[u8]>::len)))),
    ("hmget", -3, Reads(hashes::get_many)),
    ("hlen", 2, Reads(hashes::len)),
    ("hgetall", 2, Reads(hashes::get_all)),
    ("hkeys", 2, Reads(|k, a, o| o.array(hashes::all(k, a)?, |o, (name, _)| o.bulk(name)))),
    ("hvals", 2, Reads(|k, a, o| o.array(hashes::all(k, a)?, |o, (_, value)| o.bulk(value)))),
    ("hscan", -3, Reads(hashes::scan)),
    ("hset", -4, Grows(|k, a, o| o.int(hashes::set(k, a)?))),
    ("hmset", -4, Grows(|k, a, o| hashes::set(k, a).and_then(|_| o.ok()))),
    (
        "hsetnx",
        4,
        Grows(|k, a, o| o.flag(hashes::field(k, a)?.is_none() && hashes::set(k, a)? > 0)),
    ),
    ("hdel", -3, Writes(hashes::delete)),
    ("hincrby", 4, Grows(hashes::add)),
    ("hincrbyfloat", 4, Grows(hashes::add_float)),
    // Lists
    ("llen", 2, Reads(|k, a, o| o.int(lists::len(k, a[1])?))),
    ("lindex", 3, Reads(lists::index)),
    ("lrange", 4, Reads(lists::range)),
    ("lpos", -3, Reads(lists::position)),
    ("lpush", -3, Grows(|k, a, o| o.int(End::Left.push(k, a[1], &a[2..])?))),
    ("rpush", -3, Grows(|k, a, o| o.int(End::Right.push(k, a[1], &a[2..])?))),
    ("lpushx", -3, Grows(|k, a, o| lists::push_if_exists(k, a, o, End::Left))),
    ("rpushx", -3, Grows(|k, a, o| lists::push_if_exists(k, a, o, End::Right))),
    ("lpop", -2, Writes(|k, a, o| lists::pop(k, a, o, End::Left))),
    ("rpop", -2, Writes(|k, a, o| lists::pop(k, a, o, End::Right))),
    ("lmove", 5, Grows(|k, a, o| lists::shift(k, a, o, End::parse(a[3])?, End::parse(a[4])?))),
    ("rpoplpush", 3, Grows(|k, a, o| lists::shift(k, a, o, End::Right, End::Left))),
    ("linsert", 5, Grows(lists::insert)),
    ("lset", 4, Grows(lists::set)),
    ("lrem", 4, Writes(lists::remove)),
    ("ltrim", 4, Writes(lists::trim)),
    // Sorted sets, which hold places
    ("zcard", 2, Reads(zsets::len)),
    ("zcount", 4, Reads(zsets::count)),
    ("zscore", 3, Reads(|k, a, o| o.score(zsets::score(k, a[1], a[2])?))),
    ("zmscore", -3, Reads(|k, a, o| o.array(&a[2..], |o, m| o.score(zsets::score(k, a[1], m)?)))),
    ("zrange", -4, Reads(|k, a, o| zsets::range(k, a, o, None))),
    ("zrevrange", -4, Reads(|k, a, o| zsets::range(k, a, o, Some((false, true))))),
    ("zrangebyscore", -4, Reads(|k, a, o| zsets::range(k, a, o, Some((true, false))))),
    ("zrevrangebyscore", -4, Reads(|k, a, o| zsets::range(k, a, o, Some((true, true))))),
    ("zadd", -4, Grows(zsets::add)),
    ("zincrby", 4, Grows(|k, a, o| zsets::add(k, &[a[0], a[1], b"incr", a[2], a[3]], o))),
    ("zrem", -3, Writes(|k, a, o| o.int(zsets::remove(k, a[1], &a[2..])?))),
    ("zremrangebyscore", 4, Writes(zsets::remove_by_score)),
    // GEO
    ("geoadd", -5, Grows(geo::add)),
    ("geopos", -2, Reads(|k, a, o| geo::look_up(k, a, o, Lookup::Positions))),
    ("geohash", -2, Reads(|k, a, o| geo::look_up(k, a, o, Lookup::Geohashes))),
    ("geodist", -4, Reads(geo::distance)),
    ("geosearch", -7, Reads(|k, a, o| geo::search(k, a, o, Form::Search))),
    ("georadius georadius_ro", -6, Reads(|k, a, o| geo::search(k, a, o, Form::Radius))),
    ("georadiusbymember", -5, Reads(|k, a, o| geo::search(k, a, o, Form::RadiusByMember))),
    ("georadiusbymember_ro", -5, Reads(|k, a, o| geo::search(k, a, o, Form::RadiusByMember))),
];

static BY_NAME: LazyLock<HashMap<&str, Row>> = LazyLock::new(|| {
    let rows = ROWS.iter().flat_map(|&(names, arity, run)| {
        names.split(' ').map(move |name| (name, Row { name, arity, run }))
    });
    rows.collect()
});

pub(super) fn find(request: &Request<'_>) -> Result<&'static Row, Error> {
    let name = word(request.arg(0));
    let subcommand = || BY_NAME.get(&*format!("{name}|{}", word(request.arg(1))));
    BY_NAME.get(&*name).or_else(subcommand).ok_or_else(|| unknown(request))
}

/// Clients and links know from these first words that a server lacks a command.
fn unknown(request: &Request<'_>) -> Error {
    let (name, command) = (quoted(request.arg(0)), command::lookup(request));
    let cause = "nearside's standalone mode does not have it";
    match command.name.contains('|') {
        true => format!("ERR unknown subcommand '{}' of '{name}': {cause}", quoted(request.arg(1))),
        false => format!("ERR unknown command '{name}': {cause}"),
    }
    .into()
}

impl Row {
    pub fn check_arity(&self, count: usize) -> Done {
        let least = usize::from(self.arity.unsigned_abs());
        let fits = count == least || (self.arity < 0 && count > least);
        if fits { Ok(()) } else { Err(wrong_arity(self.name)) }
    }
}
