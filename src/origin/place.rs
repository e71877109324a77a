//! Where in a request each hole of a template lies, and what may go there.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::config::Template;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Place {
    Path,
    /// The value of a parameter, in a query or a form.
    Parameter,
    JsonString,
    /// In JSON, outside any string.
    JsonNumber,
    /// A header, or a body of unknown syntax. With no way to escape, only plain words may go.
    Word,
}

impl Place {
    pub fn write(self, value: &str, out: &mut String) -> Result<(), &'static str> {
        let in_word = |c: char| c.is_ascii_alphanumeric() || "-._:@".contains(c);
        match self {
            // Many servers decode a path before they split it.
            Self::Path if value.contains(['/', '\\']) || value.trim_matches('.').is_empty() => {
                return Err("a part in the path has a slash, or only dots");
            }
            Self::Path | Self::Parameter => out.extend(utf8_percent_encode(value, RESERVED)),
            Self::JsonString => {
                let quoted = serde_json::Value::from(value).to_string();
                out.push_str(&quoted[1..quoted.len() - 1]);
            }
            Self::JsonNumber if value.parse::<serde_json::Number>().is_err() => {
                return Err("a part outside quotes in the body is not a number");
            }
            Self::Word if !value.chars().all(in_word) => {
                return Err("a part in a header or a plain body has a space or punctuation");
            }
            Self::JsonNumber | Self::Word => out.push_str(value),
        }
        Ok(())
    }

    pub fn in_url(url: &Template) -> Option<Vec<Self>> {
        Self::in_parameters(url, Some(Self::Path))
    }

    pub fn in_form(body: &Template) -> Option<Vec<Self>> {
        Self::in_parameters(body, None)
    }

    /// `None` if a hole lies in a parameter's name, where `place` is `None` too.
    fn in_parameters(template: &Template, mut place: Option<Self>) -> Option<Vec<Self>> {
        let after = |(text, _): &(String, String)| {
            for c in text.chars() {
                place = match (place, c) {
                    (Some(Self::Path), '?') | (Some(Self::Parameter), '&') => None,
                    (None, '=') => Some(Self::Parameter),
                    _ => place,
                };
            }
            place
        };
        template.holes.iter().map(after).collect()
    }

    /// `None` if a hole lies in a field's name, or right after a backslash.
    pub fn in_json(body: &Template) -> Option<Vec<Self>> {
        let (mut places, mut quoted, mut escaped, mut has_hole) = (Vec::new(), false, false, false);
        for text in body.holes.iter().map(|(text, _)| text).chain([&body.end]) {
            for c in text.chars() {
                match c {
                    _ if escaped => escaped = false,
                    '\\' => escaped = true,
                    '"' => (quoted, has_hole) = (!quoted, has_hole && quoted),
                    ':' if has_hole && !quoted => return None,
                    _ => {}
                }
            }
            if escaped {
                return None;
            }
            has_hole = true;
            places.push(if quoted { Self::JsonString } else { Self::JsonNumber });
        }
        places.pop();
        Some(places)
    }
}
