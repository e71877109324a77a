//! Reads a message, whichever of the usual producers wrote it.

use bytes::Bytes;
use serde_json::Value;

use super::row::{Field, Row};
use crate::{
    config::{EventFields, EventsSettings},
    geo::Position,
};

/// Bounds what an event holds while it settles.
const MAX_FIELD: usize = 1024;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Change {
    /// The message says nothing about any row.
    #[default]
    Nothing,
    /// A new row, or one in a snapshot.
    Create,
    /// Also an event that does not say, since it may be a move.
    Update,
    Delete,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Flaw {
    #[error("it is not a JSON object")]
    NotJson,
    #[error("it truncates the table, and names no rows")]
    Truncate,
    #[error("it has neither an id nor a position")]
    Anonymous,
    #[error("a field that a key needs is absent, not a plain value, or over 1,024 bytes")]
    Field,
    #[error("its position is not in degrees (a base64 decimal needs its schema)")]
    Position,
}

/// Whatever could be read is acted on, even if there is a flaw.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Event {
    pub change: Change,
    /// Only read for a rule, as are the positions.
    pub id: Option<String>,
    pub old: Option<Position>,
    pub new: Option<Position>,
    pub keys: Vec<Bytes>,
    pub flaw: Option<Flaw>,
}

impl Event {
    pub fn read(settings: &EventsSettings, key: Option<&[u8]>, value: Option<&[u8]>) -> Self {
        let (change, before, after) = match rows(value) {
            Ok((Change::Nothing, ..)) => return Self::default(),
            Ok(rows) => rows,
            Err(Flaw::NotJson) if key.is_some() => return Self::from_key_alone(settings, key),
            Err(flaw) => return Self { flaw: Some(flaw), ..Self::default() },
        };
        let fields = &settings.fields;
        let key = key.map(|key| message_key(key, fields)).unwrap_or_default();
        let [before, after] =
            [before, after].map(|row| row.map(|row| Image::new(row, &key, fields)));
        let mut event = Self { change, ..Self::default() };

        for template in &settings.keys {
            let names = [&before, &after].into_iter().flatten().filter_map(|image| {
                let fill = |_, name: &str, out: &mut String| {
                    image.text(name).map(|text| out.push_str(&text)).ok_or(())
                };
                template.render(fill).ok().map(Bytes::from)
            });
            let known = event.keys.len();
            event.keys.extend(names);
            // A tombstone has only its key, and follows the delete that had the rest.
            if event.keys.len() == known && value.is_some() {
                event.flaw = Some(Flaw::Field);
            }
        }
        event.keys.dedup();

        if settings.searches.is_some() {
            event.id = [&after, &before].into_iter().flatten().find_map(|row| row.text(&fields.id));
            [event.old, event.new] = [before, after].map(|image| {
                image?.position(fields).inspect_err(|&flaw| event.flaw = Some(flaw)).ok()?
            });
            if event.id.is_none() && event.old.or(event.new).is_none() {
                event.flaw.get_or_insert(Flaw::Anonymous);
            }
        }
        event
    }

    /// The key still tells which row has changed, though not how.
    fn from_key_alone(settings: &EventsSettings, key: Option<&[u8]>) -> Self {
        let event = Self::read(settings, key, Some(b"{}"));
        let is_named = event.id.is_some() || !event.keys.is_empty();
        Self { flaw: Some(Flaw::NotJson), ..if is_named { event } else { Self::default() } }
    }
}

/// What happened, and the row before and after.
fn rows(value: Option<&[u8]>) -> Result<(Change, Option<Row>, Option<Row>), Flaw> {
    let row = value.map_or(Some(Row::default()), Row::parse).ok_or(Flaw::NotJson)?;
    let mut row = match row.value {
        Value::Null => return Ok((Change::Delete, Some(row), None)),
        Value::Object(_) => row,
        _ => return Err(Flaw::NotJson),
    };
    let (before, after) = (row.take_object("before"), row.take_object("after"));
    let from_debezium = row.value["source"].is_object();
    let change = match row.value["op"].as_str().or(row.value["__op"].as_str()) {
        Some("t") if from_debezium => return Err(Flaw::Truncate),
        Some("m") if from_debezium => Change::Nothing,
        Some("c" | "r") => Change::Create,
        Some("d") => Change::Delete,
        _ if row.value["__deleted"] == "true" => Change::Delete,
        _ => Change::Update,
    };
    Ok(match (before, after) {
        (None, None) if change == Change::Delete => (change, Some(row), None),
        (None, None) => (change, None, Some(row)),
        // An app may put the old state beside the row's own fields.
        (before, None) if change != Change::Delete && !from_debezium => (change, before, Some(row)),
        (before, after) => (change, before, after),
    })
}

/// A key that is no object is the id itself.
fn message_key(key: &[u8], fields: &EventFields) -> Row {
    let id = match Row::parse(key) {
        Some(row) if row.value.is_object() => return row,
        Some(row) if !key.trim_ascii_start().first().is_some_and(u8::is_ascii_digit) => {
            row.whole().text()
        }
        // A binary key is no id that an app would put in a key's name.
        _ => str::from_utf8(key).ok().filter(|id| !id.contains(char::is_control)).map(Into::into),
    };
    Row::plain(Value::from_iter([(fields.id.as_str(), id)]))
}

/// One state of a row, and all the places where its fields may be.
struct Image<'a> {
    row: Row,
    key: &'a Row,
    /// What an outbox put around the row. It comes last, since its id is the outbox's own.
    envelope: Row,
}

impl<'a> Image<'a> {
    fn new(mut row: Row, key: &'a Row, fields: &EventFields) -> Self {
        let is_place = row.field(&fields.lat).or(row.field(&fields.point)).is_some();
        match (!is_place).then(|| row.take_object("payload")).flatten() {
            Some(payload) => Self { row: payload, key, envelope: row },
            None => Self { row, key, envelope: Row::default() },
        }
    }

    fn field(&self, path: &str) -> Option<Field<'_>> {
        let in_payload = || self.row.field(path.strip_prefix("payload.")?);
        [&self.row, self.key, &self.envelope]
            .iter()
            .find_map(|row| row.field(path))
            .or_else(in_payload)
    }

    fn text(&self, path: &str) -> Option<String> {
        self.field(path)?.text().filter(|text| text.len() <= MAX_FIELD)
    }

    fn position(&self, fields: &EventFields) -> Result<Option<Position>, Flaw> {
        let number = |field: Option<Field<'_>>| field?.number();
        let position = match (self.field(&fields.lat), self.field(&fields.lon)) {
            (None, None) => match self.field(&fields.point).filter(|point| point.may_be_point()) {
                Some(point) => point.point(),
                None => return Ok(None),
            },
            (lat, lon) => number(lat).zip(number(lon)).map(|(lat, lon)| Position { lon, lat }),
        };
        let on_earth = |at: &Position| at.lat.abs() <= 90.0 && at.lon.abs() <= 180.0;
        position.filter(on_earth).map(Some).ok_or(Flaw::Position)
    }
}
