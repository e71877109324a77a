//! Sorted sets, as far as places and tiles need them.

use super::{
    args::{self, Args, operand, word},
    keyspace::Keyspace,
    numbers::{NOT_A_FLOAT, float},
    reply::{Done, Error, Out, SYNTAX, error, unavailable},
    value::ZSet,
};

pub(super) fn score(keys: &Keyspace, key: &[u8], name: &[u8]) -> Result<Option<f64>, Error> {
    Ok(keys.get::<ZSet>(key)?.and_then(|set| set.score(name)))
}

pub(super) fn len(keys: &mut Keyspace, args: Args, out: &mut Out) -> Done {
    out.int(keys.get(args[1])?.map_or(0, ZSet::len))
}

/// The least and the greatest score that the bounds allow.
fn scores(min: &[u8], max: &[u8]) -> Result<(f64, f64), Error> {
    let bound = |text: &[u8], inward: fn(f64) -> f64| match text.strip_prefix(b"(") {
        Some(text) => float(text).map(|open| (inward(open), inward(open) == open)),
        None => float(text).map(|closed| (closed, false)),
    };
    match (bound(min, f64::next_up), bound(max, f64::next_down)) {
        (Some((min, false)), Some((max, false))) => Ok((min, max)),
        // Nothing lies beyond infinity.
        (Some(_), Some(_)) => Ok((1.0, 0.0)),
        _ => Err(error("ERR min or max is not a float")),
    }
}

pub(super) fn count(keys: &mut Keyspace, args: Args, out: &mut Out) -> Done {
    let (min, max) = scores(args[2], args[3])?;
    out.int(keys.get::<ZSet>(args[1])?.map_or(0, |set| set.between(min, max).count()))
}

/// `fixed` says whether the range is of scores and whether it is reversed, if the name does.
pub(super) fn range(
    keys: &mut Keyspace,
    args: Args,
    out: &mut Out,
    fixed: Option<(bool, bool)>,
) -> Done {
    let (mut by_score, mut reversed) = fixed.unwrap_or_default();
    let (mut with_scores, mut limit, rest) = (false, (0, -1), &mut args[4..].iter());
    while let Some(option) = rest.next() {
        match (word(option).as_str(), fixed) {
            ("withscores", _) => with_scores = true,
            ("limit", _) if rest.len() >= 2 => {
                limit = (args::integer(operand(rest)?)?, args::integer(operand(rest)?)?);
            }
            ("byscore", None) if !by_score => by_score = true,
            ("rev", None) if !reversed => reversed = true,
            ("bylex", None) => return Err(unavailable("BYLEX")),
            _ => return Err(SYNTAX),
        }
    }
    let (skip, take, (min, max)) = if by_score {
        let (min, max) = if reversed { (args[3], args[2]) } else { (args[2], args[3]) };
        let unless_negative = |number: i64| number.try_into().unwrap_or(usize::MAX);
        (unless_negative(limit.0), unless_negative(limit.1), scores(min, max)?)
    } else if limit.1 == -1 {
        let ranks = args::span(args::ends(args)?, keys.get(args[1])?.map_or(0, ZSet::len));
        (ranks.start, ranks.len(), (f64::NEG_INFINITY, f64::INFINITY))
    } else {
        return Err(error(
            "ERR syntax error, LIMIT is only supported in combination with either BYSCORE or BYLEX",
        ));
    };
    let mut members = keys.get::<ZSet>(args[1])?.into_iter().flat_map(|set| set.between(min, max));
    let members =
        std::iter::from_fn(|| if reversed { members.next_back() } else { members.next() });
    out.array(members.skip(skip).take(take), |out, (name, score)| {
        if !with_scores {
            return out.bulk(name);
        }
        out.header(b'*', 2);
        out.bulk(name)?;
        out.score(Some(score))
    })
}

/// The options of ZADD and GEOADD.
#[derive(Default)]
pub(super) struct Adding {
    pub nx: bool,
    pub xx: bool,
    gt: bool,
    lt: bool,
    ch: bool,
    incr: bool,
}

impl Adding {
    /// The options, and the arguments after them.
    pub fn parse(mut args: Args, of_zadd: bool) -> (Self, Args) {
        let mut adding = Self::default();
        while let [option, rest @ ..] = args {
            match (word(option).as_str(), of_zadd) {
                ("nx", _) => adding.nx = true,
                ("xx", _) => adding.xx = true,
                ("ch", _) => adding.ch = true,
                ("gt", true) => adding.gt = true,
                ("lt", true) => adding.lt = true,
                ("incr", true) => adding.incr = true,
                _ => break,
            }
            args = rest;
        }
        (adding, args)
    }

    pub fn add(
        &self,
        keys: &mut Keyspace,
        key: &[u8],
        members: Vec<(f64, &[u8])>,
        out: &mut Out,
    ) -> Done {
        let (mut count, mut last) = (0, None);
        for (given, name) in members {
            let old = score(keys, key, name)?;
            let new = given + old.filter(|_| self.incr).unwrap_or(0.0);
            if new.is_nan() && !self.nx {
                return Err(error("ERR resulting score is not a number (NaN)"));
            }
            let skips = |old| self.nx || (self.gt && new <= old) || (self.lt && new >= old);
            last = Some(new).filter(|_| !old.map_or(self.xx, skips));
            if last.is_some() && last != old {
                keys.edit(key, |set: &mut ZSet| set.set(name, new))?;
                count += usize::from(old.is_none() || self.ch);
            }
        }
        if self.incr { out.score(last) } else { out.int(count) }
    }
}

pub(super) fn add(keys: &mut Keyspace, args: Args, out: &mut Out) -> Done {
    let (adding, rest) = Adding::parse(&args[2..], true);
    let (pairs @ [_, ..], []) = rest.as_chunks::<2>() else { return Err(SYNTAX) };
    let Adding { nx, xx, gt, lt, incr, .. } = adding;
    if nx && xx {
        return Err(error("ERR XX and NX options at the same time are not compatible"));
    }
    if u8::from(nx) + u8::from(gt) + u8::from(lt) > 1 {
        return Err(error("ERR GT, LT, and/or NX options at the same time are not compatible"));
    }
    if incr && pairs.len() > 1 {
        return Err(error("ERR INCR option supports a single increment-element pair"));
    }
    let members: Option<_> =
        pairs.iter().map(|&[score, name]| Some((float(score)?, name))).collect();
    adding.add(keys, args[1], members.ok_or(NOT_A_FLOAT)?, out)
}

/// Gives the number of members removed.
pub(super) fn remove(
    keys: &mut Keyspace,
    key: &[u8],
    names: &[impl AsRef<[u8]>],
) -> Result<usize, Error> {
    let names = names.iter().map(AsRef::as_ref);
    match keys.get::<ZSet>(key)? {
        Some(set) if names.clone().any(|name| set.score(name).is_some()) => {
            keys.edit(key, |set: &mut ZSet| names.filter(|name| set.remove(name)).count())
        }
        _ => Ok(0),
    }
}

pub(super) fn remove_by_score(keys: &mut Keyspace, args: Args, out: &mut Out) -> Done {
    let (min, max) = scores(args[2], args[3])?;
    let members = keys.get::<ZSet>(args[1])?.into_iter().flat_map(|set| set.between(min, max));
    let names: Vec<_> = members.map(|(name, _)| name.to_vec()).collect();
    out.int(remove(keys, args[1], &names)?)
}
