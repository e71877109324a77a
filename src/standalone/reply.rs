//! Replies, written in RESP3, and the errors that many commands share.

use std::borrow::Cow;

use super::numbers::score_text;
use crate::resp::{Protocol, write};

/// An error reply's text, its code included.
pub(super) struct Error(pub Cow<'static, str>);

/// The outcome of a command, which has written its reply unless it failed.
pub(super) type Done = Result<(), Error>;

pub(super) const fn error(text: &'static str) -> Error {
    Error(Cow::Borrowed(text))
}

impl From<String> for Error {
    fn from(text: String) -> Self {
        Self(text.into())
    }
}

pub(super) const SYNTAX: Error = error("ERR syntax error");
pub(super) const NO_KEY: Error = error("ERR no such key");
pub(super) const OOM: Error = error("OOM command not allowed when used memory > 'maxmemory'.");

pub(super) fn wrong_arity(name: &str) -> Error {
    format!("ERR wrong number of arguments for '{name}' command").into()
}

pub(super) fn unavailable(what: &str) -> Error {
    format!("ERR nearside: {what} is not available in standalone mode").into()
}

#[derive(Default)]
pub(super) struct Out(pub Vec<u8>);

impl Out {
    pub fn raw(&mut self, bytes: &[u8]) -> Done {
        self.0.extend_from_slice(bytes);
        Ok(())
    }

    pub fn ok(&mut self) -> Done {
        self.raw(write::OK)
    }

    pub fn null(&mut self) -> Done {
        self.raw(Protocol::Resp3.null())
    }

    pub fn status(&mut self, text: &str) -> Done {
        self.line(b'+', text)
    }

    pub fn int(&mut self, number: impl itoa::Integer) -> Done {
        self.line(b':', itoa::Buffer::new().format(number))
    }

    pub fn flag(&mut self, flag: bool) -> Done {
        self.int(u8::from(flag))
    }

    pub fn score(&mut self, score: Option<f64>) -> Done {
        match score {
            Some(score) => self.line(b',', &score_text(score)),
            None => self.null(),
        }
    }

    pub fn bulk(&mut self, data: impl AsRef<[u8]>) -> Done {
        write::bulk(&mut self.0, data.as_ref());
        Ok(())
    }

    pub fn maybe(&mut self, data: Option<impl AsRef<[u8]>>) -> Done {
        match data {
            Some(data) => self.bulk(data),
            None => self.null(),
        }
    }

    pub fn header(&mut self, kind: u8, count: usize) {
        write::header(&mut self.0, kind, count);
    }

    pub fn array<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        mut write: impl FnMut(&mut Self, T) -> Done,
    ) -> Done {
        let items: Vec<T> = items.into_iter().collect();
        self.header(b'*', items.len());
        items.into_iter().try_for_each(|item| write(self, item))
    }

    /// The reply of a scan that has finished.
    pub fn last_page<'a>(&mut self, items: impl Iterator<Item = &'a [u8]>) -> Done {
        self.header(b'*', 2);
        self.bulk("0")?;
        self.array(items, Self::bulk)
    }

    fn line(&mut self, kind: u8, text: &str) -> Done {
        self.0.push(kind);
        self.0.extend_from_slice(text.as_bytes());
        self.raw(b"\r\n")
    }
}
