//! Key patterns: Redis's globs over bytes, plus `{name}` parts.

mod automaton;
mod likeness;
mod parts;
mod syntax;
#[cfg(test)]
mod tests;

use std::fmt;
use std::str::FromStr;

use self::automaton::Automaton;
pub use self::parts::{Parts, Template};
use self::syntax::Token;
use super::Invalid;

/// Matches in time proportional to the key's length, whatever the pattern.
#[derive(Clone)]
pub struct Pattern {
    text: Box<str>,
    prefix: Box<[u8]>,
    middle: Middle,
    suffix: Box<[u8]>,
}

/// What lies between the literal ends. Most patterns need no automaton.
#[derive(Clone)]
enum Middle {
    Nothing,
    Anything,
    Automaton(Box<Automaton>),
}

impl Pattern {
    pub fn matches(&self, key: &[u8]) -> bool {
        // Rules with no prefix are all tried, and this spares most of them two calls.
        if self.suffix.last().is_some_and(|last| key.last() != Some(last)) {
            return false;
        }
        let rest = key.strip_prefix(&*self.prefix);
        let Some(middle) = rest.and_then(|rest| rest.strip_suffix(&*self.suffix)) else {
            return false;
        };
        match &self.middle {
            Middle::Nothing => middle.is_empty(),
            Middle::Anything => true,
            Middle::Automaton(automaton) => automaton.accepts(middle),
        }
    }

    /// As it was written.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The bytes that every matching key starts with.
    pub fn prefix(&self) -> &[u8] {
        &self.prefix
    }
}

impl FromStr for Pattern {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let tokens = syntax::tokens(text.as_bytes())?;
        let prefix: Box<[u8]> = tokens.iter().map_while(Token::literal).collect();
        let rest = &tokens[prefix.len()..];
        let mut suffix: Box<[u8]> = rest.iter().rev().map_while(Token::literal).collect();
        suffix.reverse();
        let middle = match &rest[..rest.len() - suffix.len()] {
            [] => Middle::Nothing,
            [Token::Star] => Middle::Anything,
            tokens => Middle::Automaton(Box::new(Automaton::new(tokens)?)),
        };
        Ok(Self { text: text.into(), prefix, middle, suffix })
    }
}

impl fmt::Debug for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}
