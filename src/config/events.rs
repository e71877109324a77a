//! The tables `[[events]]`: Kafka topics whose events delete keys.

use std::fmt;
use std::time::Duration;

use super::origin::GEOHASH;
use super::section::Section;
use super::{ConfigError, Invalid, Parts, Rule, Rules, Template, values};

/// The part that holds a search's radius, in metres.
pub const RADIUS: &str = "radius";

const DEFAULT_MAX_TTL: Duration = Duration::from_secs(24 * 3600);
/// How long after its lease a fill may still come.
const LATE_FILL: Duration = Duration::from_secs(10);

/// Properties that a setting stands for, or that decide when an offset is committed.
const RESERVED: [&str; 5] = [
    "bootstrap.servers",
    "metadata.broker.list",
    "group.id",
    "enable.auto.commit",
    "enable.auto.offset.store",
];

#[derive(Clone, Debug)]
pub struct EventsSettings {
    /// Never empty.
    pub brokers: Vec<String>,
    pub topic: String,
    /// Sidecars in front of the same Redis share one. `nearside.<topic>` by default, followed by
    /// `.<rule>` if there is a rule.
    pub group: String,
    /// For librdkafka, which is how TLS and SASL are set.
    pub properties: Vec<Property>,
    /// The rule whose keys an event's positions invalidate.
    pub searches: Option<Searches>,
    /// Keys to delete, filled in from the event's fields.
    pub keys: Vec<Template>,
    /// The database that holds the keys. 0 by default.
    pub db: u32,
    pub fields: EventFields,
    /// Keys are deleted again after this long, when the origin has caught up. 5 s by default.
    pub settle: Duration,
}

/// A rule whose keys are searches around a geohash.
#[derive(Clone, Debug)]
pub struct Searches {
    pub rule: String,
    pub parts: Parts,
    /// Metres, for keys that have no `{radius}`.
    pub radius: Option<usize>,
    /// The most combinations of precision and other parts that are cached. 32 by default.
    pub max_combinations: usize,
    /// The most keys of one combination that one position may invalidate. 2,048 by default.
    pub max_cells: usize,
    /// From a miss until its value, and any stale copy of it, is surely gone.
    pub lifetime: Duration,
}

/// Where an event keeps things. A dot leads into a nested object.
#[derive(Clone, Debug)]
pub struct EventFields {
    pub id: String,
    pub lat: String,
    pub lon: String,
    /// A whole position, read when `lat` and `lon` are absent. `location` by default.
    pub point: String,
}

/// `Debug` hides the value.
#[derive(Clone)]
pub struct Property {
    pub name: String,
    pub value: String,
}

impl fmt::Debug for Property {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}=***", self.name)
    }
}

impl EventsSettings {
    pub(super) fn read_all(
        sections: Vec<Section>,
        rules: &Rules,
    ) -> Result<Vec<Self>, ConfigError> {
        let mut all = Vec::<Self>::new();
        for mut section in sections {
            let events = Self::read(&mut section, rules)?;
            // Two members of a group would each see only some of the events.
            if all.iter().any(|other| other.group == events.group && other.topic == events.topic) {
                return Err(section.error("group", "an earlier table reads this topic in it"));
            }
            all.push(events);
        }
        Ok(all)
    }

    fn read(section: &mut Section, rules: &Rules) -> Result<Self, ConfigError> {
        let brokers = section.list("brokers", broker)?.filter(|brokers| !brokers.is_empty());
        let topic = section.get("topic", topic)?;
        let group = section.get("group", word)?;
        let properties = section.list("properties", property)?.unwrap_or_default();
        let rule = section.get("rule", word)?;
        let radius = section.get("radius", values::count)?;
        let max_combinations = section.get("max_combinations", combinations)?.unwrap_or(32);
        let max_cells = section.get("max_cells", values::count)?.unwrap_or(2048);
        let max_ttl = section.get("max_ttl", values::duration)?;
        let db = section.get("db", db)?.unwrap_or(0);
        let keys = section.list("keys", str::parse)?.unwrap_or_default();
        let mut field = |key, default: &str| {
            section.get(key, word).map(|name| name.unwrap_or_else(|| default.to_owned()))
        };
        let fields = EventFields {
            id: field("id", "id")?,
            lat: field("lat", "lat")?,
            lon: field("lon", "lon")?,
            point: field("point", "location")?,
        };
        let settle = section.get("settle", values::duration)?.unwrap_or(Duration::from_secs(5));
        section.finish()?;

        let brokers = brokers.ok_or_else(|| section.error("brokers", "is required"))?;
        let topic = topic.ok_or_else(|| section.error("topic", "is required"))?;
        if rule.is_none() && keys.is_empty() {
            return Err(section.error("keys", "is required, unless there is a rule"));
        }
        let group = group.unwrap_or_else(|| match &rule {
            Some(rule) => format!("nearside.{topic}.{rule}"),
            None => format!("nearside.{topic}"),
        });
        let searches = rule.map(|rule| {
            let named = rules.iter().find(|named| named.name == rule);
            let named = named.ok_or(Invalid("no [[rule]] has this name"))?;
            let (parts, lifetime) =
                (search_parts(named, radius.is_some())?, lifetime(named, max_ttl)?);
            Ok::<_, Invalid>(Searches {
                rule,
                parts,
                radius,
                max_combinations,
                max_cells,
                lifetime,
            })
        });
        let searches = searches.transpose().map_err(|why| section.error("rule", why))?;
        Ok(Self { brokers, topic, group, properties, searches, keys, db, fields, settle })
    }
}

/// `max_ttl` is the longest TTL that an app gives a key which it fills itself.
fn lifetime(rule: &Rule, max_ttl: Option<Duration>) -> Result<Duration, Invalid> {
    let cache =
        rule.cache.as_ref().ok_or(Invalid("needs cache = true, since events delete its keys"))?;
    let origin = rule.origin.as_ref();
    let loaded = origin.map(|it| it.timeout + it.ttl.max(it.large_cell_ttl).max(it.not_found_ttl));
    let ttl = loaded.max(max_ttl).unwrap_or(DEFAULT_MAX_TTL);
    let stale = cache.stale.max(cache.stale_if_error).unwrap_or_default();
    Ok(LATE_FILL + cache.lease * 2 + ttl + stale)
}

/// Each is a key that every sidecar reads once a second.
fn combinations(text: &str) -> Result<usize, Invalid> {
    let count = values::count(text).ok().filter(|count| *count <= 1024);
    count.ok_or(Invalid("expected a whole number from 1 to 1024"))
}

fn db(text: &str) -> Result<u32, Invalid> {
    text.trim().parse().or(Err(Invalid("expected a database's number, such as 0")))
}

fn search_parts(rule: &Rule, has_radius: bool) -> Result<Parts, Invalid> {
    let parts = rule.keys.parts()?;
    if !parts.has(GEOHASH) {
        Err(Invalid("its keys need a {geohash} part"))
    } else if parts.has(RADIUS) == has_radius {
        Err(Invalid("needs either a {radius} part in its keys or radius here, in metres"))
    } else {
        Ok(parts)
    }
}

fn word(text: &str) -> Result<String, Invalid> {
    match text.trim() {
        text if text.is_empty() || text.contains(char::is_control) => {
            Err(Invalid("must be one line of text"))
        }
        text => Ok(text.to_owned()),
    }
}

fn broker(text: &str) -> Result<String, Invalid> {
    if text.contains('@') {
        return Err(Invalid("expected host:port; credentials go in properties"));
    }
    word(text)
}

fn topic(text: &str) -> Result<String, Invalid> {
    let in_name = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    let topic = word(text).ok().filter(|topic| topic.chars().all(in_name));
    topic.ok_or(Invalid("expected one topic's name, of letters, digits and . _ -"))
}

fn property(text: &str) -> Result<Property, Invalid> {
    const EXPECTED: Invalid = Invalid(r#"expected name=value, such as "security.protocol=ssl""#);
    let (name, value) = text.split_once('=').ok_or(EXPECTED)?;
    let name = name.trim().to_ascii_lowercase();
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "._".contains(c)) {
        return Err(EXPECTED);
    }
    if RESERVED.contains(&name.as_str()) {
        return Err(Invalid("cannot set the brokers, the group or how offsets are committed"));
    }
    Ok(Property { name, value: value.trim().to_owned() })
}

#[cfg(test)]
impl EventsSettings {
    /// One table, beside a rule called `nearby`.
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let rule =
            "[[rule]]\nname = 'nearby'\nkeys = 'geo:{geohash}:{radius}:{limit}'\ncache = true";
        super::origin::with_section(&format!("{rule}\n[[events]]\n{text}"), |mut top| {
            let rules = Rules::read(top.tables("rule")?)?;
            Ok(Self::read_all(top.tables("events")?, &rules)?.remove(0))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: &str = "brokers = 'kafka:9092'\ntopic = 'places'\n";

    #[test]
    fn mistakes_are_named() {
        let twice = format!("keys = 'a'\n[[events]]\n{START}keys = 'b'");
        for (text, cause) in [
            ("", "keys: is required"),
            ("rule = 'far'", "no [[rule]]"),
            ("rule = 'nearby'\nradius = 5", "either"),
            ("keys = 'a'\nproperties = ['enable.auto.offset.store=true']", "committed"),
            ("rule = 'nearby'\nmax_combinations = 1025", "from 1 to 1024"),
            (&twice, "an earlier table"),
        ] {
            let error = EventsSettings::parse(&format!("{START}{text}")).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn properties_keep_their_values_and_do_not_show_them() {
        let text = format!("{START}rule = 'nearby'\nproperties = ['SASL.password = secret=']");
        let events = EventsSettings::parse(&text).unwrap();
        assert_eq!(events.properties[0].value, "secret=");
        let shown = format!("{events:?}");
        assert!(shown.contains("sasl.password=***") && !shown.contains("secret"));
    }
}
