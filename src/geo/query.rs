//! The arguments of a search. Whatever is not plainly valid is left to the server.

use super::sphere::Position;

/// How a search command lays out its arguments. A read-only form is laid out like its sibling.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// GEOSEARCH.
    Search,
    /// GEORADIUS and GEORADIUS_RO.
    Radius,
    /// GEORADIUSBYMEMBER and GEORADIUSBYMEMBER_RO.
    RadiusByMember,
}

/// A search that the server would accept.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Query<'a> {
    pub(super) origin: Origin<'a>,
    pub(super) shape: Shape,
    pub(super) order: Option<Order>,
    /// `usize::MAX` without COUNT.
    pub(super) count: usize,
    pub(super) any: bool,
    pub(super) with: With,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Origin<'a> {
    Position(Position),
    Member { name: &'a [u8], hint: Option<f64> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Order {
    Nearest,
    Farthest,
}

/// What each item of the reply holds besides the member's name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct With {
    pub distance: bool,
    pub hash: bool,
    pub coordinates: bool,
}

/// Sizes are in the query's `unit`, which is given in metres.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Shape {
    Circle { radius: f64, unit: f64 },
    Box { width: f64, height: f64, unit: f64 },
}

impl Shape {
    pub fn unit(self) -> f64 {
        let (Self::Circle { unit, .. } | Self::Box { unit, .. }) = self;
        unit
    }

    /// Half the width and half the height, in metres.
    pub fn half_extent(self) -> (f64, f64) {
        match self {
            Self::Circle { radius, unit } => (radius * unit, radius * unit),
            Self::Box { width, height, unit } => (unit * (width / 2.0), unit * (height / 2.0)),
        }
    }

    /// Metres from the centre to the farthest corner, on a flat map.
    pub fn reach(self) -> f64 {
        match self {
            Self::Circle { radius, unit } => radius * unit,
            Self::Box { width, height, unit } => {
                let (x, y) = (width / 2.0, height / 2.0);
                (x * x + y * y).sqrt() * unit
            }
        }
    }
}

impl<'a> Query<'a> {
    /// Parses the arguments that follow the key. `None` means "forward the command".
    pub fn parse(form: Form, args: impl IntoIterator<Item = &'a [u8]>) -> Option<Self> {
        let args = &mut args.into_iter();
        let (mut origin, mut shape) = match form {
            Form::Search => (None, None),
            Form::Radius => (Some(position(args)?), Some(circle(args)?)),
            Form::RadiusByMember => (Some(member(args)?), Some(circle(args)?)),
        };
        let (mut order, mut count, mut any, mut with) = (None, None, false, With::default());
        while let Some(option) = args.next() {
            let is = |name: &str| option.eq_ignore_ascii_case(name.as_bytes());
            // The fixed forms start with an origin and a shape, so a second one is a repeat.
            let repeated = match option.len() {
                3 if is("asc") => order.replace(Order::Nearest).is_some(),
                4 if is("desc") => order.replace(Order::Farthest).is_some(),
                3 if is("any") => std::mem::replace(&mut any, true),
                5 if is("count") => count.replace(parse_count(args.next()?)?).is_some(),
                5 if is("bybox") => shape.replace(rectangle(args)?).is_some(),
                8 if is("byradius") => shape.replace(circle(args)?).is_some(),
                8 if is("withdist") => std::mem::replace(&mut with.distance, true),
                8 if is("withhash") => std::mem::replace(&mut with.hash, true),
                9 if is("withcoord") => std::mem::replace(&mut with.coordinates, true),
                10 if is("fromlonlat") => origin.replace(position(args)?).is_some(),
                10 if is("frommember") => origin.replace(member(args)?).is_some(),
                _ => return None,
            };
            if repeated {
                return None;
            }
        }
        match (count, any) {
            (None, true) => return None,
            (Some(_), false) => order = order.or(Some(Order::Nearest)),
            _ => {}
        }
        Some(Self {
            origin: origin?,
            shape: shape?,
            order,
            count: count.unwrap_or(usize::MAX),
            any,
            with,
        })
    }

    /// The position that the search starts from, if it does not start from a member.
    pub fn position(&self) -> Option<Position> {
        if let Origin::Position(position) = self.origin { Some(position) } else { None }
    }

    /// The member that the search starts from, if it does not start from a position.
    pub fn member(&self) -> Option<&'a [u8]> {
        match self.origin {
            Origin::Member { name, .. } => Some(name),
            Origin::Position(_) => None,
        }
    }

    /// Says where to look for that member. A hint only picks the tile to load, so one that has
    /// gone stale cannot make an answer wrong.
    pub fn hint_score(&mut self, score: f64) {
        if let Origin::Member { hint, .. } = &mut self.origin {
            *hint = Some(score);
        }
    }
}

/// A longitude and a latitude as GEOADD takes them, if every server would read them alike.
pub fn parse_position(lon: &[u8], lat: &[u8]) -> Option<Position> {
    Some(Position { lon: parse_number(lon)?, lat: parse_number(lat)? })
        .filter(|position| position.is_valid())
}

/// Metres in the named unit.
pub(super) fn parse_unit(name: &[u8]) -> Option<f64> {
    [("m", 1.0), ("km", 1000.0), ("ft", 0.3048), ("mi", 1609.34)]
        .into_iter()
        .find_map(|(unit, metres)| name.eq_ignore_ascii_case(unit.as_bytes()).then_some(metres))
}

/// Servers disagree on hexadecimal, infinite, very long and barely representable numbers.
pub(super) fn parse_number(text: &[u8]) -> Option<f64> {
    let digits = text.strip_prefix(b"-").unwrap_or(text);
    if text.len() > 64 || !digits.first()?.is_ascii_digit() || !digits.last()?.is_ascii_digit() {
        return None;
    }
    let number: f64 = str::from_utf8(text).ok()?.parse().ok()?;
    let is_plain_zero = || digits.iter().all(|byte| b"0.".contains(byte));
    ((1e-30..1e30).contains(&number.abs()) || is_plain_zero()).then_some(number)
}

fn parse_count(text: &[u8]) -> Option<usize> {
    if !matches!(text.first()?, b'1'..=b'9') {
        return None;
    }
    let count: i64 = str::from_utf8(text).ok()?.parse().ok()?;
    count.try_into().ok()
}

fn length(text: &[u8]) -> Option<f64> {
    parse_number(text).filter(|length| length.is_sign_positive())
}

fn position<'a>(args: &mut impl Iterator<Item = &'a [u8]>) -> Option<Origin<'a>> {
    parse_position(args.next()?, args.next()?).map(Origin::Position)
}

fn member<'a>(args: &mut impl Iterator<Item = &'a [u8]>) -> Option<Origin<'a>> {
    args.next().map(|name| Origin::Member { name, hint: None })
}

fn circle<'a>(args: &mut impl Iterator<Item = &'a [u8]>) -> Option<Shape> {
    Some(Shape::Circle { radius: length(args.next()?)?, unit: parse_unit(args.next()?)? })
}

fn rectangle<'a>(args: &mut impl Iterator<Item = &'a [u8]>) -> Option<Shape> {
    Some(Shape::Box {
        width: length(args.next()?)?,
        height: length(args.next()?)?,
        unit: parse_unit(args.next()?)?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(form: Form, text: &str) -> Option<Query<'_>> {
        Query::parse(form, text.split(' ').map(str::as_bytes))
    }

    #[test]
    fn every_form_spells_the_same_search() {
        let search = parse(Form::Search, "count 3 ByRadius 2 KM FROMLONLAT 1e-05 -7.5");
        assert!(search.is_some());
        assert_eq!(search, parse(Form::Radius, "0.00001 -7.5 2 km ASC COUNT 3"));
        let by_member = parse(Form::RadiusByMember, "asc 0 m");
        assert_eq!(by_member.and_then(|query| query.member()), Some(&b"asc"[..]));
        assert_eq!(by_member, parse(Form::Search, "FROMMEMBER asc BYRADIUS 0 m"));
    }

    #[test]
    fn errors_stores_and_odd_spellings_are_forwarded() {
        for options in [
            "STORE k",
            "ANY",
            "COUNT",
            "COUNT 0",
            "COUNT 01",
            "COUNT +1",
            "COUNT 9223372036854775808",
            "ASC DESC",
            "BYBOX 1 1 m",
            "FROMMEMBER a",
        ] {
            assert_eq!(parse(Form::Radius, &format!("1 2 3 m {options}")), None, "{options}");
        }
        for args in [
            "181 0 1 m",
            "0 85.06 1 m",
            "0 0 -1 m",
            "0 0 1 yd",
            "0 0 1",
            "0x1 0 1 m",
            "0 0 inf m",
            "nan 0 1 m",
            "1e-400 0 1 m",
            "0 0 1e400 m",
            " 0 1 m",
        ] {
            assert_eq!(parse(Form::Radius, args), None, "{args}");
        }
        assert_eq!(parse(Form::Search, "FROMLONLAT 1 2 ASC"), None);
        assert_eq!(parse(Form::Search, "BYBOX 1 2 m ASC"), None);
    }
}
