//! The table `[limits]`.

use std::time::Duration;

use super::ConfigError;
use super::section::Section;
use super::values::{count, duration, size};

#[derive(Clone, Debug)]
pub struct Limits {
    /// Client connections open at once.
    pub clients: usize,
    /// Bytes in one argument; Redis's `proto-max-bulk-len`.
    pub argument_size: usize,
    /// Bytes of one client's requests that have not yet run; Redis's `client-query-buffer-limit`.
    pub unread_pipeline: usize,
    /// Bytes of replies that one client has not yet read.
    pub unread_replies: usize,
    /// Keys whose fills were answered while the breaker was open.
    pub deferred_deletes: usize,
    /// Requests waiting on one link.
    pub queued_requests: usize,
    /// Links that each carry one client.
    pub pinned_links: usize,
    /// Bytes of messages that one subscriber has not yet read.
    pub subscriber_output: usize,
    /// How long a link may be silent.
    pub timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            clients: 10_000,
            argument_size: 512 << 20,
            unread_pipeline: 1 << 30,
            unread_replies: 1 << 30,
            deferred_deletes: 100_000,
            queued_requests: 100_000,
            pinned_links: 5_000,
            subscriber_output: 32 << 20,
            timeout: Duration::from_secs(5),
        }
    }
}

impl Limits {
    pub(super) fn read(mut section: Section) -> Result<Self, ConfigError> {
        let mut limits = Self::default();
        section.set(&mut limits.clients, "clients", count)?;
        section.set(&mut limits.argument_size, "argument_size", size)?;
        section.set(&mut limits.unread_pipeline, "unread_pipeline", size)?;
        section.set(&mut limits.unread_replies, "unread_replies", size)?;
        section.set(&mut limits.deferred_deletes, "deferred_deletes", count)?;
        section.set(&mut limits.queued_requests, "queued_requests", count)?;
        section.set(&mut limits.pinned_links, "pinned_links", count)?;
        section.set(&mut limits.subscriber_output, "subscriber_output", size)?;
        section.set(&mut limits.timeout, "timeout", duration)?;
        section.finish()?;
        Ok(limits)
    }
}
