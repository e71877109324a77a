//! The commands that cache-aside code uses to find a value missing and to store it.

use std::time::Duration;

use super::Command;
use crate::resp::{Protocol, Request, parse_integer, write};

/// A read whose reply shows that a key is missing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Probe {
    /// Null, for each key.
    Value,
    /// Zero.
    Existence,
    /// An empty map.
    Map,
    /// An empty array.
    Items,
    /// So many nulls, in an array.
    Fields(usize),
    /// Null. The key may well exist, and a refill of one field would lose the others.
    Field,
}

/// A write that may be a fill, or part of one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Store {
    /// Replaces the value of each of its keys.
    String {
        with_ttl: bool,
    },
    /// Changes nothing if the key exists. Its value is its second argument.
    StringIfAbsent {
        with_ttl: bool,
        counts: bool,
    },
    Fields(usize),
    /// Like `Fields`, with the reply OK.
    FieldsOk,
    Items(usize),
    Ttl,
    /// Part of a fill only if the value follows.
    Delete,
}

impl Command {
    pub fn probe(&self, request: &Request<'_>) -> Option<Probe> {
        match (self.name, request.count()) {
            ("get" | "mget", _) => Some(Probe::Value),
            ("exists", 2) => Some(Probe::Existence),
            ("hgetall", _) => Some(Probe::Map),
            ("hkeys" | "hvals" | "lrange", _) => Some(Probe::Items),
            ("hmget", count @ 3..) => Some(Probe::Fields(count - 2)),
            ("hget", _) => Some(Probe::Field),
            _ => None,
        }
    }

    /// The keys and values of a write that stores strings.
    pub fn strings_stored<'a>(
        &self,
        request: &Request<'a>,
        store: Store,
    ) -> Vec<(&'a [u8], &'a [u8])> {
        let value_after = if matches!(self.name, "setex" | "psetex") { 2 } else { 1 };
        let places = self
            .keys
            .places(request)
            .filter(|_| matches!(store, Store::String { .. } | Store::StringIfAbsent { .. }));
        places.map(|place| (request.arg(place), request.arg(place + value_after))).collect()
    }

    /// How long the key of a request that is a [`Store`] has to live, if the request says.
    pub fn ttl_given(&self, request: &Request<'_>, unix_now: Duration) -> Option<Duration> {
        let (unit, amount) = match self.name {
            "setex" | "expire" => ("ex", 2),
            "psetex" | "pexpire" => ("px", 2),
            "expireat" => ("exat", 2),
            "pexpireat" => ("pxat", 2),
            "set" => (3..request.count()).find_map(|place| {
                let unit = TTL_UNITS.into_iter().find(|unit| request.is_word(place, unit))?;
                Some((unit, place + 1))
            })?,
            _ => return None,
        };
        let amount = parse_integer(request.arg(amount))?.try_into().ok()?;
        let span = if unit.starts_with('e') {
            Duration::from_secs(amount)
        } else {
            Duration::from_millis(amount)
        };
        Some(if unit.ends_with("at") { span.saturating_sub(unix_now) } else { span })
    }

    /// Only forms that Redis is sure to accept count, since one that is not sent is answered here.
    pub fn store(&self, request: &Request<'_>) -> Option<Store> {
        let count = request.count();
        match (self.name, count) {
            ("set", 3..) => set_options(request),
            ("setex" | "psetex", 4) if is_ttl(request.arg(2)) => {
                Some(Store::String { with_ttl: true })
            }
            ("setnx", 3) => Some(Store::StringIfAbsent { with_ttl: false, counts: true }),
            ("mset", 3..) if count % 2 == 1 => Some(Store::String { with_ttl: false }),
            ("hset", 4..) if count.is_multiple_of(2) => Some(Store::Fields(count / 2 - 1)),
            ("hmset", 4..) if count.is_multiple_of(2) => Some(Store::FieldsOk),
            ("rpush" | "lpush", 3..) => Some(Store::Items(count - 2)),
            ("expire" | "pexpire" | "expireat" | "pexpireat", 3) if is_ttl(request.arg(2)) => {
                Some(Store::Ttl)
            }
            ("del" | "unlink", 2) => Some(Store::Delete),
            _ => None,
        }
    }
}

const TTL_UNITS: [&str; 4] = ["ex", "px", "exat", "pxat"];

fn is_ttl(text: &[u8]) -> bool {
    parse_integer(text).is_some_and(|ttl| (1..1 << 50).contains(&ttl))
}

fn set_options(request: &Request<'_>) -> Option<Store> {
    let (mut if_absent, mut with_ttl) = (false, false);
    let mut options = request.args_from(3);
    while let Some(option) = options.next() {
        let is = |word: &str| option.eq_ignore_ascii_case(word.as_bytes());
        if is("nx") {
            if_absent = true;
        } else if TTL_UNITS.into_iter().any(is) && !with_ttl && is_ttl(options.next()?) {
            with_ttl = true;
        } else {
            return None;
        }
    }
    Some(if if_absent {
        Store::StringIfAbsent { with_ttl, counts: false }
    } else {
        Store::String { with_ttl }
    })
}

impl Probe {
    /// The reply, or the key's item in it, when the key is missing.
    pub fn miss(self, protocol: Protocol) -> Vec<u8> {
        match self {
            Self::Value | Self::Field => protocol.null().to_vec(),
            Self::Existence => b":0\r\n".to_vec(),
            Self::Map if protocol == Protocol::Resp3 => b"%0\r\n".to_vec(),
            Self::Map | Self::Items => b"*0\r\n".to_vec(),
            Self::Fields(count) => {
                let mut reply = Vec::new();
                write::header(&mut reply, b'*', count);
                [reply, protocol.null().repeat(count)].concat()
            }
        }
    }
}

impl Store {
    /// Whether more of the same value may follow.
    pub fn is_partial(self) -> bool {
        matches!(self, Self::Fields(_) | Self::FieldsOk | Self::Items(_))
    }

    /// The reply when it is not kept: as if stored and evicted at once, or "not set".
    /// `earlier_items` were pushed by the same fill.
    pub fn reply_if_dropped(self, earlier_items: usize, protocol: Protocol) -> Vec<u8> {
        let count = match self {
            Self::String { .. } | Self::FieldsOk => return write::OK.to_vec(),
            Self::StringIfAbsent { counts: false, .. } => return protocol.null().to_vec(),
            Self::StringIfAbsent { counts: true, .. } | Self::Delete => 0,
            Self::Fields(fields) => fields,
            Self::Items(items) => earlier_items + items,
            Self::Ttl => 1,
        };
        format!(":{count}\r\n").into_bytes()
    }
}

#[cfg(test)]
mod tests {
    use crate::{command::lookup, resp::Request};

    #[test]
    fn only_unconditional_writes_of_a_whole_value_can_be_fills() {
        let can_fill = |line: &&str| {
            Request::with_inline(line, |request| lookup(request).store(request).is_some())
        };
        assert!(
            ["set k v", "SET k v Nx px 5", "setex k 9 v", "mset a 1 b 2", "hset h f v"]
                .iter()
                .all(can_fill)
        );
        let others = [
            "set k v xx",
            "set k v get",
            "set k v keepttl",
            "set k v ex 0",
            "set k v ex",
            "incr k",
            "hset h f",
        ];
        assert!(!others.iter().any(can_fill));
    }
}
