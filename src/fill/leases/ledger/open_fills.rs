//! The fills of one key that may have more commands to come.

use super::{ConnectionId, MAX_MISSES, Verdict, Writing};
use crate::clock::Time;

/// Oldest first, and at most one for each connection.
#[derive(Debug, Default)]
pub struct OpenFills(Vec<OpenFill>);

#[derive(Debug)]
struct OpenFill {
    connection: ConnectionId,
    until: Time,
    /// A later fill has been let through.
    is_superseded: bool,
    is_collection: bool,
    /// It has had its TTL, which ends a fill that is kept. Some apps give a TTL after each field, so
    /// one that is dropped goes on: its other fields would make a partial value.
    has_ended: bool,
    verdict: Verdict,
}

/// One write, or a run of them.
pub struct Part {
    pub connection: ConnectionId,
    pub writing: Writing,
    pub sets_ttl: bool,
    /// A lease from now.
    pub until: Time,
}

impl OpenFill {
    fn takes_parts(&self) -> bool {
        !self.has_ended || self.verdict.dropped
    }
}

impl OpenFills {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn expire(&mut self, now: Time) {
        self.0.retain(|open| now < open.until);
    }

    pub fn close(&mut self, connection: ConnectionId) {
        self.0.retain(|open| open.connection != connection);
    }

    /// The key is deleted, and their earlier parts with it.
    pub fn drop_all(&mut self) {
        self.0.iter_mut().for_each(|open| open.verdict.dropped = true);
    }

    /// Forgets these connections' fills that were whole when they were sent.
    pub fn forget_ended(&mut self, is_meant: impl Fn(ConnectionId) -> bool) {
        self.0.retain(|open| open.takes_parts() || !is_meant(open.connection));
    }

    pub fn own(&self, connection: ConnectionId) -> Option<usize> {
        self.0.iter().position(|open| open.connection == connection && open.takes_parts())
    }

    /// The fill that a pool may be sending on another connection.
    pub fn latest(&self) -> Option<usize> {
        self.0
            .iter()
            .rposition(|open| open.takes_parts() && !(open.has_ended && open.is_superseded))
    }

    /// `first` is the verdict on its first part.
    pub fn begin(&mut self, part: &Part, first: &Verdict) {
        self.close(part.connection);
        self.0.iter_mut().for_each(|open| open.is_superseded |= !first.dropped);
        let is_collection = part.writing == Writing::Collection;
        if part.sets_ttl && !is_collection {
            return;
        }
        if self.0.len() == MAX_MISSES {
            self.0.remove(0);
        }
        let Verdict { dropped, ref generation, is_contested, .. } = *first;
        let generation = generation.clone();
        self.0.push(OpenFill {
            connection: part.connection,
            until: part.until,
            is_superseded: false,
            is_collection,
            has_ended: part.sets_ttl,
            verdict: Verdict {
                dropped,
                generation,
                is_contested,
                continues: true,
                ..Verdict::default()
            },
        });
    }

    /// The verdict on a later part of the fill at `place`.
    pub fn go_on(&mut self, place: usize, part: &Part) -> Verdict {
        let open = &mut self.0[place];
        open.is_collection |= part.writing == Writing::Collection;
        open.has_ended = part.sets_ttl;
        if open.has_ended && !open.is_collection {
            return self.0.remove(place).verdict;
        }
        // Others end on time, or a steady run of updates would count as one fill for ever.
        if open.verdict.dropped && !open.is_superseded {
            open.until = part.until;
        }
        open.verdict.clone()
    }
}
