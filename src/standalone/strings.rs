//! Strings and counters.

use super::{
    args::{self, Args, operand, word},
    keys::Unit,
    keyspace::{Entry, Keyspace},
    numbers::{Extended, NOT_A_FLOAT, checked_sum},
    reply::{Done, Error, Out, SYNTAX, error, unavailable, wrong_arity},
    value::Value,
};

const MAX_LEN: usize = 512 << 20;

fn string<'a>(keys: &'a Keyspace, key: &[u8]) -> Result<Option<&'a [u8]>, Error> {
    Ok(keys.get::<Vec<u8>>(key)?.map(Vec::as_slice))
}

pub(super) fn get(keys: &mut Keyspace, args: Args, out: &mut Out) -> Done {
    out.maybe(string(keys, args[1])?)
}

pub(super) fn get_many(keys: &mut Keyspace, args: Args, out: &mut Out) -> Done {
    out.array(args[1..].iter().map(|key| string(keys, key).ok().flatten()), Out::maybe)
}

pub(super) fn len(keys: &mut Keyspace, args: Args, out: &mut Out) -> Done {
    out.int(string(keys, args[1])?.unwrap_or_default().len())
}

pub(super) fn get_range(keys: &mut Keyspace, args: Args, out: &mut Out) -> Done {
    let (start, end) = args::ends(args)?;
    let value = string(keys, args[1])?.unwrap_or_default();
    // Unlike a list's, a range that ends before the start takes the first byte.
    let end = if start < 0 && start > end { end } else { end.max(-(value.len() as i64)) };
    out.bulk(&value[args::span((start, end), value.len())])
}

pub(super) fn get_and_delete(keys: &mut Keyspace, args: Args, out: &mut Out) -> Done {
    get(keys, args, out)?;
    keys.remove(args[1]);
    Ok(())
}

/// The options of SET and GETEX. An option may be repeated, but not joined by a rival.
#[derive(Default)]
struct Options<'a> {
    must_exist: Option<bool>,
    get: bool,
    time: Option<(Unit, &'a [u8])>,
    /// KEEPTTL for SET, and PERSIST for GETEX.
    timeless: bool,
}

impl<'a> Options<'a> {
    fn parse(options: Args<'a>, of_set: bool) -> Result<Self, Error> {
        let (mut all, rest) = (Self::default(), &mut options.iter());
        while let Some(option) = rest.next() {
            let mut time = |unit| {
                let old = all.time.replace((unit, operand(rest)?));
                Ok::<_, Error>(old.is_some_and(|(old, _)| old != unit))
            };
            let clashes = match (word(option).as_str(), of_set) {
                ("ex", _) => time(Unit::EX)?,
                ("px", _) => time(Unit::PX)?,
                ("exat", _) => time(Unit::EXAT)?,
                ("pxat", _) => time(Unit::PXAT)?,
                ("nx", true) => all.must_exist.replace(false) == Some(true),
                ("xx", true) => all.must_exist.replace(true) == Some(false),
                ("get", true) => {
                    all.get = true;
                    false
                }
                ("keepttl", true) | ("persist", false) => {
                    all.timeless = true;
                    false
                }
                ("ifeq" | "ifne" | "ifdeq" | "ifdne", true) => {
                    return Err(unavailable("a SET that compares values"));
                }
                _ => true,
            };
            if clashes || (all.timeless && all.time.is_some()) {
                return Err(SYNTAX);
            }
        }
        Ok(all)
    }

    fn deadline(&self, now: i64, command: &[u8]) -> Result<Option<i64>, Error> {
        self.time.map(|(unit, time)| unit.deadline(time, 1, now, command)).transpose()
    }
}

pub(super) fn get_and_expire(keys: &mut Keyspace, args: Args, out: &mut Out) -> Done {
    let options = Options::parse(&args[2..], false)?;
    get(keys, args, out)?;
    let Some(old) = keys.entry(args[1]).map(|entry| entry.expires) else { return Ok(()) };
    let new = options.deadline(keys.now, args[0])?;
    if new.is_some() || (options.timeless && old.is_some()) {
        keys.set_expiry(args[1], new);
    }
    Ok(())
}

pub(super) fn set(keys: &mut Keyspace, args: Args, out: &mut Out) -> Done {
    let options = Options::parse(&args[3..], true)?;
    let deadline = options.deadline(keys.now, args[0])?;
    let old = keys.entry(args[1]).map(|entry| entry.expires);
    let sets = options.must_exist.is_none_or(|must| must == old.is_some());
    match (options.get, sets) {
        (true, _) => get(keys, args, out)?,
        (false, true) => out.ok()?,
        (false, false) => out.null()?,
    }
    if sets {
        let expires = if options.timeless { old.flatten() } else { deadline };
        keys.put(args[1], Entry { value: Value::String(args[2].to_vec()), expires });
    }
    Ok(())
}

/// Whether the keys were set.
pub(super) fn set_many(keys: &mut Keyspace, args: Args, replace: bool) -> Result<bool, Error> {
    let (pairs, []) = args[1..].as_chunks::<2>() else { return Err(wrong_arity(&word(args[0]))) };
    let sets = replace || pairs.iter().all(|[key, _]| keys.entry(key).is_none());
    for [key, value] in pairs.iter().filter(|_| sets) {
        keys.put(key, Entry { value: Value::String(value.to_vec()), expires: None });
    }
    Ok(sets)
}

pub(super) fn append(keys: &mut Keyspace, args: Args, out: &mut Out) -> Done {
    let end = string(keys, args[1])?.unwrap_or_default().len();
    out.int(overwrite(keys, args[1], end, args[2])?)
}

pub(super) fn set_range(keys: &mut Keyspace, args: Args, out: &mut Out) -> Done {
    let at = args::integer(args[2])?.try_into().or(Err(error("ERR offset is out of range")))?;
    match args[3] {
        b"" => len(keys, args, out),
        bytes => out.int(overwrite(keys, args[1], at, bytes)?),
    }
}

/// Gives the string's new length.
fn overwrite(keys: &mut Keyspace, key: &[u8], at: usize, bytes: &[u8]) -> Result<usize, Error> {
    let (old, end) = (string(keys, key)?.unwrap_or_default().len(), at + bytes.len());
    if end > MAX_LEN {
        return Err(error("ERR string exceeds maximum allowed size (proto-max-bulk-len)"));
    }
    keys.has_room(end.saturating_sub(old))?;
    keys.edit(key, |value: &mut Vec<u8>| {
        value.resize(old.max(end), 0);
        value[at..end].copy_from_slice(bytes);
        value.len()
    })
}

/// Adds `sign` times the amount, which is one unless given.
pub(super) fn add(keys: &mut Keyspace, args: Args, out: &mut Out, sign: i64) -> Done {
    let amount = args.get(2).map_or(Ok(1), |amount| args::integer(amount))?;
    let amount = amount.checked_mul(sign).ok_or(error("ERR decrement would overflow"))?;
    let sum = checked_sum(string(keys, args[1])?.map_or(Ok(0), args::integer)?, amount)?;
    keys.edit(args[1], |value: &mut Vec<u8>| *value = sum.to_string().into())?;
    out.int(sum)
}

pub(super) fn add_float(keys: &mut Keyspace, args: Args, out: &mut Out) -> Done {
    let old = string(keys, args[1])?.map_or(Some(Extended::ZERO), Extended::parse);
    let (old, amount) = old.zip(Extended::parse(args[2])).ok_or(NOT_A_FLOAT)?;
    let sum = old.plus(amount)?;
    out.bulk(&sum)?;
    keys.edit(args[1], |value: &mut Vec<u8>| *value = sum.into())
}
