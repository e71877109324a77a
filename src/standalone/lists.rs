//! Lists.

use super::{
    args::{self, Args, operand, word},
    keyspace::Keyspace,
    reply::{Done, Error, NO_KEY, Out, SYNTAX, error, wrong_arity},
    value::List,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum End {
    Left,
    Right,
}

impl End {
    pub fn parse(arg: &[u8]) -> Result<Self, Error> {
        match word(arg).as_str() {
            "left" => Ok(Self::Left),
            "right" => Ok(Self::Right),
            _ => Err(SYNTAX),
        }
    }

    /// Gives the list's new length.
    pub fn push(self, keys: &mut Keyspace, key: &[u8], items: Args) -> Result<usize, Error> {
        keys.edit(key, |list: &mut List| {
            items.iter().for_each(|item| self.put(list, item));
            list.items().len()
        })
    }

    fn put(self, list: &mut List, item: &[u8]) {
        list.insert(if self == Self::Left { 0 } else { list.items().len() }, item);
    }

    /// Outermost first.
    fn take(self, list: &mut List, count: usize) -> Vec<Box<[u8]>> {
        let len = list.items().len();
        match self {
            Self::Left => list.take(0..count.min(len)),
            Self::Right => list.take(len.saturating_sub(count)..len).into_iter().rev().collect(),
        }
    }
}

pub(super) fn len(keys: &Keyspace, key: &[u8]) -> Result<usize, Error> {
    Ok(keys.get::<List>(key)?.map_or(0, |list| list.items().len()))
}

/// The place that an index means, counted from the end if it is negative.
fn place(index: &[u8], list: &List) -> Result<Option<usize>, Error> {
    let index = args::integer(index)?;
    Ok(args::span((index, index), list.items().len()).next())
}

/// Where `item` is among the first `most` places from one end, nearest first.
fn places<'a>(
    list: Option<&'a List>,
    item: &'a [u8],
    from_right: bool,
    most: usize,
) -> impl Iterator<Item = usize> {
    list.map(List::items).into_iter().flat_map(move |items| {
        let place = move |step| if from_right { items.len() - 1 - step } else { step };
        (0..items.len().min(most)).map(place).filter(move |&at| *items[at] == *item)
    })
}

fn unless_zero(limit: usize) -> usize {
    if limit == 0 { usize::MAX } else { limit }
}

pub(super) fn index(keys: &mut Keyspace, args: Args, out: &mut Out) -> Done {
    let Some(list) = keys.get::<List>(args[1])? else { return out.null() };
    out.maybe(place(args[2], list)?.map(|at| &list.items()[at]))
}

pub(super) fn range(keys: &mut Keyspace, args: Args, out: &mut Out) -> Done {
    let ends = args::ends(args)?;
    let items = keys.get::<List>(args[1])?.map(List::items).into_iter();
    out.array(items.flat_map(|items| items.range(args::span(ends, items.len()))), Out::bulk)
}

pub(super) fn position(keys: &mut Keyspace, args: Args, out: &mut Out) -> Done {
    let (mut rank, mut count, mut most, rest) = (1, None, 0, &mut args[3..].iter());
    while let Some(option) = rest.next() {
        match word(option).as_str() {
            "rank" => rank = args::integer(operand(rest)?)?,
            "count" => count = Some(args::natural(operand(rest)?, "ERR COUNT can't be negative")?),
            "maxlen" => most = args::natural(operand(rest)?, "ERR MAXLEN can't be negative")?,
            _ => return Err(SYNTAX),
        }
        if rank == 0 {
            return Err(error(
                "ERR RANK can't be zero: use 1 to start from the first match, 2 from the second ... or use negative to start from the end of the list",
            ));
        }
    }
    let found = places(keys.get(args[1])?, args[2], rank < 0, unless_zero(most));
    let mut found = found.skip(rank.unsigned_abs() as usize - 1);
    match count {
        Some(count) => out.array(found.take(unless_zero(count)), Out::int),
        None => match found.next() {
            Some(at) => out.int(at),
            None => out.null(),
        },
    }
}

pub(super) fn push_if_exists(keys: &mut Keyspace, args: Args, out: &mut Out, end: End) -> Done {
    out.int(if len(keys, args[1])? == 0 { 0 } else { end.push(keys, args[1], &args[2..])? })
}

pub(super) fn pop(keys: &mut Keyspace, args: Args, out: &mut Out, end: End) -> Done {
    let count = match args {
        [_, _] => None,
        [_, _, count] => Some(args::count(count)?),
        _ => return Err(wrong_arity(&word(args[0]))),
    };
    match (len(keys, args[1])?, count) {
        (0, _) => out.null(),
        (_, None) => out.maybe(keys.edit(args[1], |list| end.take(list, 1))?.pop()),
        (_, Some(0)) => out.raw(b"*0\r\n"),
        (_, Some(count)) => out.array(keys.edit(args[1], |list| end.take(list, count))?, Out::bulk),
    }
}

pub(super) fn shift(keys: &mut Keyspace, args: Args, out: &mut Out, from: End, to: End) -> Done {
    let items = keys.get::<List>(args[1])?.map(List::items);
    let item = items.and_then(|items| if from == End::Left { items.front() } else { items.back() });
    let Some(item) = item.cloned() else { return out.null() };
    // Pushing first keeps a list that moves its only item to itself alive, with its TTL.
    to.push(keys, args[2], &[&item])?;
    keys.edit(args[1], |list| from.take(list, 1))?;
    out.bulk(item)
}

pub(super) fn insert(keys: &mut Keyspace, args: Args, out: &mut Out) -> Done {
    let offset =
        ["before", "after"].iter().position(|side| *side == word(args[2])).ok_or(SYNTAX)?;
    let Some(list) = keys.get::<List>(args[1])? else { return out.int(0) };
    let Some(pivot) = places(Some(list), args[3], false, usize::MAX).next() else {
        return out.int(-1);
    };
    keys.edit(args[1], |list: &mut List| list.insert(pivot + offset, args[4]))?;
    out.int(len(keys, args[1])?)
}

pub(super) fn set(keys: &mut Keyspace, args: Args, out: &mut Out) -> Done {
    let at = place(args[2], keys.get(args[1])?.ok_or(NO_KEY)?)?;
    let at = at.ok_or(error("ERR index out of range"))?;
    keys.edit(args[1], |list: &mut List| list.replace(at, args[3]))?;
    out.ok()
}

pub(super) fn remove(keys: &mut Keyspace, args: Args, out: &mut Out) -> Done {
    let count = args::integer(args[2])?;
    let found = places(keys.get(args[1])?, args[3], count < 0, usize::MAX);
    let mut found: Vec<_> = found.take(unless_zero(count.unsigned_abs() as usize)).collect();
    found.sort_unstable();
    if !found.is_empty() {
        keys.edit(args[1], |list: &mut List| list.remove_at(&found))?;
    }
    out.int(found.len())
}

pub(super) fn trim(keys: &mut Keyspace, args: Args, out: &mut Out) -> Done {
    let (ends, len) = (args::ends(args)?, len(keys, args[1])?);
    let kept = args::span(ends, len);
    if len > 0 {
        keys.edit(args[1], |list: &mut List| [list.take(kept.end..len), list.take(0..kept.start)])?;
    }
    out.ok()
}
