//! From a pattern's text to its tokens.

use std::ops::RangeInclusive;

use crate::config::Invalid;

/// Ends a named part.
pub const SEPARATOR: u8 = b':';

pub enum Token {
    Literal(u8),
    /// One byte: `[a-z]`, `[^a-z]`, or `?`, which excludes nothing.
    Class {
        negated: bool,
        ranges: Vec<RangeInclusive<u8>>,
    },
    /// `*`: any bytes, or none.
    Star,
    /// `{name}`: one or more bytes other than the separator.
    Part,
}

impl Token {
    pub fn literal(&self) -> Option<u8> {
        match self {
            Self::Literal(byte) => Some(*byte),
            _ => None,
        }
    }

    pub fn can_start_with(&self, byte: u8) -> bool {
        match self {
            Self::Literal(literal) => *literal == byte,
            Self::Class { negated, ranges } => {
                ranges.iter().any(|range| range.contains(&byte)) != *negated
            }
            Self::Star => true,
            Self::Part => byte != SEPARATOR,
        }
    }
}

pub fn tokens(mut text: &[u8]) -> Result<Vec<Token>, Invalid> {
    if text.is_empty() {
        return Err(Invalid("expected a pattern, such as user:*"));
    }
    let mut tokens = Vec::new();
    loop {
        let (token, rest) = match text {
            [] => return Ok(tokens),
            [b'*', rest @ ..] => (Token::Star, rest),
            [b'?', rest @ ..] => (Token::Class { negated: true, ranges: Vec::new() }, rest),
            [b'[', b'^', rest @ ..] => class(true, rest)?,
            [b'[', rest @ ..] => class(false, rest)?,
            [b'{', rest @ ..] => match after_name(rest) {
                Some(rest) => (Token::Part, rest),
                None => (Token::Literal(b'{'), rest),
            },
            [b'\\', byte, rest @ ..] | [byte, rest @ ..] => (Token::Literal(*byte), rest),
        };
        tokens.push(token);
        text = rest;
    }
}

fn class(negated: bool, mut text: &[u8]) -> Result<(Token, &[u8]), Invalid> {
    let mut ranges = Vec::new();
    loop {
        let (from, to, rest) = match text {
            [] => {
                return Err(Invalid(
                    r"a [ is never closed; write \[ for the character, and \- for a dash before ]",
                ));
            }
            [b']', rest @ ..] => return Ok((Token::Class { negated, ranges }, rest)),
            [b'\\', byte, rest @ ..] => (byte, byte, rest),
            [from, b'-', to, rest @ ..] => (from, to, rest),
            [byte, rest @ ..] => (byte, byte, rest),
        };
        // Redis takes a range's ends in either order.
        ranges.push(*from.min(to)..=*from.max(to));
        text = rest;
    }
}

/// What follows `name}`. Braces around anything but a name are literal, as in a hash tag.
fn after_name(text: &[u8]) -> Option<&[u8]> {
    let in_name = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    let (name, rest) = text.split_at(text.iter().position(|byte| !in_name(byte))?);
    if name.first()?.is_ascii_digit() {
        return None;
    }
    rest.strip_prefix(b"}")
}
