//! The questions that tiles need Redis to answer.

use super::cell::Cell;
use super::reply;
use super::tile::max_len;

/// One short command for Redis. Equal fetches for a key can share one reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fetch {
    /// How many members a cell has. The reply goes to [`Tiles::counted`](super::Tiles::counted).
    Count(Cell),
    /// A cell's members and scores. The reply goes to [`Tiles::loaded`](super::Tiles::loaded).
    Load(Cell),
}

impl Fetch {
    /// The LIMIT of a load: one more than a tile holds, so a reply that was cut short shows it.
    pub fn limit(cell: Cell) -> usize {
        max_len(cell) + 1
    }

    /// Appends the command, in RESP.
    pub fn write_command(self, key: &[u8], out: &mut Vec<u8>) {
        let (Self::Count(cell) | Self::Load(cell)) = self;
        let scores = cell.scores();
        let (min, max) = (scores.start.to_string(), format!("({}", scores.end));
        let limit = Self::limit(cell).to_string();
        let (name, options): (&str, &[&str]) = match self {
            Self::Count(_) => ("ZCOUNT", &[]),
            Self::Load(_) => ("ZRANGEBYSCORE", &["WITHSCORES", "LIMIT", "0", &limit]),
        };
        reply::array(4 + options.len(), out);
        let args = [name.as_bytes(), key, min.as_bytes(), max.as_bytes()];
        for arg in args.into_iter().chain(options.iter().map(|option| option.as_bytes())) {
            reply::bulk(arg, out);
        }
    }
}

/// A score as ZRANGEBYSCORE and ZSCORE print it, in either protocol.
pub fn parse_score(text: &[u8]) -> Option<f64> {
    str::from_utf8(text).ok()?.parse().ok()
}
