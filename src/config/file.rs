//! The settings file as text: reading it, parsing it and naming its lines.

use std::io::{self, Read};
use std::path::Path;

use toml::de::DeTable;

use super::ConfigError;

const MAX_BYTES: u64 = 16 << 20;
/// What text copied from a web page has in place of spaces and quotes.
const LOOK_ALIKES: [char; 5] = ['\u{a0}', '“', '”', '‘', '’'];

#[derive(Default)]
pub(super) struct File {
    name: String,
    text: String,
}

impl File {
    pub fn new(name: String, text: &str) -> Self {
        let text = text.trim_start_matches('\u{feff}').to_owned();
        Self { name, text }
    }

    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        let name = path.display().to_string();
        // A URL given in place of the file may hold a password.
        if name.contains("://") {
            return Err(ConfigError::at("config", "expected a file, not a URL"));
        }
        match read_text(path) {
            Ok(text) => Ok(Self::new(name, &text)),
            Err(error) => Err(ConfigError::at(name, format!("cannot be read: {error}"))),
        }
    }

    pub fn parse(&self) -> Result<DeTable<'_>, ConfigError> {
        match DeTable::parse(&self.text) {
            Ok(table) => Ok(table.into_inner()),
            Err(error) => Err(self.syntax_error(&error)),
        }
    }

    /// The file and line of a byte offset.
    pub fn place(&self, offset: usize) -> String {
        format!("{}, line {}", self.name, self.lines_before(offset) + 1)
    }

    fn lines_before(&self, offset: usize) -> usize {
        let before = self.text.bytes().take(offset);
        before.filter(|&byte| byte == b'\n').count()
    }

    /// The parser's own report quotes the whole line, password and all, so only its reason is used.
    fn syntax_error(&self, error: &toml::de::Error) -> ConfigError {
        let offset = error.span().map_or(0, |span| span.start);
        let line = self.text.lines().nth(self.lines_before(offset));
        let reason = error.message();
        let pasted = line.is_some_and(|line| line.contains(LOOK_ALIKES));
        let problem = match line.and_then(assignment) {
            Some((name, _)) if pasted => {
                format!("{name}: {reason} (retype the line's curly quotes or no-break spaces)")
            }
            Some((name, value)) if value.starts_with(['"', '\'', '[', '{']) => {
                format!("{name}: {reason}")
            }
            Some((name, _)) => format!(
                "{name}: {reason} (anything but a plain number, true or false goes in \"quotes\")"
            ),
            None => reason.to_owned(),
        };
        ConfigError::at(self.place(offset), problem)
    }
}

pub(super) fn read_text(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    let mut limited = std::fs::File::open(path)?.take(MAX_BYTES + 1);
    limited.read_to_end(&mut bytes)?;
    if limited.limit() == 0 {
        return Err(io::Error::other("it is larger than 16 MiB"));
    }
    String::from_utf8(bytes).map_err(|_| io::Error::other("it must be saved as UTF-8"))
}

/// The two sides of `name = value`.
fn assignment(line: &str) -> Option<(&str, &str)> {
    let (name, value) = line.split_once('=')?;
    let name = name.trim();
    let in_name = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    (!name.is_empty() && name.chars().all(in_name)).then(|| (name, value.trim()))
}
