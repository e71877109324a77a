//! What leases ask of Redis, as commands and scripts.
//!
//! A script that guards a fill declares the cache key alone. While a cluster's slot is being moved,
//! a command with several keys gets TRYAGAIN unless all of them exist. This way the fill goes where
//! the app's own commands would, and a marker that is on the other node counts as gone.

use std::{sync::LazyLock, time::Duration};

use bytes::Bytes;
use redis::Script;

use super::names::Companion::{Lock, Marker, Stale};
use crate::{
    control::Call,
    resp::{Frame, write},
};

static CLAIM: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("claim.lua")));
/// Setting a marker's TTL to what it was changes nothing, but Redis announces it.
static WAKE: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "if ARGV[1] ~= '0' then redis.call('SELECT', ARGV[1]) end
         redis.call('PEXPIRE', KEYS[1], math.max(redis.call('PTTL', KEYS[1]), 1))",
    )
});
/// The generation of a key that its origin does not have.
pub const NOT_FOUND: &str = "404";
// These run inside a client's transaction, where a missing script could not be loaded.
const CHECK: &[u8] = include_bytes!("check.lua");
const MAKE_ROOM: &[u8] = include_bytes!("make_room.lua");
const TRIAL: &[u8] = b"redis.call('GET', KEYS[2]) return redis.call('DEL', KEYS[1])";
const VOID_IF_GONE: &[u8] =
    b"if redis.pcall('PTTL', KEYS[1]) == -2 then redis.pcall('DEL', ARGV[1]) end return 1";

pub struct ClaimTerms {
    /// Zero to leave the lock alone.
    pub lease: Duration,
    pub memory: Duration,
    /// A key with less than this left to live counts as due for a refill.
    pub due_within: Duration,
    pub locks_always: bool,
}

/// Whether the key is missing, its generation, its value's digest, and the lock's ballot.
pub type ClaimReply = (bool, String, String, String, i64);

pub fn claim(db: u32, key: &[u8], token: &str, terms: &ClaimTerms) -> Call {
    terms.added_to(Call::script(&CLAIM, &[key, &Marker.of(key), &Lock { db }.of(key)]), db, token)
}

/// A claim that touches the marker alone, for a key whose PTTL is `left`. It must take no lock.
pub fn claim_marker(db: u32, key: &[u8], token: &str, terms: &ClaimTerms, left: i64) -> Call {
    terms.added_to(Call::script(&CLAIM, &[&Marker.of(key)[..]; 3]), db, token).arg(left)
}

impl ClaimTerms {
    fn added_to(&self, call: Call, db: u32, token: &str) -> Call {
        let spans = [self.lease, self.memory, self.due_within].map(|span| span.as_millis() as u64);
        call.arg(db).arg(token).arg(&spans).arg(u8::from(self.locks_always))
    }
}

pub fn wake_waiters(db: u32, key: &[u8]) -> Call {
    Call::script(&WAKE, &[&Marker.of(key)]).arg(db)
}

/// The keys whose removal voids a key's lease and its stale copy.
pub fn companions(key: &[u8]) -> Vec<Bytes> {
    vec![Marker.of(key), Stale.of(key)]
}

#[derive(Default)]
pub struct Check<'a> {
    pub generation: &'a str,
    /// The share of its TTL that the key loses.
    pub ttl_cut: f64,
    pub longest_ttl: Option<Duration>,
    pub stale: Option<Duration>,
    /// The marker goes afterwards, which voids every other fill.
    pub voids_others: bool,
    /// How many items were pushed onto a list that should have had none.
    pub items: usize,
    /// For SET NX: a value that is not this one was there before, and stays.
    pub only_value: Option<&'a [u8]>,
}

/// Follows a fill in its transaction, and answers 1 if it is kept.
pub fn check(key: &[u8], check: &Check<'_>) -> Bytes {
    let millis = |span: Option<Duration>| span.unwrap_or_default().as_millis().to_string();
    let (marker, stale) = (Marker.of(key), Stale.of(key));
    let terms = [
        (1.0 - check.ttl_cut).to_string(),
        millis(check.longest_ttl),
        millis(check.stale),
        u8::from(check.voids_others).to_string(),
        check.items.to_string(),
    ];
    let mut command = vec![b"EVAL", CHECK, b"1", key, &marker, &stale, check.generation.as_bytes()];
    command.extend(terms.iter().map(String::as_bytes).chain(check.only_value));
    write::encoded(&command)
}

pub fn make_room(key: &[u8], generation: &str, digest: &str) -> Bytes {
    let (marker, generation, digest) = (Marker.of(key), generation.as_bytes(), digest.as_bytes());
    write::encoded(&[b"EVAL", MAKE_ROOM, b"1", key, &marker, generation, digest])
}

/// Goes ahead of a fill's later part, and fails its check if the earlier parts are gone.
pub fn void_if_gone(key: &[u8]) -> Bytes {
    write::encoded(&[b"EVAL", VOID_IF_GONE, b"1", key, &Marker.of(key)])
}

/// What a checked fill does, to a key that does not exist, to learn whether a user has the rights.
pub fn trial(key: &[u8]) -> (Vec<u8>, usize) {
    let script = write::encoded(&[b"EVAL", TRIAL, b"3", key, &Marker.of(key), &Stale.of(key)]);
    ([write::encoded(&[b"MULTI"]), script, write::encoded(&[b"EXEC"])].concat(), 3)
}

/// An error from a full or busy server says nothing about rights.
pub fn is_trial_refused(replies: &[Bytes]) -> bool {
    let mut frames =
        replies.iter().flat_map(|reply| [Frame(reply)].into_iter().chain(Frame(reply).items()));
    // A refused EXEC gives its cause inside an EXECABORT.
    let refusals = ["NOPERM", "ERR", "EXECABORT Transaction discarded because of: NOPERM"];
    frames.any(|frame| refusals.iter().any(|start| frame.is_error_starting(start)))
}
