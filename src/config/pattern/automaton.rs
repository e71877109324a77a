//! Follows every way that a pattern could match at once, so nothing is ever tried twice.

use super::syntax::{SEPARATOR, Token};
use crate::config::Invalid;

/// Bit `n` is set when the bytes so far can end just after the `n`th token that takes a byte.
type States = u128;

#[derive(Clone)]
pub struct Automaton {
    /// Each byte's row in `advance`. Bytes that the pattern treats alike share one.
    rows: [u8; 256],
    /// The states that a byte moves on from.
    advance: Vec<States>,
    /// The states that a `*` keeps alive on any byte.
    stars: States,
    /// The states that a part keeps alive on any byte but the separator.
    parts: States,
    end: States,
}

impl Automaton {
    pub fn new(tokens: &[Token]) -> Result<Self, Invalid> {
        const TOO_LONG: Invalid =
            Invalid("has more than 127 characters from its first wildcard to its last");
        let mut by_byte: [States; 256] = [0; 256];
        let (mut stars, mut parts, mut state): (States, States, States) = (0, 0, 1);
        for token in tokens {
            if let Token::Star = token {
                stars |= state;
                continue;
            }
            for byte in (0..=u8::MAX).filter(|&byte| token.can_start_with(byte)) {
                by_byte[usize::from(byte)] |= state;
            }
            state = state.checked_mul(2).ok_or(TOO_LONG)?;
            if let Token::Part = token {
                parts |= state;
            }
        }
        let mut advance = by_byte.to_vec();
        advance.sort_unstable();
        advance.dedup();
        advance.shrink_to_fit();
        let rows = by_byte.map(|states| advance.partition_point(|&row| row < states) as u8);
        Ok(Self { rows, advance, stars, parts, end: state })
    }

    pub fn accepts(&self, bytes: &[u8]) -> bool {
        let mut states: States = 1;
        for &byte in bytes {
            let moving = states & self.advance[usize::from(self.rows[usize::from(byte)])];
            let staying = match byte {
                SEPARATOR => states & self.stars,
                _ => states & (self.stars | self.parts),
            };
            states = (moving << 1) | staying;
            // The rest cannot matter once every way has failed, or one has reached a final `*`.
            if states == 0 || states & self.end & self.stars != 0 {
                break;
            }
        }
        states & self.end != 0
    }
}
