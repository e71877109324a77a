//! Why a link could not give a reply.

use std::{io, sync::Arc, time::Duration};

use bytes::Bytes;

use crate::resp::{Frame, MalformedReply, write};

#[derive(Clone, Debug, thiserror::Error)]
pub enum LinkError {
    #[error("{0}")]
    Io(Arc<io::Error>),
    #[error("Redis closed the connection")]
    Closed,
    #[error("Redis was silent for {0:?}")]
    Silent(Duration),
    #[error(transparent)]
    Malformed(#[from] MalformedReply),
    /// Redis's own error, in answer to a command that sets the link up.
    #[error("Redis answered: {}", Frame(.0).lossy_text())]
    Refused(Bytes),
    /// Likewise, in answer to the SELECT of the link's db.
    #[error("Redis answered SELECT: {}", Frame(.0).lossy_text())]
    NoDb(Bytes),
    #[error("more than {0} requests are waiting for Redis (limits.queued_requests)")]
    Congested(usize),
    #[error("all {0} pinned links are in use (limits.pinned_links)")]
    NoPinnedLink(usize),
    #[error("the breaker is open")]
    BreakerOpen,
    /// The only error after which a command may have run.
    #[error("lost the connection to Redis, and the command may have run: {0}")]
    InFlight(Arc<LinkError>),
}

impl LinkError {
    pub fn in_flight(self) -> Self {
        Self::InFlight(Arc::new(self))
    }

    /// Whether Redis no longer accepts the link's credentials, its lack of them, or its db.
    pub fn is_denial(&self) -> bool {
        let denies =
            |code| matches!(self, Self::Refused(reply) if Frame(reply).is_error_starting(code));
        denies("WRONGPASS") || denies("NOAUTH") || matches!(self, Self::NoDb(_))
    }

    /// For a question about who gets in, a denial is the answer.
    pub(super) fn denial_as_reply(self) -> Result<Bytes, Self> {
        if self.is_denial() { Ok(self.reply()) } else { Err(self) }
    }

    /// Whether this alone is reason to open the breaker.
    pub(super) fn shows_outage(&self) -> bool {
        matches!(self, Self::Silent(_))
            || matches!(self, Self::Refused(reply) if is_passing_state(Frame(reply)))
    }

    /// What the client is told.
    pub fn reply(&self) -> Bytes {
        match self {
            Self::Refused(reply) | Self::NoDb(reply) => reply.clone(),
            Self::InFlight(_) | Self::Congested(_) | Self::NoPinnedLink(_) => write::refusal(self),
            _ => write::refusal(format_args!(
                "cannot reach Redis, so the command was not sent: {self}"
            )),
        }
    }
}

/// An error that every command gets for a while, whoever sends it.
pub(super) fn is_passing_state(reply: Frame<'_>) -> bool {
    ["BUSY ", "LOADING ", "MASTERDOWN "].iter().any(|code| reply.is_error_starting(code))
}

impl From<io::Error> for LinkError {
    fn from(error: io::Error) -> Self {
        Self::Io(Arc::new(error))
    }
}
