//! GEOPOS, GEODIST and GEOHASH, from resident members.
//!
//! A member that is not resident may still exist, so its look-up is left to the server.

use super::Millis;
use super::names::server_geohash;
use super::query::parse_unit;
use super::reply;
use super::tile::Tile;
use super::tiles::Tiles;

/// A look-up of more members would hold up other clients.
const MAX_MEMBERS: usize = 1024;

/// A command that asks about members by name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lookup {
    /// GEOPOS.
    Positions,
    /// GEODIST.
    Distance,
    /// GEOHASH.
    Geohashes,
}

impl Tiles {
    /// Appends the reply, given the arguments that follow the key. `false` means "forward the
    /// command", and leaves `out` as it was.
    #[must_use]
    pub fn look_up<'a>(
        &self,
        lookup: Lookup,
        args: impl ExactSizeIterator<Item = &'a [u8]>,
        now: Millis,
        resp3: bool,
        out: &mut Vec<u8>,
    ) -> bool {
        let start = out.len();
        let answered = match lookup {
            Lookup::Distance => self.distance(args, now, out),
            Lookup::Positions => self.describe(args, now, out, |tile, at, out| {
                reply::coordinates(tile.coordinates(at), resp3, out);
            }),
            Lookup::Geohashes => self.describe(args, now, out, |tile, at, out| {
                reply::bulk(&server_geohash(tile.position(at)), out);
            }),
        };
        if answered.is_none() {
            out.truncate(start);
        }
        answered.is_some()
    }

    /// The member's score, if it is in a fresh tile.
    pub fn score(&self, name: &[u8], now: Millis) -> Option<f64> {
        self.find_fresh(name, now).map(|(tile, at)| tile.score(at))
    }

    fn find_fresh(&self, name: &[u8], now: Millis) -> Option<(&Tile, usize)> {
        self.find(name).filter(|(tile, _)| tile.is_fresh(now)).inspect(|(tile, _)| tile.warm())
    }

    fn distance<'a>(
        &self,
        mut args: impl Iterator<Item = &'a [u8]>,
        now: Millis,
        out: &mut Vec<u8>,
    ) -> Option<()> {
        let position = |name| self.find_fresh(name, now).map(|(tile, at)| tile.position(at));
        let metres = position(args.next()?)?.distance(position(args.next()?)?);
        let unit = args.next().map_or(Some(1.0), parse_unit)?;
        (args.next().is_none() && !metres.is_nan()).then(|| reply::distance(metres, unit, out))
    }

    fn describe<'a>(
        &self,
        names: impl ExactSizeIterator<Item = &'a [u8]>,
        now: Millis,
        out: &mut Vec<u8>,
        write: impl Fn(&Tile, usize, &mut Vec<u8>),
    ) -> Option<()> {
        if !(1..=MAX_MEMBERS).contains(&names.len()) {
            return None;
        }
        reply::array(names.len(), out);
        for name in names {
            let (tile, at) = self.find_fresh(name, now)?;
            write(tile, at, out);
        }
        Some(())
    }
}
