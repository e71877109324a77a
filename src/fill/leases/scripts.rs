//! What leases ask of Redis, as commands and scripts.

use std::{sync::LazyLock, time::Duration};

use bytes::Bytes;
use redis::{Script, ScriptInvocation};

use super::names::Companion::{Lock, Marker, Stale};
use crate::resp::{Frame, write};

static CLAIM: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("claim.lua")));
static VOID: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "if ARGV[1] ~= '0' then redis.call('SELECT', ARGV[1]) end
         for _, name in ipairs(KEYS) do redis.call('DEL', name) end",
    )
});
/// Setting a marker's TTL to what it was changes nothing, but Redis announces it.
static WAKE: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "if ARGV[1] ~= '0' then redis.call('SELECT', ARGV[1]) end
         redis.call('PEXPIRE', KEYS[1], math.max(redis.call('PTTL', KEYS[1]), 1))",
    )
});
static VERIFY: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "if ARGV[1] ~= '0' then redis.call('SELECT', ARGV[1]) end
         if redis.call('GET', KEYS[2]) == ARGV[2] then return 1 end
         if ARGV[3] == '1' then redis.call('DEL', KEYS[1]) end
         return 0",
    )
});
/// The generation of a key that its origin does not have.
pub const NOT_FOUND: &str = "404";
// These run inside a client's transaction, where a missing script could not be loaded.
const CHECK: &[u8] = include_bytes!("check.lua");
const MAKE_ROOM: &[u8] = include_bytes!("make_room.lua");
const VOID_IF_GONE: &[u8] =
    b"if redis.pcall('PTTL', KEYS[1]) == -2 then redis.call('DEL', KEYS[2]) end return 1";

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

pub fn claim(db: u32, key: &[u8], token: &str, terms: &ClaimTerms) -> ScriptInvocation<'static> {
    let mut script = CLAIM.key(key);
    script.key(&Marker.of(key)[..]).key(&Lock { db }.of(key)[..]).arg(db).arg(token);
    for duration in [terms.lease, terms.memory, terms.due_within] {
        script.arg(duration.as_millis() as u64);
    }
    script.arg(u8::from(terms.locks_always));
    script
}

pub fn wake_waiters(db: u32, key: &[u8]) -> ScriptInvocation<'static> {
    let mut script = WAKE.key(&Marker.of(key)[..]);
    script.arg(db);
    script
}

/// The keys whose removal voids a key's lease and its stale copy.
pub fn companions(key: &[u8]) -> Vec<Bytes> {
    vec![Marker.of(key), Stale.of(key)]
}

pub fn voided_names(keys: &[Bytes]) -> impl Iterator<Item = Bytes> {
    keys.iter().flat_map(|key| companions(key))
}

pub fn void(db: u32, keys: &[Bytes]) -> ScriptInvocation<'static> {
    let mut script = VOID.arg(db);
    voided_names(keys).for_each(|name| _ = script.key(&name[..]));
    script
}

/// Whether the key's marker still holds `generation`. With `evicts`, the key is deleted if not.
pub fn verify(db: u32, key: &[u8], generation: &str, evicts: bool) -> ScriptInvocation<'static> {
    let mut script = VERIFY.key(key);
    script.key(&Marker.of(key)[..]).arg(db).arg(generation).arg(u8::from(evicts));
    script
}

pub struct Check<'a> {
    pub generation: &'a str,
    /// The share of its TTL that the key keeps.
    pub ttl_share: f64,
    pub stale: Option<Duration>,
    /// For SET NX: a value that is not this one was there before, and stays.
    pub only_value: Option<&'a [u8]>,
}

/// Follows a fill in its transaction, and answers 1 if it is kept.
pub fn check(key: &[u8], check: &Check<'_>) -> Bytes {
    let (marker, stale) = (Marker.of(key), Stale.of(key));
    let (share, window) =
        (check.ttl_share.to_string(), check.stale.unwrap_or_default().as_millis().to_string());
    let mut command = vec![
        b"EVAL",
        CHECK,
        b"3",
        key,
        &marker,
        &stale,
        check.generation.as_bytes(),
        share.as_bytes(),
        window.as_bytes(),
    ];
    command.extend(check.only_value);
    write::encoded(&command)
}

pub fn make_room(key: &[u8], generation: &str, digest: &str) -> Bytes {
    write::encoded(&[
        b"EVAL",
        MAKE_ROOM,
        b"2",
        key,
        &Marker.of(key),
        generation.as_bytes(),
        digest.as_bytes(),
    ])
}

/// Goes ahead of a fill's later part, and fails its check if the earlier parts are gone.
pub fn void_if_gone(key: &[u8]) -> Bytes {
    write::encoded(&[b"EVAL", VOID_IF_GONE, b"2", key, &Marker.of(key)])
}

/// A checked fill of a key that does not exist, to learn whether a user has the rights for one.
pub fn trial() -> (Vec<u8>, usize) {
    let check = check(
        b"nearside:trial",
        &Check { generation: "none", ttl_share: 1.0, stale: None, only_value: None },
    );
    ([write::encoded(&[b"MULTI"]), check, write::encoded(&[b"EXEC"])].concat(), 3)
}

/// An error from a full or busy server says nothing about rights.
pub fn is_trial_refused(replies: &[Bytes]) -> bool {
    let mut frames =
        replies.iter().flat_map(|reply| [Frame(reply)].into_iter().chain(Frame(reply).items()));
    frames.any(|frame| frame.is_error_starting("NOPERM") || frame.is_error_starting("ERR"))
}
