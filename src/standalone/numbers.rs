//! Fractions, read and printed as Redis does.

use rustc_apfloat::{Float, ieee::X87DoubleExtended};

use super::reply::{Error, error};
use crate::resp::parse_integer;

pub(super) const NOT_A_FLOAT: Error = error("ERR value is not a valid float");
const MAX_TEXT: usize = 5 * 1024;

/// A number that overflows, or vanishes to zero, is none.
pub(super) fn float(text: &[u8]) -> Option<f64> {
    let number: f64 = str::from_utf8(text).ok()?.parse().ok()?;
    let mut digits = text.iter().take_while(|byte| !b"eE".contains(byte));
    let is_lost =
        (number.is_infinite() || number == 0.0) && digits.any(|d| matches!(d, b'1'..=b'9'));
    (!number.is_nan() && !is_lost).then_some(number)
}

pub(super) fn score_text(score: f64) -> String {
    if score.fract() == 0.0 && score.abs() <= (1u64 << 62) as f64 {
        return (score as i64).to_string();
    }
    let short = format!("{score:e}");
    let Some((digits, exponent)) = short.split_once('e') else { return short };
    let exponent = parse_integer(exponent.as_bytes()).unwrap_or(0);
    let last_place = exponent + 1 - digits.bytes().filter(u8::is_ascii_digit).count() as i64;
    match (-6..8).contains(&last_place) || exponent.abs() < 4 {
        true => score.to_string(),
        false => format!("{digits}e{exponent:+}"),
    }
}

/// Redis adds to a string in C's `long double`, so that 1.1 and 0.1 make 1.2. This is x86-64's.
#[derive(Clone, Copy)]
pub(super) struct Extended(X87DoubleExtended);

impl Extended {
    pub const ZERO: Self = Self(X87DoubleExtended::ZERO);

    pub fn parse(text: &[u8]) -> Option<Self> {
        let text = str::from_utf8(text).ok().filter(|text| text.len() < MAX_TEXT)?;
        text.parse::<f64>().ok().filter(|number| !number.is_nan())?;
        match text.contains(|c: char| c.is_ascii_digit()) {
            true => text.parse().ok().map(Self).filter(|number| number.is_finite()),
            false => Some(Self(X87DoubleExtended::INFINITY)),
        }
    }

    pub fn is_finite(self) -> bool {
        self.0.is_finite()
    }

    /// The sum to 17 decimals, without trailing zeros.
    pub fn plus(self, other: Self) -> Result<String, Error> {
        const ONE: u128 = 10u128.pow(17);
        /// The exponent at which the lowest of the 64 bits is worth one.
        const WHOLE: u32 = 16383 + 63;
        let sum = (self.0 + other.0).value;
        if !sum.is_finite() {
            return Err(error("ERR increment would produce NaN or Infinity"));
        }
        let (bits, exponent) = (sum.to_bits() as u64, (sum.to_bits() >> 64) as u32 & 0x7fff);
        if exponent >= WHOLE {
            return Ok(format!("{sum:MAX_TEXT$.MAX_TEXT$}"));
        }
        let (exact, shift) = (u128::from(bits) * ONE, (WHOLE - exponent).min(127));
        let scaled = (exact + (1 << (shift - 1)) - 1 + (exact >> shift & 1)) >> shift;
        let sign = if sum.is_negative() && scaled > 0 { "-" } else { "" };
        let text = format!("{sign}{}.{:017}", scaled / ONE, scaled % ONE);
        Ok(text.trim_end_matches('0').trim_end_matches('.').to_owned())
    }
}

pub(super) fn checked_sum(a: i64, b: i64) -> Result<i64, Error> {
    a.checked_add(b).ok_or(error("ERR increment or decrement would overflow"))
}
