//! One bad message must not stop a consumer, and no envelope may change what a message says.

#![no_main]

// The reader is private to the sidecar, so it is compiled here too, beside the modules it uses.
#[rustfmt::skip]
#[path = "../../../src/events/event.rs"]
mod event;
#[rustfmt::skip]
#[path = "../../../src/events/row.rs"]
mod row;

use std::sync::LazyLock;
use std::time::Duration;

use event::{Change, Event};
use libfuzzer_sys::fuzz_target;
use nearside::{config, geo};
use serde_json::{Value, json};

static SETTINGS: LazyLock<config::EventsSettings> = LazyLock::new(|| {
    let pattern: config::Pattern = "geo:{geohash}".parse().expect("a pattern");
    let searches = config::Searches {
        rule: "nearby".into(),
        parts: pattern.parts().expect("parts"),
        radius: Some(1000),
        max_combinations: 1,
        max_cells: 1,
        lifetime: Duration::ZERO,
    };
    let [id, lat, lon, point] = ["id", "lat", "lon", "location"].map(String::from);
    config::EventsSettings {
        brokers: Vec::new(),
        topic: String::new(),
        group: String::new(),
        properties: Vec::new(),
        searches: Some(searches),
        keys: vec!["place:{id}".parse().expect("a template")],
        db: 0,
        fields: config::EventFields {
            id,
            lat,
            lon,
            point,
        },
        settle: Duration::ZERO,
    }
});

// A message's value, and after a NUL its key.
fuzz_target!(|input: &[u8]| {
    let mut parts = input.splitn(2, |&byte| byte == 0);
    let (value, key) = (parts.next().unwrap_or_default(), parts.next());
    read(key, None);
    let event = read(key, Some(value));
    let text = String::from_utf8_lossy(value);
    check_id(&text[..text.floor_char_boundary(1024)]);

    let Ok(Value::Object(object)) = serde_json::from_slice(value) else {
        return;
    };
    // JSON may be nested only so deep, and an envelope counts.
    if value.iter().filter(|byte| b"[{".contains(byte)).count() > 100 {
        return;
    }
    let mut forms = vec![format!("\u{feff}{text}"), json!(text).to_string()];
    if !object.contains_key("schema") {
        forms.push(format!(r#"{{"schema":null,"payload":{text}}}"#));
        forms.push(json!({"schema": {}, "payload": text}).to_string());
    }
    for form in forms {
        assert_eq!(read(key, Some(form.as_bytes())), event, "{form}");
    }
});

fn read(key: Option<&[u8]>, value: Option<&[u8]>) -> Event {
    let event = Event::read(&SETTINGS, key, value);
    for at in [event.old, event.new].into_iter().flatten() {
        assert!(at.lat.abs() <= 90.0 && at.lon.abs() <= 180.0);
    }
    assert!(event.keys.len() <= 2);
    for key in &event.keys {
        assert!(
            key.strip_prefix(b"place:")
                .is_some_and(|id| id.len() <= 1024)
        );
    }
    if let Some(id) = &event.id {
        assert!(event.keys.contains(&format!("place:{id}").into()));
    }
    let is_ignored = event.change != Change::Nothing && event.keys.is_empty();
    assert!(!is_ignored || event.flaw.is_some() || value.is_none());
    event
}

/// An id is text, whatever it looks like.
fn check_id(id: &str) {
    let row = json!({"id": id, "lat": 1.5, "lon": 2.5});
    let value = json!({"op": "u", "before": null, "after": row}).to_string();
    let event = read(None, Some(value.as_bytes()));
    assert_eq!(event.new, Some(geo::Position { lon: 2.5, lat: 1.5 }));
    if id != "__debezium_unavailable_value" {
        assert_eq!((event.id.as_deref(), event.flaw), (Some(id), None));
    }
}
