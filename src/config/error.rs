//! What is wrong with a setting, and where it was written.
//!
//! No message repeats a value: any of them could be a URL with a password, put in the wrong place.

use std::fmt::Display;

/// A complete message for the operator.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

impl ConfigError {
    /// `place` is a flag, a variable, or a file and line.
    pub(super) fn at(place: impl Display, problem: impl Display) -> Self {
        Self(format!("{place}: {problem}"))
    }
}

/// Why some text is not a value of the kind that was wanted.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub(super) &'static str);
