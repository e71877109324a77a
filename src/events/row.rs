//! JSON as Kafka Connect writes it: values, with a schema beside them if there is one.

use std::borrow::Cow;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use crate::geo::Position;

const DECIMAL: &str = "org.apache.kafka.connect.data.Decimal";
/// Stands for a large column that an update left as it was.
const UNAVAILABLE: &str = "__debezium_unavailable_value";
const WKB_POINT: u32 = 1;
const WKB_HAS_SRID: u32 = 0x2000_0000;
const MAX_SCALE: u64 = 100;
/// Any integer with fewer characters fits in 64 bits.
const LONG_INTEGER: usize = 20;

#[derive(Default)]
pub(super) struct Row {
    pub value: Value,
    /// Null if there is none.
    schema: Value,
}

impl Row {
    /// Looks through a schema wrapper, and through a string that holds an object.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let mut row = Self::plain(json(bytes)?).unquoted();
        // An app's own envelope may name its schema, beside fields that must not be lost.
        let is_bare = row.value.as_object().is_some_and(|fields| fields.len() == 2);
        let is_wrapper =
            row.value.get("schema").is_some_and(|it| is_bare || it["type"].is_string());
        if is_wrapper && row.value.get("payload").is_some() {
            row = Self { value: row.value["payload"].take(), schema: row.value["schema"].take() };
        }
        Some(row.unquoted())
    }

    pub fn plain(value: Value) -> Self {
        Self { value, schema: Value::Null }
    }

    /// Takes out the object in a field, or in a string there.
    pub fn take_object(&mut self, name: &str) -> Option<Self> {
        let Field { value, schema } = self.whole().child(name)?;
        let row = Self { value: value.clone(), schema: schema.clone() }.unquoted();
        row.value.is_object().then(|| self.value[name].take()).map(|_| row)
    }

    pub fn whole(&self) -> Field<'_> {
        Field { value: &self.value, schema: &self.schema }
    }

    /// `None` for a field that is absent, null or left out of the event.
    pub fn field(&self, path: &str) -> Option<Field<'_>> {
        let nested = || path.split('.').try_fold(self.whole(), Field::child);
        self.whole().child(path).or_else(nested)
    }

    fn unquoted(self) -> Self {
        match self.value.as_str().and_then(|text| json(text.as_bytes())) {
            Some(object @ Value::Object(_)) => Self::plain(object),
            _ => self,
        }
    }
}

fn json(text: &[u8]) -> Option<Value> {
    serde_json::from_slice(&quote_long_integers(text)).ok()
}

/// An integer beyond 64 bits would be read as a float, and lose digits.
fn quote_long_integers(text: &[u8]) -> Cow<'_, [u8]> {
    let is_numeric = |byte: &&u8| byte.is_ascii_digit() || b"+-.eE".contains(byte);
    let (mut quoted, mut copied, mut at, mut in_string) = (Vec::new(), 0, 0, false);
    while let Some(&byte) = text.get(at) {
        in_string ^= byte == b'"';
        let length = match byte {
            b'\\' => 2,
            b'-' | b'0'..=b'9' if !in_string => text[at..].iter().take_while(is_numeric).count(),
            _ => 1,
        };
        if length >= LONG_INTEGER && text[at + 1..at + length].iter().all(u8::is_ascii_digit) {
            quoted.extend([&text[copied..at], b"\"", &text[at..at + length], b"\""].concat());
            copied = at + length;
        }
        at += length;
    }
    if copied == 0 { text.into() } else { [&quoted, &text[copied..]].concat().into() }
}

#[derive(Clone, Copy)]
pub(super) struct Field<'a> {
    value: &'a Value,
    schema: &'a Value,
}

impl Field<'_> {
    fn child(self, name: &str) -> Option<Self> {
        // Oracle's and Db2's columns come in upper case, and .NET's fields with a capital.
        let object = self.value.as_object()?;
        let in_any_case = || object.iter().find(|(other, _)| other.eq_ignore_ascii_case(name));
        let (name, value) = object.get_key_value(name).or_else(in_any_case)?;
        let value = Some(value).filter(|value| !value.is_null() && **value != UNAVAILABLE);
        let mut fields = self.schema["fields"].as_array().into_iter().flatten();
        let schema = fields.find(|field| field["field"] == **name).unwrap_or(&Value::Null);
        Some(Self { value: value?, schema })
    }

    /// A string, a number, a boolean or a decimal, as an app would put it in a key.
    pub fn text(self) -> Option<String> {
        match self.value {
            Value::String(digits) if self.schema["name"] == DECIMAL => {
                decimal(digits, self.schema["parameters"]["scale"].as_str()?.parse().ok()?)
            }
            Value::String(text) => Some(text.clone()),
            // Some producers write every number as a double, and the id 7 as 7.0.
            Value::Number(number) if number.is_f64() => number.as_f64().map(|it| it.to_string()),
            Value::Number(_) | Value::Bool(_) => Some(self.value.to_string()),
            value => decimal(value["value"].as_str()?, value["scale"].as_u64()?),
        }
    }

    pub fn number(self) -> Option<f64> {
        self.value.as_f64().or_else(|| self.text()?.trim().parse().ok())
    }

    /// Whether this could be a position at all, and not some other thing of the same name.
    pub fn may_be_point(self) -> bool {
        self.value.is_object() || self.pair().is_some()
    }

    /// Elasticsearch's short forms: `[lon, lat]`, `"lat,lon"` and `"POINT (lon lat)"`.
    fn pair(self) -> Option<Position> {
        let Some(text) = self.value.as_str() else {
            return Some(Position { lon: self.value[0].as_f64()?, lat: self.value[1].as_f64()? });
        };
        let text = text.trim().to_ascii_uppercase();
        let (lon, lat) = match text.strip_prefix("POINT") {
            Some(rest) => rest.trim_matches([' ', '(', ')']).split_once(' ')?,
            None => text.split_once(',').map(|(lat, lon)| (lon, lat))?,
        };
        Some(Position { lon: lon.trim().parse().ok()?, lat: lat.trim().parse().ok()? })
    }

    /// A PostGIS or MySQL point, a GeoJSON one, an object with `lat` and `lon`, or a pair.
    pub fn point(self) -> Option<Position> {
        if !self.value.is_object() {
            return self.pair();
        }
        if let Some(wkb) = self.value["wkb"].as_str() {
            let in_degrees = matches!(self.value["srid"].as_u64(), None | Some(0 | 4326));
            return wkb_point(&BASE64_STANDARD.decode(wkb).ok()?).filter(|_| in_degrees);
        }
        let axis = |name, index: usize| match self.child(name) {
            Some(field) => field.number(),
            None => {
                Field { value: &self.value["coordinates"][index], schema: &Value::Null }.number()
            }
        };
        Some(Position { lon: axis("lon", 0)?, lat: axis("lat", 1)? })
    }
}

/// Base64 of a big-endian two's-complement integer, and how many of its digits are decimals.
fn decimal(base64: &str, scale: u64) -> Option<String> {
    let bytes = BASE64_STANDARD.decode(base64).ok().filter(|bytes| bytes.len() <= 16)?;
    let (first, rest) = bytes.split_first().filter(|_| scale <= MAX_SCALE)?;
    let number = rest.iter().fold(i128::from(*first as i8), |n, &byte| n << 8 | i128::from(byte));
    let digits = format!("{:01$}", number.unsigned_abs(), scale as usize + 1);
    let (whole, decimals) = digits.split_at(digits.len() - scale as usize);
    let (sign, point) = (if number < 0 { "-" } else { "" }, if scale > 0 { "." } else { "" });
    Some(format!("{sign}{whole}{point}{decimals}"))
}

fn wkb_point(wkb: &[u8]) -> Option<Position> {
    let (&order, rest) = wkb.split_first()?;
    let read = |at: usize, len: usize| {
        let bytes = rest.get(at..at + len)?.iter();
        let push = |number: u64, &byte: &u8| number << 8 | u64::from(byte);
        Some(if order == 0 { bytes.fold(0, push) } else { bytes.rev().fold(0, push) })
    };
    // Points with a height or a measure are types 1001, 2001 and 3001, or have high flags.
    let kind = read(0, 4)? as u32;
    let x = if kind & WKB_HAS_SRID == 0 { 4 } else { 8 };
    let (lon, lat) = (f64::from_bits(read(x, 8)?), f64::from_bits(read(x + 8, 8)?));
    ((kind & 0xffff) % 1000 == WKB_POINT).then_some(Position { lon, lat })
}
