//! One table of settings, with the flags and variables that override it.

use std::ffi::OsString;
use std::fmt::Display;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::file::File;
use super::{Cli, ConfigError, Invalid};

/// What beats the file.
#[derive(Clone, Copy)]
pub(super) struct Overrides<'a> {
    pub cli: &'a Cli,
    pub env: &'a dyn Fn(&str) -> Option<OsString>,
}

impl Overrides<'_> {
    /// An empty variable counts as unset, which is how Compose passes one that has no value.
    pub fn variable(&self, name: &str) -> Option<OsString> {
        (self.env)(name).filter(|value| !value.is_empty())
    }
}

pub(super) struct Section<'a> {
    file: &'a File,
    /// Goes before a key to make the setting's full name: `l1.`, or nothing at the top level.
    prefix: String,
    offset: usize,
    table: Option<&'a DeTable<'a>>,
    /// None in a repeated table, since a variable could not say which one it meant.
    overrides: Option<Overrides<'a>>,
    /// The keys asked for so far. [`Section::finish`] refuses all others.
    known: Vec<&'static str>,
}

type Node<'a> = Spanned<DeValue<'a>>;
type Parser<T> = fn(&str) -> Result<T, Invalid>;

/// Where the value in effect was written.
enum Given<'a> {
    Flag(&'a [String]),
    Variable(OsString),
    File(&'a Node<'a>),
}

impl<'a> Section<'a> {
    pub fn top(file: &'a File, table: &'a DeTable<'a>, overrides: Overrides<'a>) -> Self {
        Self {
            file,
            prefix: String::new(),
            offset: 0,
            table: Some(table),
            overrides: Some(overrides),
            known: Vec::new(),
        }
    }

    /// A setting with one value.
    pub fn get<T>(
        &mut self,
        key: &'static str,
        parse: Parser<T>,
    ) -> Result<Option<T>, ConfigError> {
        self.known.push(key);
        let text = match self.given(key) {
            None => return Ok(None),
            Some(Given::Flag(values)) => Ok(values.concat()),
            Some(Given::Variable(value)) => variable_text(value),
            Some(Given::File(node)) => node_text(node),
        };
        let value = text.and_then(|text| parse(&text));
        value.map(Some).map_err(|why| self.error(key, why))
    }

    /// Replaces the default in `field` if the setting was given.
    pub fn set<T>(
        &mut self,
        field: &mut T,
        key: &'static str,
        parse: Parser<T>,
    ) -> Result<(), ConfigError> {
        if let Some(value) = self.get(key, parse)? {
            *field = value;
        }
        Ok(())
    }

    /// A setting with several values: a repeated flag, a variable with commas, or an array.
    pub fn list<T>(
        &mut self,
        key: &'static str,
        parse: Parser<T>,
    ) -> Result<Option<Vec<T>>, ConfigError> {
        self.known.push(key);
        let values = match self.given(key) {
            None => return Ok(None),
            Some(Given::Flag(values)) => values.iter().map(|text| parse(text)).collect(),
            Some(Given::Variable(value)) => {
                variable_text(value).and_then(|text| text.split(',').map(parse).collect())
            }
            Some(Given::File(node)) => {
                let parse_item = |item: &Node| {
                    let value = node_text(item).and_then(|text| parse(&text));
                    value.map_err(|why| self.error_at(item.span().start, key, why))
                };
                Ok(items(node).iter().map(parse_item).collect::<Result<_, _>>()?)
            }
        };
        values.map(Some).map_err(|why| self.error(key, why))
    }

    /// The table `[key]`, which is empty if the file has none.
    pub fn table(&mut self, key: &'static str) -> Result<Section<'a>, ConfigError> {
        self.known.push(key);
        self.child(key, self.node(key), self.overrides)
    }

    /// Each table `[[key]]`, in order.
    pub fn tables(&mut self, key: &'static str) -> Result<Vec<Section<'a>>, ConfigError> {
        self.known.push(key);
        let nodes = self.node(key).map_or(&[][..], items).iter();
        nodes.map(|node| self.child(key, Some(node), None)).collect()
    }

    /// Refuses the first key in the file that nobody asked for.
    pub fn finish(&self) -> Result<(), ConfigError> {
        let keys = self.table.into_iter().flat_map(|table| table.keys());
        let unknown = keys.filter(|key| !self.known.contains(&key.get_ref().as_ref()));
        let Some(key) = unknown.min_by_key(|key| key.span().start) else {
            return Ok(());
        };
        let why = format!("unknown setting; expected {}", self.known.join(", "));
        Err(self.error_at(key.span().start, key.get_ref(), why))
    }

    /// Blames the place where `key` was given, or this table if it was not.
    pub fn error(&self, key: &str, why: impl Display) -> ConfigError {
        match self.given(key) {
            Some(Given::Flag(_)) => ConfigError::at(self.flag_name(key), why),
            Some(Given::Variable(_)) => ConfigError::at(self.variable_name(key), why),
            Some(Given::File(node)) => self.error_at(node.span().start, key, why),
            None => self.error_at(self.offset, key, why),
        }
    }

    fn error_at(&self, offset: usize, key: &str, why: impl Display) -> ConfigError {
        let problem = format!("{}: {why}", self.name(key));
        ConfigError::at(self.file.place(offset), problem)
    }

    fn given(&self, key: &str) -> Option<Given<'a>> {
        if let Some(overrides) = self.overrides {
            let values = overrides.cli.values(&self.name(key));
            if !values.is_empty() {
                return Some(Given::Flag(values));
            }
            if let Some(value) = overrides.variable(&self.variable_name(key)) {
                return Some(Given::Variable(value));
            }
        }
        self.node(key).map(Given::File)
    }

    fn node(&self, key: &str) -> Option<&'a Node<'a>> {
        self.table?.get(key)
    }

    fn child(
        &self,
        key: &str,
        node: Option<&'a Node<'a>>,
        overrides: Option<Overrides<'a>>,
    ) -> Result<Section<'a>, ConfigError> {
        let offset = node.map_or(self.offset, |node| node.span().start);
        let table = match node.map(Spanned::get_ref) {
            None => None,
            Some(DeValue::Table(table)) => Some(table),
            Some(_) => return Err(self.error_at(offset, key, "expected a table of settings")),
        };
        Ok(Section {
            file: self.file,
            prefix: self.name(key) + ".",
            offset,
            table,
            overrides,
            known: Vec::new(),
        })
    }

    fn name(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }

    fn flag_name(&self, key: &str) -> String {
        format!("--{}", self.name(key).replace(['.', '_'], "-"))
    }

    fn variable_name(&self, key: &str) -> String {
        format!("NEARSIDE_{}", self.name(key).replace('.', "_")).to_ascii_uppercase()
    }
}

/// A lone value stands for a list of one.
fn items<'a>(node: &'a Node<'a>) -> &'a [Node<'a>] {
    match node.get_ref() {
        DeValue::Array(items) => items,
        _ => std::slice::from_ref(node),
    }
}

fn variable_text(value: OsString) -> Result<String, Invalid> {
    value.into_string().map_err(|_| Invalid("must be UTF-8"))
}

/// A value as it would be typed after a flag, so that `4` and `"4"` are the same.
fn node_text(node: &Node) -> Result<String, Invalid> {
    match node.get_ref() {
        DeValue::String(text) => Ok(text.to_string()),
        DeValue::Integer(number) => Ok(number.to_string()),
        DeValue::Float(number) => Ok(number.to_string()),
        DeValue::Boolean(switch) => Ok(switch.to_string()),
        DeValue::Datetime(time) => Ok(time.to_string()),
        DeValue::Array(_) | DeValue::Table(_) => {
            Err(Invalid("expected one value, not a list or a table"))
        }
    }
}
