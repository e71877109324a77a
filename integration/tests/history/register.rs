//! The model: one value that many clients write, each write with a version of its own.
//!
//! A history of such writes is linearizable unless two versions each took effect before a moment at
//! which the other was still current. A weaker promise is the same test with each read's start moved
//! back to the oldest moment that it may show. Only what clients were told is used, so a slow
//! machine can hide a fault but cannot invent one.

use std::collections::BTreeSet;

/// Nanoseconds since the run began.
pub type Moment = u64;
pub type Version = usize;

pub const NEVER: Moment = Moment::MAX;
pub const MILLISECOND: Moment = 1_000_000;
pub const SECOND: Moment = 1000 * MILLISECOND;
/// A delete whose fate is unknown has run by then, if ever: no fault holds bytes nearly so long.
const STRAGGLING: Moment = 10 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Acknowledged,
    Refused,
    /// It may have run, and may yet run after later writes.
    Unknown,
}

#[derive(Clone, Copy, Debug)]
pub struct Write {
    pub sent: Moment,
    pub expires: Moment,
    /// It had taken effect by this moment.
    done_by: Moment,
    /// It was current at this moment or a later one.
    current_at: Moment,
    deletes: bool,
    is_refused: bool,
}

/// What one promise demands of a read.
#[derive(Clone, Copy, Debug)]
pub enum Demand {
    /// It shows this moment or a later one.
    AsOf(Moment),
    /// It shows the write that was sent at this moment, or one that came after it.
    After(Moment),
}

#[derive(Debug, Default)]
pub struct Register {
    writes: Vec<Write>,
    /// The writes known to have taken effect, by `current_at`.
    done: BTreeSet<(Moment, Version)>,
    /// Nil has no version, so it stands for whichever delete may have run last.
    deleted_by: Moment,
    open_deletes: usize,
}

impl Register {
    pub fn begin(&mut self, sent: Moment, expires: Moment, deletes: bool) -> Version {
        self.open_deletes += usize::from(deletes);
        self.writes.push(Write {
            sent,
            expires,
            done_by: NEVER,
            current_at: sent,
            deletes,
            is_refused: false,
        });
        self.writes.len() - 1
    }

    pub fn settle(&mut self, version: Version, fate: Fate, now: Moment) -> Result<(), String> {
        let write = &mut self.writes[version];
        let (deletes, was_read) = (write.deletes, write.done_by != NEVER);
        write.is_refused = fate == Fate::Refused;
        self.open_deletes -= usize::from(deletes);
        match fate {
            Fate::Refused if was_read => return Err("promise 6: a refused write was read".into()),
            Fate::Refused => return Ok(()),
            Fate::Acknowledged => self.witness(version, 0, now),
            Fate::Unknown => {}
        }
        if deletes {
            let margin = if fate == Fate::Unknown { STRAGGLING } else { 0 };
            self.deleted_by = self.deleted_by.max(now + margin);
        }
        Ok(())
    }

    /// Takes a read that gave `version`, and gives the write that it shows.
    pub fn read(
        &mut self,
        version: Version,
        demands: &[(&str, Demand)],
        now: Moment,
    ) -> Result<Write, String> {
        let write = *(self.writes.get(version).filter(|write| !write.deletes))
            .ok_or("promise 1: nobody wrote this version")?;
        if write.is_refused {
            return Err("promise 6: a refused write was read".into());
        }
        self.check(Some(version), write.done_by, demands)?;
        let as_of = demands.iter().map(|(_, demand)| match demand {
            Demand::AsOf(moment) => *moment,
            Demand::After(_) => 0,
        });
        self.witness(version, as_of.max().unwrap_or(0), now);
        Ok(write)
    }

    pub fn read_nil(&self, demands: &[(&str, Demand)]) -> Result<(), String> {
        match self.open_deletes {
            0 => self.check(None, self.deleted_by, demands),
            _ => Ok(()),
        }
    }

    fn check(
        &self,
        version: Option<Version>,
        done_by: Moment,
        demands: &[(&str, Demand)],
    ) -> Result<(), String> {
        for &(promise, demand) in demands {
            let is_later = |&&(_, other): &&(Moment, Version)| match demand {
                Demand::AsOf(moment) => {
                    Some(other) != version && self.writes[other].done_by < moment
                }
                Demand::After(_) => false,
            };
            let later = self.done.range((done_by, Version::MAX)..).find(is_later);
            if later.is_some() || matches!(demand, Demand::After(sent) if done_by < sent) {
                let later = later.map(|&(_, other)| (other, self.writes[other]));
                return Err(format!(
                    "{promise}: it was written by {done_by}, which is too old for {demand:?}; \
                     later came {later:?}"
                ));
            }
        }
        Ok(())
    }

    fn witness(&mut self, version: Version, current_at: Moment, now: Moment) {
        let write = &mut self.writes[version];
        if write.done_by == NEVER || write.current_at < current_at {
            self.done.remove(&(write.current_at, version));
            write.current_at = write.current_at.max(current_at);
            self.done.insert((write.current_at, version));
        }
        write.done_by = write.done_by.min(now);
    }
}

mod tests {
    use super::Demand::{After, AsOf};
    use super::Fate::{Acknowledged, Refused, Unknown};
    use super::*;

    /// Versions count from 0. Each write is its start, its end and its fate.
    fn written(writes: &[(Moment, Moment, Fate)]) -> Register {
        let mut register = Register::default();
        for &(sent, answered, fate) in writes {
            let version = register.begin(sent, NEVER, false);
            register.settle(version, fate, answered).unwrap();
        }
        register
    }

    fn allows(register: &mut Register, version: Version, demand: Demand, now: Moment) -> bool {
        register.read(version, &[("", demand)], now).is_ok()
    }

    #[test]
    fn an_overwritten_version_shows_only_as_of_a_moment_before_that() {
        let mut register = written(&[(1, 2, Acknowledged), (3, 5, Acknowledged)]);
        assert!(allows(&mut register, 0, AsOf(4), 9));
        assert!(!allows(&mut register, 0, AsOf(6), 9));
        assert!(!allows(&mut register, 0, After(3), 9));
        assert!(allows(&mut register, 1, After(3), 9));
    }

    #[test]
    fn writes_that_overlap_take_either_order_but_only_one() {
        for (first, second) in [(0, 1), (1, 0)] {
            let mut register = written(&[(1, 3, Acknowledged), (2, 4, Acknowledged)]);
            assert!(allows(&mut register, first, AsOf(5), 20));
            assert!(!allows(&mut register, second, AsOf(6), 21));
        }
    }

    #[test]
    fn a_write_of_unknown_fate_may_run_late_but_only_once() {
        let mut register = written(&[(1, 2, Unknown), (3, 4, Acknowledged)]);
        assert!(allows(&mut register, 0, AsOf(5), 6));
        let version = register.begin(7, NEVER, false);
        register.settle(version, Acknowledged, 8).unwrap();
        assert!(!allows(&mut register, 0, AsOf(9), 10));
    }

    #[test]
    fn a_refused_write_never_shows() {
        let mut register = written(&[(1, 2, Refused)]);
        assert!(!allows(&mut register, 0, AsOf(0), 3));
        let version = register.begin(4, NEVER, false);
        assert!(allows(&mut register, version, AsOf(0), 5));
        assert!(register.settle(version, Refused, 6).is_err());
    }

    #[test]
    fn nil_needs_a_delete_that_no_write_is_known_to_follow() {
        let mut register = written(&[(1, 2, Acknowledged)]);
        assert!(register.read_nil(&[("", AsOf(1))]).is_ok());
        assert!(register.read_nil(&[("", AsOf(3))]).is_err());
        let delete = register.begin(4, NEVER, true);
        register.settle(delete, Acknowledged, 5).unwrap();
        assert!(register.read_nil(&[("", AsOf(6))]).is_ok());
        assert!(!allows(&mut register, 0, AsOf(6), 7));
    }
}
