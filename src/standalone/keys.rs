//! Commands for a key of any type.

use super::{
    args::{self, Args, ScanOptions, operand, quoted, word},
    keyspace::Keyspace,
    reply::{Done, Error, NO_KEY, Out, SYNTAX, error},
};

const SAME_KEY: Error = error("ERR source and destination objects are the same");

/// How a command gives a time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Unit {
    millis: i64,
    from_now: bool,
}

impl Unit {
    pub const EX: Self = Self { millis: 1000, from_now: true };
    pub const PX: Self = Self { millis: 1, from_now: true };
    pub const EXAT: Self = Self { millis: 1000, from_now: false };
    pub const PXAT: Self = Self { millis: 1, from_now: false };

    /// The Unix millisecond that `time` means, which must be `least` or more.
    pub fn deadline(self, time: &[u8], least: i64, now: i64, command: &[u8]) -> Result<i64, Error> {
        let time = Some(args::integer(time)?).filter(|&time| time >= least);
        let deadline =
            time.and_then(|time| time.checked_mul(self.millis)?.checked_add(self.zero(now)));
        Ok(deadline
            .ok_or_else(|| format!("ERR invalid expire time in '{}' command", word(command)))?)
    }

    fn zero(self, now: i64) -> i64 {
        if self.from_now { now } else { 0 }
    }
}

pub(super) fn exists(keys: &mut Keyspace, args: Args, out: &mut Out) -> Done {
    out.int(args[1..].iter().filter_map(|key| keys.entry(key)).count())
}

pub(super) fn delete(keys: &mut Keyspace, args: Args, out: &mut Out) -> Done {
    out.int(args[1..].iter().filter_map(|key| keys.remove(key)).count())
}

pub(super) fn kind(keys: &mut Keyspace, args: Args, out: &mut Out) -> Done {
    out.status(keys.entry(args[1]).map_or("none", |entry| entry.value.kind()))
}

pub(super) fn matching(keys: &mut Keyspace, args: Args, out: &mut Out) -> Done {
    let pattern = args::glob(args[1])?;
    out.array(keys.iter().map(|(key, _)| key).filter(|key| pattern.matches(key)), Out::bulk)
}

pub(super) fn scan(keys: &mut Keyspace, args: Args, out: &mut Out) -> Done {
    ScanOptions::check_cursor(args[1])?;
    let scan = ScanOptions::parse(&args[2..], true)?;
    let found = keys.iter().filter(|(key, entry)| {
        scan.matches(key) && scan.kind.as_ref().is_none_or(|kind| kind == entry.value.kind())
    });
    out.last_page(found.map(|(key, _)| key))
}

/// Whether the key was renamed.
pub(super) fn rename(keys: &mut Keyspace, args: Args, replace: bool) -> Result<bool, Error> {
    keys.entry(args[1]).ok_or(NO_KEY)?;
    let renames = args[1] != args[2] && (replace || keys.entry(args[2]).is_none());
    if let Some(entry) = renames.then(|| keys.remove(args[1])).flatten() {
        keys.put(args[2], entry);
    }
    Ok(renames)
}

pub(super) fn copy(keys: &mut Keyspace, args: Args, out: &mut Out) -> Done {
    let (mut db, mut replace, rest) = (keys.db, false, &mut args[3..].iter());
    while let Some(option) = rest.next() {
        match word(option).as_str() {
            "db" => db = args::db_index(operand(rest)?)?,
            "replace" => replace = true,
            _ => return Err(SYNTAX),
        }
    }
    if (db, args[2]) == (keys.db, args[1]) {
        return Err(SAME_KEY);
    }
    let Some(entry) = keys.entry(args[1]) else { return out.flag(false) };
    keys.has_room(entry.bytes(args[2]))?;
    let entry = entry.clone();
    keys.db = db;
    let copies = replace || keys.entry(args[2]).is_none();
    if copies {
        keys.put(args[2], entry);
    }
    out.flag(copies)
}

pub(super) fn move_to_db(keys: &mut Keyspace, args: Args, out: &mut Out) -> Done {
    let (from, to) = (keys.db, args::db_index(args[2])?);
    if from == to {
        return Err(SAME_KEY);
    }
    keys.db = to;
    let is_free = keys.entry(args[1]).is_none();
    keys.db = from;
    let Some(entry) = is_free.then(|| keys.remove(args[1])).flatten() else {
        return out.flag(false);
    };
    keys.db = to;
    keys.put(args[1], entry);
    out.flag(true)
}

pub(super) fn flush(keys: &mut Keyspace, args: Args, out: &mut Out, only: Option<usize>) -> Done {
    match args {
        [_] => {}
        [_, mode] if matches!(word(mode).as_str(), "sync" | "async") => {}
        _ => return Err(SYNTAX),
    }
    keys.flush(|db| only.is_none_or(|only| only == db));
    out.ok()
}

pub(super) fn ttl(keys: &mut Keyspace, args: Args, out: &mut Out, unit: Unit) -> Done {
    let left = |at: i64| (at - unit.zero(keys.now)).saturating_add(unit.millis / 2) / unit.millis;
    out.int(keys.entry(args[1]).map_or(-2, |entry| entry.expires.map_or(-1, left)))
}

pub(super) fn expire(keys: &mut Keyspace, args: Args, out: &mut Out, unit: Unit) -> Done {
    let [mut nx, mut xx, mut gt, mut lt] = [false; 4];
    for option in &args[3..] {
        match word(option).as_str() {
            "nx" => nx = true,
            "xx" => xx = true,
            "gt" => gt = true,
            "lt" => lt = true,
            _ => Err(format!("ERR Unsupported option {}", quoted(option)))?,
        }
    }
    if nx && (xx || gt || lt) {
        return Err(error("ERR NX and XX, GT or LT options at the same time are not compatible"));
    }
    if gt && lt {
        return Err(error("ERR GT and LT options at the same time are not compatible"));
    }
    let new = unit.deadline(args[2], i64::MIN, keys.now, args[0])?;
    let applies = keys.entry(args[1]).is_some_and(|entry| match entry.expires {
        Some(old) => !(nx || (gt && new <= old) || (lt && new >= old)),
        None => !(xx || gt),
    });
    if applies {
        keys.set_expiry(args[1], Some(new));
    }
    out.flag(applies)
}

pub(super) fn persist(keys: &mut Keyspace, args: Args, out: &mut Out) -> Done {
    let expires = keys.entry(args[1]).is_some_and(|entry| entry.expires.is_some());
    if expires {
        keys.set_expiry(args[1], None);
    }
    out.flag(expires)
}
