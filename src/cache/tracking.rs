//! Bounds the key names that a link asks Redis to track, since they take Redis's own memory.

use std::time::Duration;

use foldhash::HashSet;

use super::KeyHash;
use crate::clock::Time;

/// Only a write makes Redis forget a name, so a spent budget would stay spent and L1 would stop
/// taking new keys for good. Instead it is granted again over this period.
const RENEWAL: Duration = Duration::from_secs(3600);

#[derive(Debug)]
pub(super) struct TrackedNames {
    names: HashSet<u32>,
    limit: usize,
    extra: Allowance,
}

impl TrackedNames {
    pub fn new(limit: usize) -> Self {
        let per_minute = limit / (RENEWAL.as_secs() / 60) as usize;
        Self {
            names: HashSet::default(),
            limit,
            extra: Allowance::new(per_minute, Duration::from_secs(60)),
        }
    }

    /// `has_room` is asked only about a new name.
    pub fn admit(&mut self, hash: KeyHash, now: Time, has_room: impl FnOnce() -> bool) -> bool {
        let name = hash.0 as u32;
        if self.names.contains(&name) {
            return true;
        }
        if !has_room() {
            return false;
        }
        if self.names.len() < self.limit {
            self.extra.exhaust(now);
        } else {
            if !self.extra.take(now) {
                return false;
            }
            if self.names.len() >= 2 * self.limit {
                // Which names are forgotten hardly matters: those in use are admitted again.
                self.names.retain(|_| fastrand::bool());
            }
        }
        self.names.insert(name)
    }

    pub fn forget(&mut self, hash: KeyHash) {
        self.names.remove(&(hash.0 as u32));
    }

    pub fn len(&self) -> usize {
        self.names.len()
    }

    pub fn truncate(&mut self, most: usize) {
        self.names = self.names.drain().take(most).collect();
    }
}

/// So many in each period.
#[derive(Debug)]
pub(super) struct Allowance {
    each_period: usize,
    period: Duration,
    left: usize,
    renewed_at: Time,
}

impl Allowance {
    pub fn new(each_period: usize, period: Duration) -> Self {
        Self { each_period, period, left: 0, renewed_at: Time::default() }
    }

    fn exhaust(&mut self, now: Time) {
        (self.left, self.renewed_at) = (0, now + self.period);
    }

    pub fn take(&mut self, now: Time) -> bool {
        if now >= self.renewed_at {
            (self.left, self.renewed_at) = (self.each_period, now + self.period);
        }
        let granted = self.left > 0;
        self.left -= usize::from(granted);
        granted
    }
}
