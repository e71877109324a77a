//! Parsed RESP2 and RESP3 frames. This parser shares nothing with the sidecar's.

use std::fmt;
use std::io::{self, BufRead};

/// One frame. Nothing is lost in parsing, so equal values came from equal bytes.
///
/// A value compares with `"text"` (a simple or bulk string) and with an integer.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Value {
    Simple(String),
    Error(String),
    Int(i64),
    Bulk(Vec<u8>),
    Array(Vec<Value>),
    /// `$-1`
    NullBulk,
    /// `*-1`
    NullArray,
    /// `_`
    Null,
    Bool(bool),
    Double(String),
    BigNumber(String),
    /// With its `txt:` prefix.
    Verbatim(Vec<u8>),
    /// Keys and values in turn, as in the RESP2 form.
    Map(Vec<Value>),
    Set(Vec<Value>),
    Push(Vec<Value>),
    /// The attributes, and the reply that they describe.
    Attributed(Vec<Value>, Box<Value>),
}

impl Value {
    /// Parses exactly one frame.
    #[track_caller]
    pub fn parse(mut bytes: &[u8]) -> Self {
        let value = Self::read(&mut bytes, &mut Vec::new()).expect("a whole frame");
        assert!(bytes.is_empty(), "bytes follow the frame {value:?}");
        value
    }

    /// Reads one frame, and appends its bytes to `raw`.
    pub(crate) fn read(input: &mut impl BufRead, raw: &mut Vec<u8>) -> io::Result<Self> {
        let (kind, line) = read_header(input, raw)?;
        let length = || usize::try_from(integer(&line)?).map_err(|_| malformed(&line));
        Ok(match (kind, line.as_str()) {
            (b'+', _) => Self::Simple(line),
            (b'-', _) => Self::Error(line),
            (b':', _) => Self::Int(integer(&line)?),
            (b',', _) => Self::Double(line),
            (b'(', _) => Self::BigNumber(line),
            (b'#', "t" | "f") => Self::Bool(line == "t"),
            (b'_', "") => Self::Null,
            (b'$', "-1") => Self::NullBulk,
            (b'*', "-1") => Self::NullArray,
            (b'$', _) => Self::Bulk(read_blob(input, raw, length()?)?),
            (b'=', _) => Self::Verbatim(read_blob(input, raw, length()?)?),
            (b'*', _) => Self::Array(read_items(input, raw, length()?)?),
            (b'~', _) => Self::Set(read_items(input, raw, length()?)?),
            (b'>', _) => Self::Push(read_items(input, raw, length()?)?),
            (b'%', _) => Self::Map(read_items(input, raw, 2 * length()?)?),
            (b'|', _) => Self::Attributed(
                read_items(input, raw, 2 * length()?)?,
                Box::new(Self::read(input, raw)?),
            ),
            _ => return Err(malformed(&format!("{}{line}", char::from(kind)))),
        })
    }

    /// Whether this is any of the three nulls.
    pub fn is_nil(&self) -> bool {
        matches!(self, Self::Null | Self::NullBulk | Self::NullArray)
    }

    pub fn is_error(&self) -> bool {
        matches!(self, Self::Error(_))
    }

    /// The error's text, without the `-`.
    #[track_caller]
    pub fn error(&self) -> &str {
        match self {
            Self::Error(text) => text,
            _ => panic!("expected an error, got {self:?}"),
        }
    }

    #[track_caller]
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Simple(text) | Self::Double(text) | Self::BigNumber(text) => text.as_bytes(),
            Self::Bulk(bytes) => bytes,
            Self::Verbatim(bytes) => &bytes["txt:".len()..],
            _ => panic!("expected a string, got {self:?}"),
        }
    }

    #[track_caller]
    pub fn text(&self) -> &str {
        str::from_utf8(self.bytes()).expect("UTF-8 text")
    }

    /// An integer reply, or a string that holds an integer.
    #[track_caller]
    pub fn int(&self) -> i64 {
        match self {
            Self::Int(number) => *number,
            _ => self.text().parse().expect("an integer"),
        }
    }

    #[track_caller]
    pub fn items(&self) -> &[Value] {
        match self {
            Self::Array(items) | Self::Map(items) | Self::Set(items) | Self::Push(items) => items,
            _ => panic!("expected an aggregate, got {self:?}"),
        }
    }

    /// Looks `name` up in a map, or in the flat array that stands for one in RESP2.
    #[track_caller]
    pub fn field(&self, name: &str) -> &Value {
        match self.items().chunks_exact(2).find(|pair| pair[0] == name) {
            Some(pair) => &pair[1],
            None => panic!("no field {name} in {self:?}"),
        }
    }
}

fn read_header(input: &mut impl BufRead, raw: &mut Vec<u8>) -> io::Result<(u8, String)> {
    let start = raw.len();
    input.read_until(b'\n', raw)?;
    match &raw[start..] {
        // Latin-1 gives each byte its own character: error texts may quote binary arguments.
        [kind, line @ .., b'\r', b'\n'] => {
            Ok((*kind, line.iter().map(|&b| char::from(b)).collect()))
        }
        line @ [.., b'\n'] => Err(malformed(&line.escape_ascii().to_string())),
        _ => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}

fn read_blob(input: &mut impl BufRead, raw: &mut Vec<u8>, length: usize) -> io::Result<Vec<u8>> {
    let mut blob = vec![0; length + 2];
    input.read_exact(&mut blob)?;
    raw.extend_from_slice(&blob);
    if !blob.ends_with(b"\r\n") {
        return Err(malformed("a string that does not end in CRLF"));
    }
    blob.truncate(length);
    Ok(blob)
}

fn read_items(input: &mut impl BufRead, raw: &mut Vec<u8>, count: usize) -> io::Result<Vec<Value>> {
    (0..count).map(|_| Value::read(input, raw)).collect()
}

/// Accepts only the spelling that Redis uses, which keeps parsing lossless.
fn integer(text: &str) -> io::Result<i64> {
    text.parse()
        .ok()
        .filter(|number: &i64| number.to_string() == text)
        .ok_or_else(|| malformed(text))
}

fn malformed(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("not RESP: {what}"))
}

impl PartialEq<&str> for Value {
    fn eq(&self, text: &&str) -> bool {
        matches!(self, Self::Simple(_) | Self::Bulk(_)) && self.bytes() == text.as_bytes()
    }
}

impl PartialEq<String> for Value {
    fn eq(&self, text: &String) -> bool {
        *self == text.as_str()
    }
}

impl PartialEq<i64> for Value {
    fn eq(&self, number: &i64) -> bool {
        matches!(self, Self::Int(own) if own == number)
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Simple(text) => write!(f, "+{text}"),
            Self::Error(text) => write!(f, "-{text}"),
            Self::Int(number) => write!(f, ":{number}"),
            Self::Bulk(bytes) => write!(f, "\"{}\"", bytes.escape_ascii()),
            Self::Array(items) => write!(f, "*{items:?}"),
            Self::NullBulk => f.write_str("$-1"),
            Self::NullArray => f.write_str("*-1"),
            Self::Null => f.write_str("_"),
            Self::Bool(truth) => write!(f, "#{truth}"),
            Self::Double(text) => write!(f, ",{text}"),
            Self::BigNumber(text) => write!(f, "({text}"),
            Self::Verbatim(bytes) => write!(f, "=\"{}\"", bytes.escape_ascii()),
            Self::Map(items) => write!(f, "%{items:?}"),
            Self::Set(items) => write!(f, "~{items:?}"),
            Self::Push(items) => write!(f, ">{items:?}"),
            Self::Attributed(attributes, value) => write!(f, "|{attributes:?} {value:?}"),
        }
    }
}
