//! A rule's table `origin`: the HTTP service that recomputes its keys.

use std::str::FromStr;
use std::time::Duration;

use super::section::Section;
use super::{ConfigError, Invalid, Parts, Pattern, Template, values};

/// The part that holds a geohash, which `{lat}` and `{lon}` and the two TTLs depend on.
pub const GEOHASH: &str = "geohash";
/// Geohashes of so many characters or fewer are large cells, 5 km wide or more.
const LARGE_CELL: usize = 5;

#[derive(Clone, Debug)]
pub struct OriginSettings {
    pub parts: Parts,
    pub url: Template,
    /// GET by default, or POST when there is a body.
    pub method: String,
    /// Names are in lower case.
    pub headers: Vec<(String, Template)>,
    pub body: Option<Template>,
    /// Picks the value out of a JSON reply. Without it the whole body is the value.
    pub json_path: Option<Vec<JsonStep>>,
    /// For a whole call, its wait for a turn included. 2 s by default.
    pub timeout: Duration,
    /// The largest reply, in bytes. 4 MiB by default.
    pub max_size: usize,
    /// Calls under way at once, from this sidecar. 64 by default.
    pub concurrency: usize,
    /// How long a value lives in Redis. 10 min by default.
    pub ttl: Duration,
    /// Replaces `ttl` for large cells. 1 h by default, or `ttl` if only that is given.
    pub large_cell_ttl: Duration,
    /// How long a 404 is remembered. 5 s by default.
    pub not_found_ttl: Duration,
    /// How many of the most read keys are loaded again before they expire. 100 by default.
    pub refresh_top: usize,
    /// Keys to load at start-up. Each matches the rule.
    pub warm: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JsonStep {
    Field(String),
    Index(usize),
    /// `[*]`: the rest of the path applies to each item, and gives an array.
    Each,
}

impl OriginSettings {
    /// `None` if the table is absent. `keys` is the rule's pattern.
    pub(super) fn read(mut section: Section, keys: &Pattern) -> Result<Option<Self>, ConfigError> {
        let url = section.get("url", url)?;
        let method = section.get("method", method)?;
        let headers = section.list("headers", header)?;
        let body = section.get("body", Template::from_str)?;
        let json_path = section.get("json_path", json_path)?;
        let timeout = section.get("timeout", values::duration)?;
        let max_size = section.get("max_size", values::size)?;
        let concurrency = section.get("concurrency", values::count)?;
        let ttl = section.get("ttl", values::duration)?;
        let large_cell_ttl = section.get("large_cell_ttl", values::duration)?;
        let not_found_ttl = section.get("not_found_ttl", values::duration)?;
        let refresh_top = section.get("refresh_top", count_or_zero)?;
        let warm = section.list("warm", |key| Ok(key.to_owned()))?;
        section.finish()?;

        let Some(url) = url else {
            let is_absent = (method.is_none() && headers.is_none() && body.is_none())
                && (json_path.is_none() && warm.is_none())
                && timeout.or(ttl).or(large_cell_ttl).or(not_found_ttl).is_none()
                && max_size.or(concurrency).or(refresh_top).is_none();
            return if is_absent { Ok(None) } else { Err(section.error("url", "is required")) };
        };
        let origin = Self {
            parts: keys.parts().map_err(|why| section.error("url", why))?,
            url,
            method: method.unwrap_or_else(|| if body.is_some() { "POST" } else { "GET" }.into()),
            headers: headers.unwrap_or_default(),
            body,
            json_path,
            timeout: timeout.unwrap_or(Duration::from_secs(2)),
            max_size: max_size.unwrap_or(4 << 20),
            concurrency: concurrency.unwrap_or(64),
            ttl: ttl.unwrap_or(Duration::from_secs(600)),
            large_cell_ttl: large_cell_ttl.or(ttl).unwrap_or(Duration::from_secs(3600)),
            not_found_ttl: not_found_ttl.unwrap_or(Duration::from_secs(5)),
            refresh_top: refresh_top.unwrap_or(100),
            warm: warm.unwrap_or_default(),
        };
        origin.check(&section).map(|()| Some(origin))
    }

    /// How long the value of `key` lives in Redis.
    pub fn ttl_of(&self, key: &[u8]) -> Duration {
        match self.parts.get(key, GEOHASH) {
            Some(geohash) if geohash.len() <= LARGE_CELL => self.large_cell_ttl,
            _ => self.ttl,
        }
    }

    fn check(&self, section: &Section) -> Result<(), ConfigError> {
        let is_known = |name: &str| {
            self.parts.has(name)
                || name == "key"
                || (matches!(name, "lat" | "lon") && self.parts.has(GEOHASH))
        };
        let headers = self.headers.iter().map(|(_, value)| ("headers", value));
        let body = self.body.iter().map(|body| ("body", body));
        for (setting, template) in [("url", &self.url)].into_iter().chain(headers).chain(body) {
            if let Some(name) = template.names().find(|name| !is_known(name)) {
                let why = format!(
                    r"{{{name}}} is not a part of the rule's keys, nor {{key}}, nor {{lat}} or {{lon}} of a {{geohash}}; write \{{ for a brace"
                );
                return Err(section.error(setting, why));
            }
        }
        match self.warm.iter().position(|key| !self.parts.matches(key.as_bytes())) {
            Some(at) => {
                Err(section.error("warm", format!("key {} does not match the rule", at + 1)))
            }
            None => Ok(()),
        }
    }
}

fn url(text: &str) -> Result<Template, Invalid> {
    let url: Template = text.trim().parse()?;
    let start = url.holes.first().map_or(&url.end, |(text, _)| text).to_ascii_lowercase();
    let rest = start.strip_prefix("http://").or_else(|| start.strip_prefix("https://"));
    let rest = rest.ok_or(Invalid("expected a URL that starts with http:// or https://"))?;
    let host_ends = rest.find(['/', '?']);
    if host_ends == Some(0) || (host_ends.is_none() && !url.holes.is_empty()) {
        return Err(Invalid("needs a fixed host; {parts} go in the path or the query"));
    }
    if text.contains('#') {
        return Err(Invalid("must not have a #fragment; write %23 for the character"));
    }
    Ok(url)
}

fn method(text: &str) -> Result<String, Invalid> {
    let method = text.trim().to_ascii_uppercase();
    match method.as_str() {
        "GET" | "POST" | "PUT" | "QUERY" => Ok(method),
        _ => Err(Invalid("expected GET, POST, PUT or QUERY")),
    }
}

fn header(text: &str) -> Result<(String, Template), Invalid> {
    const EXPECTED: Invalid = Invalid(r#"expected one line, such as "Accept: application/json""#);
    let (name, value) = text.split_once(':').ok_or(EXPECTED)?;
    let (name, value) = (name.trim().to_ascii_lowercase(), value.trim());
    let in_name = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    if name.is_empty() || !name.chars().all(in_name) || value.contains(char::is_control) {
        return Err(EXPECTED);
    }
    let value: Template = value.parse()?;
    match name.as_str() {
        "content-length" | "transfer-encoding" | "accept-encoding" => {
            Err(Invalid("Content-Length, Transfer-Encoding and Accept-Encoding cannot be set"))
        }
        "host" | "content-type" if !value.holes.is_empty() => {
            Err(Invalid("Host and Content-Type cannot have {parts}"))
        }
        _ => Ok((name, value)),
    }
}

fn json_path(text: &str) -> Result<Vec<JsonStep>, Invalid> {
    const EXPECTED: Invalid = Invalid("expected a path, such as hits.hits[*]._id or items[0]");
    let text = text.trim().trim_start_matches('$').replace('[', ".[");
    let text = text.replace("..[", ".[");
    let step = |step: &str| match step.strip_prefix('[').and_then(|step| step.strip_suffix(']')) {
        Some("*") => Ok(JsonStep::Each),
        Some(index) => index.parse().map(JsonStep::Index).or(Err(EXPECTED)),
        None if step.is_empty() || step.contains(['[', ']', '*']) => Err(EXPECTED),
        None => Ok(JsonStep::Field(step.to_owned())),
    };
    text.strip_prefix('.').unwrap_or(&text).split('.').map(step).collect()
}

fn count_or_zero(text: &str) -> Result<usize, Invalid> {
    if text.trim() == "0" { Ok(0) } else { values::count(text) }
}

/// Reads `text` as one table of settings.
#[cfg(test)]
pub(super) fn with_section<T>(
    text: &str,
    read: impl FnOnce(Section) -> Result<T, ConfigError>,
) -> Result<T, String> {
    use super::{Cli, file::File, section::Overrides};
    let file = File::new("a.toml".into(), text);
    let (table, cli) = (file.parse().unwrap(), <Cli as clap::Parser>::parse_from(["nearside"]));
    let overrides = Overrides { cli: &cli, env: &|_| None };
    read(Section::top(&file, &table, overrides)).map_err(|error| error.to_string())
}

#[cfg(test)]
impl OriginSettings {
    pub(crate) fn parse(keys: &str, text: &str) -> Result<Option<Self>, String> {
        with_section(text, |section| Self::read(section, &keys.parse().unwrap()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Option<OriginSettings>, String> {
        OriginSettings::parse("geo:{geohash}:{radius}", text)
    }

    #[test]
    fn large_cells_live_longer_unless_one_ttl_is_given() {
        let ttls = |text: &str| {
            let origin = read(&format!("url = 'http://a'\n{text}")).unwrap().unwrap();
            ["geo:dr5re:1", "geo:dr5reg:1"].map(|key| origin.ttl_of(key.as_bytes()).as_secs())
        };
        assert_eq!(ttls(""), [3600, 600]);
        assert_eq!(ttls("ttl = '30s'"), [30, 30]);
        assert_eq!(ttls("ttl = '30s'\nlarge_cell_ttl = '1m'"), [60, 30]);
    }

    #[test]
    fn mistakes_are_named() {
        assert!(read("").unwrap().is_none());
        for (text, cause) in [
            ("ttl = '1s'", "url: is required"),
            ("url = 'ftp://a'", "http://"),
            ("url = 'http://a{radius}/'", "fixed host"),
            ("url = 'http:///{radius}'", "fixed host"),
            ("url = 'http://a/{limit}'", "{limit} is not a part"),
            ("url = 'http://a'\nheaders = ['Host: {radius}']", "cannot have"),
            ("url = 'http://a'\njson_path = 'a..b'", "expected a path"),
            ("url = 'http://a'\nwarm = ['geo:a:1', 'b']", "key 2"),
        ] {
            assert!(read(text).unwrap_err().contains(cause), "{text}");
        }
    }

    #[test]
    fn secrets_are_not_shown() {
        let origin = read("url = 'http://u:secret@a/?t=secret'\nheaders = 'Authorization: secret'");
        assert!(!format!("{:?}", origin.unwrap()).contains("secret"));
    }
}
