//! The table `[status]`.

use std::fmt;

use ring::digest::{SHA256, digest};

use super::{ConfigError, Invalid, section::Section};

const TOKEN_LENGTHS: std::ops::RangeInclusive<usize> = 16..=512;
const MOST_AUDITS: u32 = 1000;

#[derive(Clone, Debug)]
pub struct StatusSettings {
    /// With one, key names are shown to whoever has it. Without, they are shown to loopback.
    pub token: Option<Token>,
    /// How many hits to recheck each second, at most. Zero is off.
    pub audits_per_second: u32,
}

impl StatusSettings {
    pub(super) fn read(mut section: Section) -> Result<Self, ConfigError> {
        let token = section.get("token", Token::parse)?;
        let audits_per_second = section.get("audits_per_second", audits)?.unwrap_or(0);
        section.finish()?;
        Ok(Self { token, audits_per_second })
    }
}

/// Only its digest is kept, so the time that a comparison takes tells nothing of the token.
#[derive(Clone, PartialEq, Eq)]
pub struct Token(Vec<u8>);

impl Token {
    pub fn of(text: &str) -> Self {
        Self(digest(&SHA256, text.trim().as_bytes()).as_ref().to_vec())
    }

    fn parse(text: &str) -> Result<Self, Invalid> {
        let text = text.trim();
        match TOKEN_LENGTHS.contains(&text.len()) && text.bytes().all(|c| c.is_ascii_graphic()) {
            true => Ok(Self::of(text)),
            false => Err(Invalid("expected 16 to 512 ASCII characters, with no spaces")),
        }
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("***")
    }
}

fn audits(text: &str) -> Result<u32, Invalid> {
    match text.trim().parse() {
        Ok(count @ ..=MOST_AUDITS) => Ok(count),
        _ => Err(Invalid("expected a whole number from 0, which is off, to 1000")),
    }
}
