//! The two ways in which servers print coordinates.

use std::io::Write;

use super::query::parse_number;

/// How a server prints coordinates. Versions do not tell, so see [`Dialect::detect`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// Seventeen decimals without trailing zeros, as in Redis 7 and Valkey.
    Fixed,
    /// The fewest digits that parse back to the same double, as in Redis 8.
    Shortest,
}

impl Dialect {
    /// The dialect of a coordinate pair from a real GEOPOS or WITHCOORD reply. `None`, which is
    /// rare, means that this pair does not tell.
    pub fn detect(lon: &[u8], lat: &[u8]) -> Option<Self> {
        [lon, lat].into_iter().find_map(|text| {
            let degrees =
                parse_number(text).filter(|value| (1e-6..=180.0).contains(&value.abs()))?;
            let matches = |dialect: Self| {
                let mut ours = Vec::new();
                dialect.write(degrees, &mut ours);
                ours == text
            };
            match (matches(Self::Fixed), matches(Self::Shortest)) {
                (true, false) => Some(Self::Fixed),
                (false, true) => Some(Self::Shortest),
                _ => None,
            }
        })
    }

    /// Prints a coordinate of a finest cell's centre, so at least a millionth of a degree.
    pub(super) fn write(self, degrees: f64, out: &mut Vec<u8>) {
        // Writing to a `Vec` cannot fail.
        let _ = match self {
            Self::Fixed => return write_fixed(degrees, out),
            Self::Shortest if degrees.abs() < 1e-3 => write!(out, "{degrees:e}"),
            Self::Shortest => write!(out, "{degrees}"),
        };
    }
}

/// Integer arithmetic gives the digits of `{:.17}` several times faster, which patches need.
fn write_fixed(degrees: f64, out: &mut Vec<u8>) {
    const SCALE: u64 = 10u64.pow(17);
    let bits = degrees.abs().to_bits();
    let (mantissa, shift) = (bits & ((1 << 52) - 1) | 1 << 52, 1075 - (bits >> 52));
    let exact = u128::from(mantissa) * u128::from(SCALE);
    let half_to_even = (1 << (shift - 1)) - 1 + (exact >> shift & 1);
    let scaled = ((exact + half_to_even) >> shift) as u64;

    if degrees < 0.0 {
        out.push(b'-');
    }
    let mut digits = itoa::Buffer::new();
    out.extend_from_slice(digits.format(scaled / SCALE).as_bytes());
    let decimals = digits.format(SCALE + scaled % SCALE)[1..].trim_end_matches('0');
    if !decimals.is_empty() {
        out.push(b'.');
        out.extend_from_slice(decimals.as_bytes());
    }
}

#[cfg(test)]
mod tests {
    use super::super::cell::Cell;
    use super::*;

    fn text(dialect: Dialect, degrees: f64) -> String {
        let mut out = Vec::new();
        dialect.write(degrees, &mut out);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn fixed_digits_equal_the_standard_librarys() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let mut index = || ((1 << 25) + (rng.i32(-(1 << 25)..1 << 25) >> rng.u8(..26))) as u32;
            let centre = Cell { x: index(), y: index(), step: 26 }.centre();
            for degrees in [centre.lon, centre.lat] {
                assert_eq!(
                    text(Dialect::Fixed, degrees),
                    format!("{degrees:.17}").trim_end_matches('0')
                );
            }
        }
    }

    #[test]
    fn shortest_digits_take_an_exponent_near_zero() {
        assert_eq!(text(Dialect::Shortest, 2.682209014892578e-6), "2.682209014892578e-6");
    }

    #[test]
    fn a_reply_shows_its_dialect() {
        assert_eq!(Dialect::detect(b"13.36138933897018433", b"1"), Some(Dialect::Fixed));
        assert_eq!(Dialect::detect(b"180", b"13.361389338970184"), Some(Dialect::Shortest));
        assert_eq!(Dialect::detect(b"180", b"0"), None);
    }
}
