//! How this server runs each command that it has. All else that is known of a command, such as its
//! keys, its RESP2 form and whether it takes memory, comes from the command table.

use std::{collections::HashMap, sync::LazyLock};

use self::Run::{Keys, Session};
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
    Keys(OnKeys),
    Session(OnClient),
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
    ("reset", 1, Session(session::reset)),
    ("quit", -1, Session(session::quit)),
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
    ("multi", 1, Session(Server::multi)),
    ("exec", 1, Session(Server::exec)),
    ("discard", 1, Session(Server::discard)),
    ("watch", -2, Session(Server::watch)),
    ("unwatch", 1, Session(Server::unwatch)),
    // Any key
    ("exists touch", -2, Keys(keys::exists)),
    ("type", 2, Keys(keys::kind)),
    ("dbsize", 1, Keys(|keys, _, out| out.int(keys.len()))),
    ("keys", 2, Keys(keys::matching)),
    ("scan", -2, Keys(keys::scan)),
    ("del unlink", -2, Keys(keys::delete)),
    ("rename", 3, Keys(|k, a, o| keys::rename(k, a, true).and_then(|_| o.ok()))),
    ("renamenx", 3, Keys(|k, a, o| o.flag(keys::rename(k, a, false)?))),
    ("copy", -3, Keys(keys::copy)),
    ("move", 3, Keys(keys::move_to_db)),
    ("flushdb", -1, Keys(|k, a, o| keys::flush(k, a, o, Some(k.db)))),
    ("flushall", -1, Keys(|k, a, o| keys::flush(k, a, o, None))),
    ("ttl", 2, Keys(|k, a, o| keys::ttl(k, a, o, Unit::EX))),
    ("pttl", 2, Keys(|k, a, o| keys::ttl(k, a, o, Unit::PX))),
    ("expiretime", 2, Keys(|k, a, o| keys::ttl(k, a, o, Unit::EXAT))),
    ("pexpiretime", 2, Keys(|k, a, o| keys::ttl(k, a, o, Unit::PXAT))),
    ("expire", -3, Keys(|k, a, o| keys::expire(k, a, o, Unit::EX))),
    ("pexpire", -3, Keys(|k, a, o| keys::expire(k, a, o, Unit::PX))),
    ("expireat", -3, Keys(|k, a, o| keys::expire(k, a, o, Unit::EXAT))),
    ("pexpireat", -3, Keys(|k, a, o| keys::expire(k, a, o, Unit::PXAT))),
    ("persist", 2, Keys(keys::persist)),
    // Strings and counters
    ("get", 2, Keys(strings::get)),
    ("mget", -2, Keys(strings::get_many)),
    ("strlen", 2, Keys(strings::len)),
    ("getrange substr", 4, Keys(strings::get_range)),
    ("getdel", 2, Keys(strings::get_and_delete)),
    ("getex", -2, Keys(strings::get_and_expire)),
    ("set", -3, Keys(strings::set)),
    ("getset", 3, Keys(|k, a, o| strings::set(k, &[a[0], a[1], a[2], b"get"], o))),
    ("setex", 4, Keys(|k, a, o| strings::set(k, &[a[0], a[1], a[3], b"ex", a[2]], o))),
    ("psetex", 4, Keys(|k, a, o| strings::set(k, &[a[0], a[1], a[3], b"px", a[2]], o))),
    ("mset", -3, Keys(|k, a, o| strings::set_many(k, a, true).and_then(|_| o.ok()))),
    ("msetnx", -3, Keys(|k, a, o| o.flag(strings::set_many(k, a, false)?))),
    ("setnx", 3, Keys(|k, a, o| o.flag(strings::set_many(k, a, false)?))),
    ("append", 3, Keys(strings::append)),
    ("setrange", 4, Keys(strings::set_range)),
    ("incr", 2, Keys(|k, a, o| strings::add(k, a, o, 1))),
    ("decr", 2, Keys(|k, a, o| strings::add(k, a, o, -1))),
    ("incrby", 3, Keys(|k, a, o| strings::add(k, a, o, 1))),
    ("decrby", 3, Keys(|k, a, o| strings::add(k, a, o, -1))),
    ("incrbyfloat", 3, Keys(strings::add_float)),
    // Hashes
    ("hget", 3, Keys(|k, a, o| o.maybe(hashes::field(k, a)?))),
    ("hexists", 3, Keys(|k, a, o| o.flag(hashes::field(k, a)?.is_some()))),
    ("hstrlen", 3, Keys(|k, a, o| o.int(hashes::field(k, a)?.map_or(0, <[u8]>::len)))),
    ("hmget", -3, Keys(hashes::get_many)),
    ("hlen", 2, Keys(hashes::len)),
    ("hgetall", 2, Keys(hashes::get_all)),
    ("hkeys", 2, Keys(|k, a, o| o.array(hashes::all(k, a)?, |o, (name, _)| o.bulk(name)))),
    ("hvals", 2, Keys(|k, a, o| o.array(hashes::all(k, a)?, |o, (_, value)| o.bulk(value)))),
    ("hscan", -3, Keys(hashes::scan)),
    ("hset", -4, Keys(|k, a, o| o.int(hashes::set(k, a)?))),
    ("hmset", -4, Keys(|k, a, o| hashes::set(k, a).and_then(|_| o.ok()))),
    ("hsetnx", 4, Keys(|k, a, o| o.flag(hashes::field(k, a)?.is_none() && hashes::set(k, a)? > 0))),
    ("hdel", -3, Keys(hashes::delete)),
    ("hincrby", 4, Keys(hashes::add)),
    ("hincrbyfloat", 4, Keys(hashes::add_float)),
    // Lists
    ("llen", 2, Keys(|k, a, o| o.int(lists::len(k, a[1])?))),
    ("lindex", 3, Keys(lists::index)),
    ("lrange", 4, Keys(lists::range)),
    ("lpos", -3, Keys(lists::position)),
    ("lpush", -3, Keys(|k, a, o| o.int(End::Left.push(k, a[1], &a[2..])?))),
    ("rpush", -3, Keys(|k, a, o| o.int(End::Right.push(k, a[1], &a[2..])?))),
    ("lpushx", -3, Keys(|k, a, o| lists::push_if_exists(k, a, o, End::Left))),
    ("rpushx", -3, Keys(|k, a, o| lists::push_if_exists(k, a, o, End::Right))),
    ("lpop", -2, Keys(|k, a, o| lists::pop(k, a, o, End::Left))),
    ("rpop", -2, Keys(|k, a, o| lists::pop(k, a, o, End::Right))),
    ("lmove", 5, Keys(|k, a, o| lists::shift(k, a, o, End::parse(a[3])?, End::parse(a[4])?))),
    ("rpoplpush", 3, Keys(|k, a, o| lists::shift(k, a, o, End::Right, End::Left))),
    ("linsert", 5, Keys(lists::insert)),
    ("lset", 4, Keys(lists::set)),
    ("lrem", 4, Keys(lists::remove)),
    ("ltrim", 4, Keys(lists::trim)),
    // Sorted sets, which hold places
    ("zcard", 2, Keys(zsets::len)),
    ("zcount", 4, Keys(zsets::count)),
    ("zscore", 3, Keys(|k, a, o| o.score(zsets::score(k, a[1], a[2])?))),
    ("zmscore", -3, Keys(|k, a, o| o.array(&a[2..], |o, m| o.score(zsets::score(k, a[1], m)?)))),
    ("zrange", -4, Keys(|k, a, o| zsets::range(k, a, o, None))),
    ("zrevrange", -4, Keys(|k, a, o| zsets::range(k, a, o, Some((false, true))))),
    ("zrangebyscore", -4, Keys(|k, a, o| zsets::range(k, a, o, Some((true, false))))),
    ("zrevrangebyscore", -4, Keys(|k, a, o| zsets::range(k, a, o, Some((true, true))))),
    ("zadd", -4, Keys(zsets::add)),
    ("zincrby", 4, Keys(|k, a, o| zsets::add(k, &[a[0], a[1], b"incr", a[2], a[3]], o))),
    ("zrem", -3, Keys(|k, a, o| o.int(zsets::remove(k, a[1], &a[2..])?))),
    ("zremrangebyscore", 4, Keys(zsets::remove_by_score)),
    // GEO
    ("geoadd", -5, Keys(geo::add)),
    ("geopos", -2, Keys(|k, a, o| geo::look_up(k, a, o, Lookup::Positions))),
    ("geohash", -2, Keys(|k, a, o| geo::look_up(k, a, o, Lookup::Geohashes))),
    ("geodist", -4, Keys(geo::distance)),
    ("geosearch", -7, Keys(|k, a, o| geo::search(k, a, o, Form::Search))),
    ("georadius georadius_ro", -6, Keys(|k, a, o| geo::search(k, a, o, Form::Radius))),
    ("georadiusbymember", -5, Keys(|k, a, o| geo::search(k, a, o, Form::RadiusByMember))),
    ("georadiusbymember_ro", -5, Keys(|k, a, o| geo::search(k, a, o, Form::RadiusByMember))),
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
