//! Reads arguments, with Redis's error for each kind.

use std::ops::Range;

use super::reply::{Error, SYNTAX, error, unavailable};
use crate::{config::Pattern, resp::parse_integer};

/// A whole request, the command's name first. The table has checked its length.
pub(super) type Args<'a> = &'a [&'a [u8]];

const DBS: usize = 16;
/// An error quotes no more of an argument than this.
const QUOTED: usize = 128;

/// An option's name in lower case, to match on or to quote.
pub(super) fn word(arg: &[u8]) -> String {
    quoted(arg).to_ascii_lowercase()
}

pub(super) fn quoted(arg: &[u8]) -> String {
    String::from_utf8_lossy(&arg[..arg.len().min(QUOTED)]).into_owned()
}

/// The value that must follow an option.
pub(super) fn operand<'a>(rest: &mut std::slice::Iter<'_, &'a [u8]>) -> Result<&'a [u8], Error> {
    rest.next().copied().ok_or(SYNTAX)
}

pub(super) fn integer(arg: &[u8]) -> Result<i64, Error> {
    parse_integer(arg).ok_or(error("ERR value is not an integer or out of range"))
}

pub(super) fn natural(arg: &[u8], otherwise: &'static str) -> Result<usize, Error> {
    parse_integer(arg).and_then(|number| number.try_into().ok()).ok_or(error(otherwise))
}

pub(super) fn count(arg: &[u8]) -> Result<usize, Error> {
    natural(arg, "ERR value is out of range, must be positive")
}

pub(super) fn db_index(arg: &[u8]) -> Result<usize, Error> {
    let index = i32::try_from(integer(arg)?).or(Err(error(
        "ERR value is out of range, value must between -2147483648 and 2147483647",
    )))?;
    let index = usize::try_from(index).ok().filter(|&index| index < DBS);
    index.ok_or(error("ERR DB index is out of range"))
}

/// The items from `start` to `end`, both included, where a negative index counts from the end.
pub(super) fn span((start, end): (i64, i64), len: usize) -> Range<usize> {
    let absolute = |index: i64| if index < 0 { index + len as i64 } else { index };
    let end = absolute(end).saturating_add(1).clamp(0, len as i64);
    absolute(start).clamp(0, end) as usize..end as usize
}

pub(super) fn ends(args: Args) -> Result<(i64, i64), Error> {
    Ok((integer(args[2])?, integer(args[3])?))
}

/// The options of SCAN and HSCAN. One call returns everything, which COUNT allows.
#[derive(Default)]
pub(super) struct ScanOptions {
    pattern: Option<Pattern>,
    pub kind: Option<String>,
    pub no_values: bool,
}

impl ScanOptions {
    pub fn check_cursor(cursor: &[u8]) -> Result<(), Error> {
        quoted(cursor).parse::<u64>().map(drop).or(Err(error("ERR invalid cursor")))
    }

    pub fn parse(options: Args, of_keys: bool) -> Result<Self, Error> {
        let (mut scan, rest) = (Self::default(), &mut options.iter());
        while let Some(option) = rest.next() {
            match word(option).as_str() {
                "match" => scan.pattern = Some(glob(operand(rest)?)?),
                "count" if integer(operand(rest)?)? > 0 => {}
                "type" if of_keys => scan.kind = Some(word(operand(rest)?)),
                "novalues" if !of_keys => scan.no_values = true,
                _ => return Err(SYNTAX),
            }
        }
        Ok(scan)
    }

    pub fn matches(&self, name: &[u8]) -> bool {
        self.pattern.as_ref().is_none_or(|pattern| pattern.matches(name))
    }
}

/// A rule's pattern is a glob once its braces are escaped.
pub(super) fn glob(arg: &[u8]) -> Result<Pattern, Error> {
    let (mut text, mut escaped) = (String::new(), false);
    for c in str::from_utf8(arg).map_err(|_| unavailable("a pattern that is not UTF-8"))?.chars() {
        text.extend((c == '{' && !escaped).then_some('\\').into_iter().chain([c]));
        escaped = c == '\\' && !escaped;
    }
    text.parse().map_err(|why| format!("ERR nearside: pattern: {why}").into())
}
