//! Picks a value out of JSON. What is picked keeps its own bytes, so no number is rounded.

use std::collections::HashMap;

use serde_json::value::RawValue;

use super::Loaded;
use crate::config::JsonStep;

/// A string gives its text, and anything else its JSON. `None` if the path leads nowhere.
pub(super) fn pick(body: &[u8], path: &[JsonStep]) -> Option<Loaded> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let mut json = String::new();
    follow(serde_json::from_slice(body).ok()?, path, &mut json)?;
    Some(match serde_json::from_str::<Option<String>>(&json) {
        Ok(None) => Loaded::NotFound,
        Ok(Some(text)) => Loaded::Value(text.into()),
        Err(_) => Loaded::Value(json.into()),
    })
}

fn follow(value: &RawValue, path: &[JsonStep], out: &mut String) -> Option<()> {
    let items = || serde_json::from_str::<Vec<&RawValue>>(value.get()).ok();
    match path {
        [] => out.push_str(value.get()),
        [JsonStep::Field(name), rest @ ..] => {
            let fields: HashMap<String, &RawValue> = serde_json::from_str(value.get()).ok()?;
            follow(fields.get(name)?, rest, out)?;
        }
        [JsonStep::Index(index), rest @ ..] => follow(items()?.get(*index)?, rest, out)?,
        [JsonStep::Each, rest @ ..] => {
            out.push('[');
            for (index, item) in items()?.into_iter().enumerate() {
                out.push_str(if index > 0 { "," } else { "" });
                follow(item, rest, out)?;
            }
            out.push(']');
        }
    }
    Some(())
}
