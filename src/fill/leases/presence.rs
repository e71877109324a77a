//! Keys that a client has just been told are there.

use std::time::Duration;

use super::Leases;
use crate::{
    cache::KeyHash,
    clock::{AtomicTime, Time},
    fill::Read,
};

const EXISTS_HOLDS_FOR: Duration = Duration::from_secs(2);

/// When EXISTS was last asked of a key, or of one that shares its place. The read that follows
/// may come on any connection, and must not get an early miss.
pub struct ExistsTold(Box<[AtomicTime]>);

impl Default for ExistsTold {
    fn default() -> Self {
        Self((0..8192).map(|_| AtomicTime::default()).collect())
    }
}

impl ExistsTold {
    pub fn until(&self, key: &[u8]) -> &AtomicTime {
        &self.0[KeyHash::of(key).index_below(self.0.len())]
    }
}

impl Leases {
    /// For a read, such as EXISTS, that may tell a client that its keys are there.
    pub fn note_presence_asked(&self, read: &Read<'_>, now: Time) {
        for key in read.command.keys.of(&read.request).filter(|key| self.rule_for(key).is_some()) {
            self.exists_told.until(key).set(now + EXISTS_HOLDS_FOR);
        }
    }
}
