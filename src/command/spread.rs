//! Which nodes of a cluster a command needs.

use super::{Command, Keys, Kind, table::UNKNOWN};
use crate::resp::{Request, parse_integer};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spread {
    /// The owner of its first key. With no key, any node.
    One,
    /// The owner of this slot.
    Slot(u16),
    /// One command for each slot among its keys, with `width` arguments to a key.
    Split {
        width: usize,
        merge: Merge,
    },
    Everywhere(Merge),
    /// Each primary in turn.
    Scan,
    /// It asks for the cluster's layout, in which the sidecar is the only node.
    Layout(Layout),
    /// It tells a node how to redirect, which the sidecar does for the client.
    Needless,
    /// It acts on one node or one connection, and the client cannot choose which.
    Refused,
}

/// How several nodes' replies become one. An error from any of them is the reply, except in `Any`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Merge {
    /// Integers are added, place by place. All else is the same on every node.
    Sum,
    /// Likewise, with the least of each integer.
    Least,
    /// One item for each key, in the order of the keys.
    ByKey,
    Union,
    /// One of the replies that are neither an error nor null.
    Any,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    Slots,
    Shards,
    Nodes,
    Info,
    Id,
}

impl Command {
    pub fn spread(&self, request: &Request<'_>) -> Spread {
        use Spread::*;
        let is = |words: &[&str]| words.iter().any(|word| request.is_word(1, word));
        if matches!(self.keys, Keys::Fixed { .. }) {
            return One;
        }
        match self.name {
            "mget" => Split { width: 1, merge: Merge::ByKey },
            "del" | "unlink" | "exists" | "touch" => Split { width: 1, merge: Merge::Sum },
            "mset" if request.count() % 2 == 1 => Split { width: 2, merge: Merge::Sum },
            "scan" => Scan,
            "keys" => Everywhere(Merge::Union),
            "randomkey" => Everywhere(Merge::Any),
            "script|exists" | "lastsave" => Everywhere(Merge::Least),
            "dbsize" | "flushall" | "flushdb" | "script|load" | "save" | "bgsave"
            | "bgrewriteaof" | "config|set" | "config|resetstat" => Everywhere(Merge::Sum),
            "script|*" | "function|*" if is(&["kill"]) => Everywhere(Merge::Any),
            "script|*" | "function|*" if is(&["load", "delete", "restore", "flush"]) => {
                Everywhere(Merge::Sum)
            }
            "config|*" if is(&["rewrite"]) => Everywhere(Merge::Sum),
            "pubsub|*" if is(&["channels", "shardchannels"]) => Everywhere(Merge::Union),
            "pubsub|*" if is(&["numsub", "shardnumsub", "numpat"]) => Everywhere(Merge::Sum),
            "cluster|*" => cluster_subcommand(request),
            "readonly" | "readwrite" | "asking" if request.count() == 1 => Needless,
            // A right taken away on the primaries alone would come back with the next failover.
            "acl|setuser" | "acl|deluser" | "acl|load" => Refused,
            "shutdown" | "migrate" | "replicaof" | "slaveof" | "failover" | "client|pause"
            | "client|unpause" | "client|unblock" | "client|kill" => Refused,
            _ if matches!(self.kind, Kind::Takeover | Kind::Monitor) => Refused,
            _ => One,
        }
    }

    /// The key that decides its node. For a module's command that is a guess, which Redis corrects.
    #[inline]
    pub fn routing_key<'a>(&self, request: &Request<'a>) -> Option<&'a [u8]> {
        if self.id == UNKNOWN.id { request.get(1) } else { self.keys.of(request).next() }
    }

    /// Whether it reads keys and has no other effect, so that it may run twice or out of turn.
    pub fn only_reads(&self, request: &Request<'_>) -> bool {
        match self.kind_of(request) {
            Kind::Read(_) => true,
            Kind::Query => self.keys != Keys::None && self.name != "spublish",
            _ => false,
        }
    }

    /// Whether its reply is whatever the script in its first argument returns.
    pub fn runs_a_script(&self) -> bool {
        matches!((self.kind, self.keys), (Kind::Script | Kind::Query, Keys::Counted { at: 2, .. }))
    }
}

fn cluster_subcommand(request: &Request<'_>) -> Spread {
    let is = |word| request.is_word(1, word);
    let slot = parse_integer(request.arg(2)).and_then(|slot| slot.try_into().ok());
    match () {
        () if is("slots") => Spread::Layout(Layout::Slots),
        () if is("shards") => Spread::Layout(Layout::Shards),
        () if is("nodes") => Spread::Layout(Layout::Nodes),
        () if is("info") => Spread::Layout(Layout::Info),
        () if is("myid") || is("myshardid") => Spread::Layout(Layout::Id),
        () if is("countkeysinslot") || is("getkeysinslot") => {
            slot.map_or(Spread::One, Spread::Slot)
        }
        () if is("keyslot") || is("help") || request.count() == 1 => Spread::One,
        () => Spread::Refused,
    }
}
