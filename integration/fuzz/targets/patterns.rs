//! A pattern decides which keys may be shed or deleted, and its parts go into an origin's URL.

#![no_main]

use libfuzzer_sys::arbitrary::{self, Arbitrary};
use libfuzzer_sys::fuzz_target;
use nearside::config::{Pattern, Template};

#[derive(Arbitrary, Debug)]
enum Case<'a> {
    /// A pattern whose meaning is known, a text for each of its pieces, and any other key.
    Built(Vec<(Piece, &'a [u8])>, &'a [u8]),
    Typed(&'a str),
}

#[derive(Arbitrary, Debug)]
enum Piece {
    Literal(u8),
    Separator,
    Star,
    Any,
    Class { negated: bool, members: [u8; 2] },
    Range(u8, u8),
    Part,
}

fuzz_target!(|case: Case<'_>| match case {
    Case::Built(pieces, other) => check_built(&pieces, other),
    Case::Typed(text) => check_typed(text),
});

fn ascii(byte: u8) -> u8 {
    byte & 0x7f
}

impl Piece {
    fn spelled(&self, place: usize) -> String {
        let escaped = |byte: u8| format!("\\{}", char::from(ascii(byte)));
        match *self {
            Self::Literal(byte) if b"*?[\\{".contains(&ascii(byte)) => escaped(byte),
            Self::Literal(byte) => char::from(ascii(byte)).into(),
            Self::Separator => ":".into(),
            Self::Star => "*".into(),
            Self::Any => "?".into(),
            Self::Class { negated, members } => {
                let sign = if negated { "^" } else { "" };
                format!("[{sign}{}]", members.map(escaped).concat())
            }
            Self::Range(from, to) => format!("[{}-{}]", letter(from) as char, letter(to) as char),
            Self::Part => format!("{{p{place}}}"),
        }
    }

    fn takes(&self, bytes: &[u8]) -> bool {
        match (self, bytes) {
            (Self::Star, _) | (Self::Any, [_]) | (Self::Separator, b":") => true,
            (Self::Part, [_, ..]) => !bytes.contains(&b':'),
            (Self::Literal(literal), [byte]) => ascii(*literal) == *byte,
            (Self::Class { negated, members }, [byte]) => {
                members.map(ascii).contains(byte) != *negated
            }
            (Self::Range(from, to), [byte]) => {
                let (from, to) = (letter(*from), letter(*to));
                (from.min(to)..=from.max(to)).contains(byte)
            }
            _ => false,
        }
    }

    /// Something that it takes, made from `text` where that is easy.
    fn example(&self, text: &[u8]) -> Vec<u8> {
        let text = &text[..text.len().min(4)];
        let byte = || (0..=u8::MAX).find(|byte| self.takes(&[*byte]));
        match self.takes(text) {
            true => text.to_vec(),
            false => byte().into_iter().collect(),
        }
    }
}

fn letter(byte: u8) -> u8 {
    b'a' + byte % 26
}

fn by_definition(pieces: &[(Piece, &[u8])], key: &[u8]) -> bool {
    let mut ends = vec![0];
    for (piece, _) in pieces {
        let is_end = |&end: &usize| {
            let mut starts = ends.iter().filter(|&&start| start <= end);
            starts.any(|&start| piece.takes(&key[start..end]))
        };
        ends = (0..=key.len()).filter(is_end).collect();
    }
    ends.contains(&key.len())
}

fn check_built(pieces: &[(Piece, &[u8])], other: &[u8]) {
    let spelled = pieces.iter().enumerate().map(|(at, p)| p.0.spelled(at));
    let text: String = spelled.collect();
    let Ok(pattern) = text.parse::<Pattern>() else {
        return assert!(!(1..128).contains(&pieces.len()), "{text:?} is refused");
    };
    let examples: Vec<_> = pieces.iter().map(|(p, text)| p.example(text)).collect();
    let key = examples.concat();
    assert!(pattern.matches(&key) && key.starts_with(pattern.prefix()));

    // Keys that are nearly right are the ones that tell matchers apart.
    let (other, middle) = (&other[..other.len().min(8)], key.len() / 2);
    let (start, end) = key.split_at(middle);
    let near = [start, other, end.get(1..).unwrap_or_default()].concat();
    for key in [other, start, &near].into_iter().filter(|k| k.len() < 32) {
        assert_eq!(pattern.matches(key), by_definition(pieces, key), "{text:?}");
    }

    let Ok(parts) = pattern.parts() else { return };
    for (place, ((piece, _), example)) in pieces.iter().zip(&examples).enumerate() {
        let (name, is_part) = (format!("p{place}"), matches!(piece, Piece::Part));
        let expected = is_part.then_some(&example[..]);
        assert_eq!(parts.get(&key, &name), expected, "{text:?}");
        let is_found = parts.get(&near, &name).is_some();
        assert_eq!(is_found, is_part && pattern.matches(&near), "{text:?}");
    }
}

/// The first line is a pattern or a template, and the second a key.
fn check_typed(text: &str) {
    let (text, key) = text.split_once('\n').unwrap_or((text, text));
    let template: Template = text.parse().expect("any text is a template");
    let mut fill = |_, name: &str, out: &mut String| {
        out.push_str(&format!("{{{name}}}"));
        Ok::<_, ()>(())
    };
    assert_eq!(template.render(&mut fill), Ok(text.replace("\\{", "{")));

    let Ok(pattern) = text.parse::<Pattern>() else {
        return;
    };
    let (key, matches) = (key.as_bytes(), pattern.matches(key.as_bytes()));
    assert!(!matches || key.starts_with(pattern.prefix()));
    if !text.contains(['*', '?', '[', '\\', '{']) {
        assert_eq!(matches, key == text.as_bytes());
    }
    let Ok(parts) = pattern.parts() else { return };
    for name in template.names().filter(|name| parts.has(name)) {
        let part = parts.get(key, name);
        assert_eq!(part.is_some(), matches);
        assert!(part.is_none_or(|part| !part.is_empty() && !part.contains(&b':')));
    }
}
