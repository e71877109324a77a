//! Where each register lives in Redis, and the commands that read and write it.
//!
//! A register is a string, a hash field or a member of a geo set. A member's position spells its
//! version. Every key has a hash tag, so that the same commands serve on a cluster.

use std::ops::Range;

use fastrand::Rng;
use harness::Value;

use super::register::Version;

/// Degrees between two versions of a member, far above the precision of a score.
const GRID: f64 = 0.0001;
const GRID_WIDTH: usize = 1000;
const CORNER: (f64, f64) = (13.0, 52.0);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    String,
    Field,
    Member,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    Busy,
    /// Seldom written, so that only the sidecar's own checks can take it out of L1.
    Quiet,
    Deleted,
    Expiring,
    /// A cache key, which may vanish, and whose fill may be answered and not kept.
    Cached,
    /// Written only by the holder of the lock.
    Guarded,
}

#[derive(Debug)]
pub struct Place {
    pub key: &'static str,
    pub shape: Shape,
    pub usage: Usage,
}

const fn at(key: &'static str, shape: Shape, usage: Usage) -> Place {
    Place { key, shape, usage }
}

/// An index into [`PLACES`], and the name of a field or a member.
pub type Id = usize;

pub const GUARDED: Id = 0;
const STRINGS: Range<Id> = 0..12;

/// The registers of one key stand together.
pub const PLACES: &[Place] = {
    use {Shape::*, Usage::*};
    &[
        at("{a}guarded", String, Guarded),
        at("{a}busy1", String, Busy),
        at("{a}busy2", String, Busy),
        at("{a}quiet", String, Quiet),
        at("{a}deleted", String, Deleted),
        at("{a}expiring", String, Expiring),
        at("{b}busy", String, Busy),
        at("{b}quiet", String, Quiet),
        at("{b}deleted", String, Deleted),
        at("{c}busy", String, Busy),
        at("{c}quiet", String, Quiet),
        at("{c}expiring", String, Expiring),
        at("{d}deleted", String, Deleted),
        at("cache:{a}", String, Cached),
        at("cache:{e}", String, Cached),
        at("{b}hash", Field, Busy),
        at("{b}hash", Field, Deleted),
        at("{b}hash", Field, Quiet),
        at("{f}hash", Field, Quiet),
        at("{f}hash", Field, Expiring),
        at("{c}places", Member, Busy),
        at("{c}places", Member, Deleted),
        at("{c}places", Member, Quiet),
        at("{g}places", Member, Busy),
        at("{g}places", Member, Quiet),
        at("{h}places", Member, Deleted),
        at("{i}places", Member, Expiring),
    ]
};

pub fn write(id: Id, version: Version) -> String {
    let Place { key, shape, .. } = PLACES[id];
    match shape {
        Shape::String => format!("SET {key} {id}:{version}"),
        Shape::Field => format!("HSET {key} {id} {id}:{version}"),
        Shape::Member => {
            assert!(version < GRID_WIDTH * GRID_WIDTH, "the run is too long");
            let lon = CORNER.0 + (version % GRID_WIDTH) as f64 * GRID;
            let lat = CORNER.1 + (version / GRID_WIDTH) as f64 * GRID;
            format!("GEOADD {key} {lon:.4} {lat:.4} {id}")
        }
    }
}

pub fn delete(id: Id) -> String {
    let Place { key, shape, .. } = PLACES[id];
    match shape {
        Shape::String => format!("DEL {key}"),
        Shape::Field => format!("HDEL {key} {id}"),
        Shape::Member => format!("ZREM {key} {id}"),
    }
}

pub fn expire(id: Id, unix_millis: u128) -> String {
    let Place { key, shape, .. } = PLACES[id];
    match shape {
        Shape::Field => format!("HPEXPIREAT {key} {unix_millis} FIELDS 1 {id}"),
        Shape::String | Shape::Member => format!("PEXPIREAT {key} {unix_millis}"),
    }
}

pub struct Read {
    pub command: String,
    pub ids: Vec<Id>,
    layout: Layout,
}

enum Layout {
    One,
    InOrder,
    /// Names and values in turn.
    Map,
    /// Pairs of a name and a value.
    Pairs,
}

impl Read {
    /// The same command each time.
    pub fn of(id: Id) -> Self {
        let Place { key, shape, .. } = PLACES[id];
        let (command, layout) = match shape {
            Shape::String => (format!("GET {key}"), Layout::One),
            Shape::Field => (format!("HGET {key} {id}"), Layout::One),
            Shape::Member => (format!("GEOPOS {key} {id}"), Layout::InOrder),
        };
        let ids = vec![id];
        Self {
            command,
            ids,
            layout,
        }
    }

    /// Any of the commands that show the register, perhaps with others.
    pub fn any(id: Id, rng: &mut Rng) -> Self {
        let Place { key, shape, .. } = PLACES[id];
        let of_the_key = || {
            (0..PLACES.len())
                .filter(|id| PLACES[*id].key == key)
                .collect()
        };
        let (command, ids, layout) = match (shape, rng.u8(..4)) {
            (Shape::String, 0) if STRINGS.contains(&id) => {
                let other = rng.usize(STRINGS);
                let command = format!("MGET {key} {}", PLACES[other].key);
                (command, vec![id, other], Layout::InOrder)
            }
            (Shape::Field, 0 | 1) => (format!("HGETALL {key}"), of_the_key(), Layout::Map),
            (Shape::Member, 0..=2) => {
                // No search is repeated, so a hit comes from tiles.
                let (lon, lat, radius) = (CORNER.0, CORNER.1, rng.u32(20_000..40_000));
                let from = format!("FROMLONLAT {lon} {lat} BYRADIUS {radius} m");
                let command = format!("GEOSEARCH {key} {from} ASC WITHCOORD");
                (command, of_the_key(), Layout::Pairs)
            }
            _ => return Self::of(id),
        };
        Self {
            command,
            ids,
            layout,
        }
    }

    /// The version of each register in turn. Panics at a reply to some other request.
    pub fn versions(&self, reply: &Value) -> Vec<Option<Version>> {
        let pairs: Vec<&[Value]> = match self.layout {
            Layout::One => return vec![version_in(reply, self.ids[0])],
            Layout::InOrder => {
                assert_eq!(reply.items().len(), self.ids.len(), "promise 1: {reply:?}");
                let values = reply.items().iter().zip(&self.ids);
                return values.map(|(value, id)| version_in(value, *id)).collect();
            }
            Layout::Map => reply.items().chunks(2).collect(),
            Layout::Pairs => reply.items().iter().map(Value::items).collect(),
        };
        let version_of = |id: &Id| {
            let pair = pairs.iter().find(|pair| pair[0].int() == *id as i64)?;
            version_in(&pair[1], *id)
        };
        let versions: Vec<_> = self.ids.iter().map(version_of).collect();
        let known = versions.iter().flatten().count();
        assert_eq!(known, pairs.len(), "promise 1: {reply:?}");
        versions
    }
}

fn version_in(value: &Value, id: Id) -> Option<Version> {
    if value.is_nil() {
        return None;
    }
    if PLACES[id].shape == Shape::Member {
        let steps = |axis: usize, corner: f64| {
            let degrees: f64 = value.items()[axis].text().parse().expect("degrees");
            ((degrees - corner) / GRID).round() as usize
        };
        return Some(steps(0, CORNER.0) + steps(1, CORNER.1) * GRID_WIDTH);
    }
    let parts = value.text().split_once(':');
    let version = parts.filter(|(owner, _)| owner.parse() == Ok(id));
    let version = version.and_then(|(_, version)| version.parse().ok());
    assert!(version.is_some(), "promise 1: {value:?} is not {id}'s");
    version
}
