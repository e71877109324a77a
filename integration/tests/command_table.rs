//! The command table against what each server says of its commands.

use std::collections::BTreeSet;

use harness::{Client, Flavour, Protocol, Redis, Request as _, Value, on_every_flavour};
use nearside::command::{Command, Growth, Keys, Kind, TABLE, lookup};
use nearside::resp::{Request, RequestLimits, RequestScanner};

/// Flagged as writes for their STORE option, which makes them another kind.
const WRITE_ONLY_WITH_STORE: [&str; 3] = [
    "sort k STORE d",
    "georadius k 0 0 1 km STORE d",
    "georadiusbymember k m 1 km STORE d",
];

/// Tagged as blocking for their BLOCK option, which makes them another kind.
const BLOCKING_ONLY_WITH_BLOCK: [&str; 2] = [
    "xread BLOCK 0 STREAMS k $",
    "xreadgroup GROUP g c BLOCK 0 STREAMS k >",
];

/// Tagged as connection commands, yet they change nothing on one.
const HARMLESS_TO_A_CONNECTION: [&str; 3] = ["ping", "echo", "client|maint_notifications"];

/// Not tagged as nondeterministic everywhere, yet they tell of a TTL, which L1 does not keep.
const ABOUT_A_TTL: [&str; 4] = ["httl", "hpttl", "hexpiretime", "hpexpiretime"];

/// Not in COMMAND: two lines of HTTP, and a command of hosted Redis that clients send to all.
const UNLISTED: [&str; 3] = ["post", "host:", "client|maint_notifications"];

const CACHED_TYPES: [&str; 7] = [
    "@string",
    "@bitmap",
    "@hash",
    "@list",
    "@set",
    "@sortedset",
    "@geo",
];

/// One command or subcommand, as COMMAND describes it.
struct Listed(Value);

impl Listed {
    fn all(client: &mut Client) -> Vec<Self> {
        let commands = client.call("COMMAND");
        let with_subcommands = |command: &Value| match command.items()[9].items() {
            [] => vec![command.clone()],
            subcommands => subcommands.to_vec(),
        };
        let all = commands.items().iter().flat_map(with_subcommands);
        all.map(Self).collect()
    }

    fn name(&self) -> String {
        self.0.items()[0].text().to_lowercase()
    }

    fn row(&self) -> Option<&'static Command> {
        let name = self.name();
        TABLE.iter().find(|row| row.name == name)
    }

    /// Whether `word` is among its flags, its ACL categories or its tips.
    fn has(&self, word: &str) -> bool {
        let mut words = [2, 6, 7]
            .into_iter()
            .flat_map(|at| self.0.items()[at].items());
        words.any(|one| one == &word)
    }

    fn is_deterministic_read(&self) -> bool {
        self.has("readonly") && !self.has("nondeterministic_output")
    }

    /// Requests of lengths that it accepts. No two arguments are alike, and a count is in place.
    fn samples(&self, keys: Keys) -> Vec<String> {
        let (name, arity) = (self.name().replace('|', " "), self.0.items()[1].int());
        let count_at = match keys {
            Keys::Streams if name == "xread" => return vec![format!("{name} STREAMS a b 0 1")],
            Keys::Streams => return vec![format!("{name} GROUP g c STREAMS a b 0 1")],
            Keys::Counted { at, .. } => at,
            Keys::DestinationAndCounted => 2,
            _ => 0,
        };
        let least = arity.unsigned_abs() as usize;
        let lengths = match (arity > 0, count_at) {
            (true, _) => vec![least],
            (false, 0) => vec![least + 2, least + 4],
            (false, _) => vec![least + 4],
        };
        let sample = |length| {
            let places = name.split(' ').count()..length;
            places.fold(name.clone(), |line, at| match at == count_at {
                true => format!("{line} 2"),
                false => format!("{line} arg{at}"),
            })
        };
        lengths.into_iter().map(sample).collect()
    }

    /// COMMAND GETKEYS leaves out shard channels, which have a key's place and hash slot.
    fn keys_in(&self, sample: &str, client: &mut Client) -> BTreeSet<String> {
        if self.has("@pubsub") {
            let [first, last] = [3, 4].map(|at| self.0.items()[at].int());
            let words = (0..).zip(sample.split(' '));
            let channels =
                words.filter(|&(at, _)| first > 0 && at >= first && (last < 0 || at <= last));
            return channels.map(|(_, word)| word.to_owned()).collect();
        }
        // Redis 7.0 refuses to look for keys in a command without arguments.
        if !sample.contains(' ') {
            return BTreeSet::new();
        }
        match client.call(format!("COMMAND GETKEYS {sample}")) {
            Value::Error(text) if text.contains("no key arguments") => BTreeSet::new(),
            Value::Error(text) => panic!("{sample}: {text}"),
            keys => keys
                .items()
                .iter()
                .map(|key| key.text().to_owned())
                .collect(),
        }
    }
}

fn with_request<T>(line: &str, look: impl Fn(&Request<'_>) -> T) -> T {
    let mut seen = None;
    RequestScanner::for_each(&line.encode(), RequestLimits::NONE, |request, _| {
        seen = Some(look(request));
        false
    });
    seen.expect("a whole request")
}

fn kind_of(line: &str) -> Kind {
    with_request(line, |request| lookup(request).kind_of(request))
}

fn is_among(name: &str, lines: &[&str]) -> bool {
    lines
        .iter()
        .any(|line| line.split(' ').next() == Some(name))
}

/// Fails with the names of all the commands, on any server, for which `is_wrong` holds.
#[track_caller]
fn assert_none(mut is_wrong: impl FnMut(&Listed, &mut Client) -> bool) {
    let mut wrong = Vec::new();
    on_every_flavour(|flavour| {
        let redis = Redis::start(flavour);
        let mut client = redis.client().speaking(Protocol::Resp3);
        let commands = Listed::all(&mut client);
        assert!(commands.len() > 300, "{} commands", commands.len());
        let found = commands.iter().filter(|one| is_wrong(one, &mut client));
        wrong.extend(found.map(|one| format!("{} on {flavour}", one.name())));
    });
    assert!(wrong.is_empty(), "{wrong:?}");
}

#[test]
fn the_writes_that_can_take_memory_are_those_that_a_full_server_refuses() {
    assert_none(|listed, _| {
        let name = listed.name().replace('|', " ");
        let mut with_store = WRITE_ONLY_WITH_STORE.into_iter();
        let line = with_store.find(|line| is_among(&name, &[line]));
        let grows = with_request(line.unwrap_or(&name), |request| {
            lookup(request).growth(request) == Growth::Possible
        });
        grows != (listed.has("denyoom") && listed.has("write") || name == "fcall")
    });
}

#[test]
fn every_row_finds_the_keys_that_the_server_finds() {
    assert_none(|listed, client| {
        // MIGRATE's keys move with its options. A pinned link's barrier covers them unnamed.
        let Some(row) = listed.row().filter(|row| row.name != "migrate") else {
            return false;
        };
        listed.samples(row.keys).iter().any(|sample| {
            let ours: BTreeSet<_> = with_request(sample, |request| {
                let keys = row.keys.of(request);
                keys.map(|key| key.escape_ascii().to_string()).collect()
            });
            ours != listed.keys_in(sample, client)
        })
    });
}

#[test]
fn only_deterministic_reads_are_kept() {
    assert_none(|listed, _| {
        listed.row().is_some_and(|row| {
            matches!(row.kind, Kind::Read(_))
                && !listed.is_deterministic_read()
                && !is_among(row.name, &WRITE_ONLY_WITH_STORE)
        })
    });
    for line in ["sort_ro k BY weight:*", "sort_ro k GET name:*"] {
        assert_eq!(kind_of(line), Kind::Query, "{line}");
    }
}

#[test]
fn every_deterministic_read_of_a_cached_type_is_kept() {
    assert_none(|listed, _| {
        let name = listed.name();
        let is_cached_type = CACHED_TYPES.iter().any(|category| listed.has(category));
        (is_cached_type || is_among(&name, &["exists", "type"]))
            && listed.is_deterministic_read()
            && !is_among(&name, &ABOUT_A_TTL)
            && !matches!(kind_of(&name), Kind::Read(_))
    });
}

#[test]
fn no_write_passes_for_a_read() {
    assert_none(|listed, _| {
        listed.row().is_some_and(|row| {
            let passes = match row.kind {
                Kind::Read(_) | Kind::Query => !is_among(row.name, &WRITE_ONLY_WITH_STORE),
                Kind::Write => row.keys == Keys::None,
                _ => false,
            };
            passes && listed.has("write")
        })
    });
    for line in WRITE_ONLY_WITH_STORE {
        assert_eq!(kind_of(line), Kind::Script, "{line}");
    }
}

#[test]
fn nothing_that_blocks_or_changes_a_connection_shares_a_link() {
    assert_none(|listed, _| {
        let name = listed.name();
        let blocks = listed.has("blocking") || listed.has("@blocking");
        let subscribes = listed.has("@pubsub") && listed.has("noscript");
        let is_unsafe = (blocks && !is_among(&name, &BLOCKING_ONLY_WITH_BLOCK))
            || (listed.has("@connection") && !is_among(&name, &HARMLESS_TO_A_CONNECTION))
            || listed.has("@transaction")
            || listed.has("admin")
            || subscribes;
        is_unsafe && kind_of(&name.replace('|', " ")).can_share_a_link()
    });
    for line in BLOCKING_ONLY_WITH_BLOCK {
        assert_eq!(kind_of(line), Kind::Blocking, "{line}");
    }
    // No flag tells that the first changes its connection, or that the others must not queue.
    for line in ["script debug yes", "script kill", "function kill"] {
        assert!(!kind_of(line).can_share_a_link(), "{line}");
    }
}

#[test]
fn every_row_names_a_real_command() {
    let mut known = BTreeSet::from(UNLISTED.map(str::to_owned));
    for flavour in [Flavour::Redis7, Flavour::Redis8, Flavour::Valkey] {
        for name in Listed::all(&mut Redis::start(flavour).client())
            .iter()
            .map(Listed::name)
        {
            known.extend(
                name.split_once('|')
                    .map(|(container, _)| format!("{container}|*")),
            );
            known.insert(name);
        }
    }
    let names = TABLE.iter().map(|row| row.name);
    let unknown: Vec<_> = names.filter(|name| !known.contains(*name)).collect();
    assert!(unknown.is_empty(), "{unknown:?}");
}
