//! Hashes. Their fields have no TTLs here.

use super::{
    args::{self, Args, ScanOptions, word},
    keyspace::Keyspace,
    numbers::{Extended, NOT_A_FLOAT, checked_sum},
    reply::{Done, Error, Out, error, wrong_arity},
    value::Hash,
};
use crate::resp::parse_integer;

type Pairs<'a> = Vec<(&'a [u8], &'a [u8])>;

/// The field that follows the key.
pub(super) fn field<'a>(keys: &'a Keyspace, args: Args) -> Result<Option<&'a [u8]>, Error> {
    Ok(keys.get::<Hash>(args[1])?.and_then(|hash| hash.get(args[2])))
}

pub(super) fn all<'a>(keys: &'a Keyspace, args: Args) -> Result<Pairs<'a>, Error> {
    Ok(keys.get::<Hash>(args[1])?.into_iter().flat_map(Hash::iter).collect())
}

pub(super) fn len(keys: &mut Keyspace, args: Args, out: &mut Out) -> Done {
    out.int(keys.get::<Hash>(args[1])?.map_or(0, |hash| hash.iter().len()))
}

pub(super) fn get_many(keys: &mut Keyspace, args: Args, out: &mut Out) -> Done {
    let hash = keys.get::<Hash>(args[1])?;
    out.array(args[2..].iter().map(|name| hash?.get(name)), Out::maybe)
}

pub(super) fn get_all(keys: &mut Keyspace, args: Args, out: &mut Out) -> Done {
    let pairs = all(keys, args)?;
    out.header(b'%', pairs.len());
    pairs.into_iter().flat_map(<[_; 2]>::from).try_for_each(|text| out.bulk(text))
}

pub(super) fn scan(keys: &mut Keyspace, args: Args, out: &mut Out) -> Done {
    ScanOptions::check_cursor(args[2])?;
    let pairs = all(keys, args)?;
    let scan = ScanOptions::parse(if pairs.is_empty() { &[] } else { &args[3..] }, false)?;
    let found = pairs.into_iter().filter(|(name, _)| scan.matches(name));
    let shown = if scan.no_values { 1 } else { 2 };
    out.last_page(found.flat_map(|(name, value)| [name, value].into_iter().take(shown)))
}

/// Gives the number of new fields.
pub(super) fn set(keys: &mut Keyspace, args: Args) -> Result<usize, Error> {
    let (pairs, []) = args[2..].as_chunks::<2>() else { return Err(wrong_arity(&word(args[0]))) };
    keys.edit(args[1], |hash: &mut Hash| {
        pairs.iter().filter(|[name, value]| hash.set(name, value)).count()
    })
}

pub(super) fn delete(keys: &mut Keyspace, args: Args, out: &mut Out) -> Done {
    let (hash, names) = (keys.get::<Hash>(args[1])?, &args[2..]);
    if !hash.is_some_and(|hash| names.iter().any(|name| hash.get(name).is_some())) {
        return out.int(0);
    }
    let remove = |hash: &mut Hash| names.iter().filter_map(|name| hash.remove(name)).count();
    out.int(keys.edit(args[1], remove)?)
}

pub(super) fn add(keys: &mut Keyspace, args: Args, out: &mut Out) -> Done {
    let amount = args::integer(args[3])?;
    let old = field(keys, args)?.map_or(Some(0), parse_integer);
    let sum = checked_sum(old.ok_or(error("ERR hash value is not an integer"))?, amount)?;
    keys.edit(args[1], |hash: &mut Hash| hash.set(args[2], sum.to_string().as_bytes()))?;
    out.int(sum)
}

pub(super) fn add_float(keys: &mut Keyspace, args: Args, out: &mut Out) -> Done {
    let amount = Extended::parse(args[3]).ok_or(NOT_A_FLOAT)?;
    if !amount.is_finite() {
        return Err(error("ERR value is NaN or Infinity"));
    }
    let old = field(keys, args)?.map_or(Some(Extended::ZERO), Extended::parse);
    let sum = old.ok_or(error("ERR hash value is not a float"))?.plus(amount)?;
    keys.edit(args[1], |hash: &mut Hash| hash.set(args[2], sum.as_bytes()))?;
    out.bulk(sum)
}
