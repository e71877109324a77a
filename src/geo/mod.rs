//! Answers GEO commands from tiles, exactly as the server would.
//!
//! This module opens no sockets, is handed the time, and imports nothing else from the crate.
//! One [`Tiles`] holds what is resident of one key. A tile is every member of one [`Cell`], and
//! its cell is the largest that has few enough members, so tiles are small where places are dense.
//!
//! # Searching (`&self`)
//!
//! [`Query::parse`] reads the arguments and [`Tiles::search`] returns an [`Outcome`]: answered,
//! forward, locate the starting member, or run some [`Fetch`]es and search again. A cold search
//! takes a few rounds. Forward it after [`MAX_ROUNDS`]; what it fetched serves the next one. A
//! search that would examine more than a few thousand members is forwarded, which bounds the time
//! that any search takes. [`Tiles::look_up`] serves GEOPOS, GEODIST and GEOHASH.
//!
//! # Loading and patching (`&mut self`)
//!
//! Replies go to [`Tiles::counted`] and [`Tiles::loaded`], and writes to [`Tiles::set`] (with
//! [`parse_position`] and [`score_of`] for GEOADD) and [`Tiles::remove`]. Every reply is a whole
//! tile, so tiles of different ages agree as long as the caller keeps to these rules:
//!
//! - Apply replies and writes in the order in which Redis ran them. That goes for counts too,
//!   because a count of zero is an empty tile.
//! - Drop the whole [`Tiles`], and the replies still due to it, when the key expires or changes
//!   in a way that cannot be patched. Forward a search whose fetch gets an error.
//! - Give [`Tiles::new`] the server's [`Dialect`]. `GEORADIUS_RO key 0 0 30000 km COUNT 1 ANY
//!   WITHCOORD` is a cheap way to get a pair for [`Dialect::detect`].
//!
//! # Upkeep
//!
//! [`Tiles::bytes`] may change with any `&mut` call. [`Tiles::evict`] frees memory,
//! [`Tiles::sweep`] drops what has expired, and [`Tiles::due`] lists what is worth renewing.
//! These three visit every tile, so call them in batches and off the hit path.

mod cell;
mod dialect;
mod fetch;
mod gaps;
mod index;
mod lookup;
mod matches;
mod names;
mod plan;
mod query;
mod region;
mod reply;
pub mod scan;
mod search;
mod sphere;
#[cfg(test)]
mod tests;
mod tile;
mod tiles;
mod tree;
mod upkeep;

pub use cell::{Cell, score_of};
pub use dialect::Dialect;
pub use fetch::{Fetch, parse_score};
pub use lookup::Lookup;
pub use names::{geohash_centre, geohash_of};
pub use query::{Form, Query, parse_position};
pub use search::Outcome;
pub use sphere::Position;
pub use tiles::{Tiles, Ttls};
pub use upkeep::TileInfo;

/// Milliseconds, as a span or as a time on any steady clock.
pub type Millis = u64;

/// How many rounds of fetches one search is worth.
pub const MAX_ROUNDS: usize = 12;
