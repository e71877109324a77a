//! Each producer's way to say the same thing.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::*;
use crate::events::event::{Change, Event, Flaw};

fn read(key: Option<&str>, value: &Value) -> Event {
    Event::read(&settings(""), key.map(str::as_bytes), Some(value.to_string().as_bytes()))
}

fn event(change: Change, old: Option<Position>, new: Option<Position>) -> Event {
    Event { change, id: Some("7".into()), old, new, keys: vec!["place:7".into()], flaw: None }
}

fn wrapped(payload: &Value) -> Value {
    json!({"schema": {"type": "struct"}, "payload": payload})
}

fn debezium(op: &str, before: Value, after: Value) -> Value {
    json!({"before": before, "after": after, "source": {"snapshot": "false"}, "op": op, "ts_ns": u64::MAX})
}

#[test]
fn every_envelope_gives_the_same_move() {
    let row = json!({"id": 7, "lat": 48.85, "lon": 2.35});
    let (text, nameless) = (json!(row.to_string()), json!({"lat": "48.85", "lon": "2.35"}));
    let update = debezium("u", json!({"id": 7}), row.clone());
    for (key, value) in [
        (None, row.clone()),
        (Some("paris"), row.clone()),
        (None, update.clone()),
        (None, wrapped(&update)),
        (None, text.clone()),
        (None, wrapped(&text)),
        (None, wrapped(&row)),
        (None, json!({"payload": text, "type": "moved"})),
        (None, wrapped(&json!({"payload": text, "type": "moved"}))),
        (None, debezium("u", json!(null), json!({"id": "outbox-1", "payload": text}))),
        (None, json!({"id": 7, "lat": 48.85, "lon": 2.35, "payload": {"id": 8}})),
        (None, json!({"id": 7, "schema": "places.v1", "payload": nameless})),
        (Some("7"), json!({"id": "outbox-1", "payload": nameless})),
        (Some("\"7\""), nameless.clone()),
        (Some(r#"{"schema":{},"payload":{"id":7}}"#), nameless.clone()),
    ] {
        assert_eq!(read(key, &value), event(Change::Update, None, Some(PARIS)), "{value}");
    }
}

#[test]
fn creates_deletes_and_tombstones_are_told_apart() {
    let row = |at: Position| json!({"id": 7, "lat": at.lat, "lon": at.lon});
    for (value, change, old, new) in [
        (debezium("c", json!(null), row(LIMA)), Change::Create, None, Some(LIMA)),
        (debezium("r", json!(null), row(LIMA)), Change::Create, None, Some(LIMA)),
        (debezium("u", row(LIMA), row(OSLO)), Change::Update, Some(LIMA), Some(OSLO)),
        (debezium("d", row(LIMA), json!(null)), Change::Delete, Some(LIMA), None),
        (debezium("d", json!({"id": 7, "lat": null}), json!(null)), Change::Delete, None, None),
        (wrapped(&json!(null)), Change::Delete, None, None),
    ] {
        assert_eq!(read(Some(r#"{"id":7}"#), &value), event(change, old, new), "{value}");
    }
    assert_eq!(Event::read(&settings(""), Some(b"7"), None), event(Change::Delete, None, None));
    assert_eq!(read(None, &debezium("m", json!(null), json!(null))), Event::default());
}

#[test]
fn points_and_decimals_are_read_in_every_encoding() {
    let (lon, lat) = (LIMA.lon, LIMA.lat);
    let ewkb = [&[1, 1, 0, 0, 0x20, 0xe6, 0x10, 0, 0][..], &lon.to_le_bytes(), &lat.to_le_bytes()];
    let wkb = [&[0, 0, 0, 0, 1][..], &lon.to_be_bytes(), &lat.to_be_bytes()];
    let [ewkb, wkb] = [ewkb, wkb].map(|parts| BASE64_STANDARD.encode(parts.concat()));
    let [x, y] = [-7704i16, -1205].map(|digits| BASE64_STANDARD.encode(digits.to_be_bytes()));
    let decimal = |field| json!({"field": field, "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}});
    let schema =
        json!({"fields": [{"field": "after", "fields": [decimal("lat"), decimal("lon")]}]});
    for value in [
        json!({"location": {"wkb": ewkb, "srid": 4326}}),
        json!({"location": {"wkb": wkb, "srid": null}}),
        json!({"location": {"type": "Point", "coordinates": [lon, lat]}}),
        json!({"location": {"lat": lat, "lon": lon}}),
        json!({"location": [lon, lat]}),
        json!({"location": format!("{lat}, {lon}")}),
        json!({"location": format!("POINT ({lon} {lat})")}),
        json!({"lon": {"scale": 2, "value": x}, "lat": {"scale": 2, "value": y}}),
        json!({"schema": schema, "payload": debezium("u", json!(null), json!({"lon": x, "lat": y}))}),
    ] {
        assert_eq!(read(Some("7"), &value), event(Change::Update, None, Some(LIMA)), "{value}");
    }
}

#[test]
fn fields_can_be_renamed_and_nested() {
    let settings = settings("id = 'place.ref'\nlat = 'at.y'\nlon = 'at.x'");
    let value = br#"{"id":1,"place":{"ref":9007199254740993},"at":{"y":48.85,"x":2.35}}"#;
    let event = Event::read(&settings, None, Some(value));
    assert_eq!((event.id.as_deref(), event.new), (Some("9007199254740993"), Some(PARIS)));
}

#[test]
fn a_flaw_is_named_and_the_rest_is_still_used() {
    for (value, flaw, keys) in [
        (json!([1]), Flaw::NotJson, 0),
        (debezium("t", json!(null), json!(null)), Flaw::Truncate, 0),
        (json!({"lat": 1, "lon": 1}), Flaw::Field, 0),
        (json!({"id": 7, "lat": 91, "lon": 1}), Flaw::Position, 1),
        (json!({"id": 7, "lat": "MDk=", "lon": "MDk="}), Flaw::Position, 1),
        (json!({"id": 7, "lat": 1}), Flaw::Position, 1),
    ] {
        let event = read(None, &value);
        assert_eq!((event.flaw, event.keys.len()), (Some(flaw), keys), "{value}");
    }
    let deep = "[".repeat(100_000);
    assert_eq!(Event::read(&settings(""), None, Some(deep.as_bytes())).flaw, Some(Flaw::NotJson));
}

#[test]
fn an_id_written_as_a_double_names_the_same_keys() {
    let value = json!({"id": 7.0, "lat": 48.85, "lon": 2.35});
    assert_eq!(read(None, &value), event(Change::Update, None, Some(PARIS)));
}

#[test]
fn a_fields_letter_case_does_not_matter() {
    let read = |value: &str| Event::read(&settings(""), None, Some(value.as_bytes()));
    let event = read(r#"{"ID":7,"Lat":48.85,"LON":2.35}"#);
    assert_eq!((event.id.as_deref(), event.new, event.flaw), (Some("7"), Some(PARIS), None));
}

#[test]
fn a_geojson_points_numbers_may_be_text() {
    let value = br#"{"id":7,"location":{"type":"Point","coordinates":["2.35","48.85"]}}"#;
    assert_eq!(Event::read(&settings(""), None, Some(value)).new, Some(PARIS));
}

#[test]
fn a_location_that_is_no_position_is_no_flaw() {
    for location in [json!("Paris, France"), json!(["a", "b"]), json!(3)] {
        assert_eq!(
            read(None, &json!({"id": 7, "location": location})),
            event(Change::Update, None, None)
        );
    }
}

#[test]
fn the_old_state_may_stand_beside_the_rows_own_fields() {
    let before = json!({"lat": LIMA.lat, "lon": LIMA.lon});
    let value = json!({"id": 7, "lat": 48.85, "lon": 2.35, "before": before});
    assert_eq!(read(None, &value), event(Change::Update, Some(LIMA), Some(PARIS)));
}

#[test]
fn an_id_beyond_64_bits_keeps_its_digits() {
    let id = "123456789012345678901234";
    let row = format!(r#"{{"note":"\"{id}","id":{id},"lat":48.850000000000000000000,"lon":2.35}}"#);
    for value in [json!({"payload": row}).to_string(), row] {
        let event = Event::read(&settings(""), None, Some(value.as_bytes()));
        assert_eq!((event.id.as_deref(), event.flaw), (Some(id), None));
    }
}

#[test]
fn the_key_of_an_unreadable_message_still_names_the_row() {
    let read = Event::read(&settings(""), Some(b"7"), Some(br#"{"rating":NaN}"#));
    assert_eq!(read, Event { flaw: Some(Flaw::NotJson), ..event(Change::Update, None, None) });
}
