//! The commands that tiles can answer, and the writes that can patch them.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Geo {
    Search,
    Radius,
    RadiusByMember,
    Positions,
    Distance,
    Geohashes,
    Add,
    /// Serves any sorted set, so it does not mark its key as a geo set.
    Remove,
}

impl Geo {
    pub(super) const fn named(name: &str) -> Option<Self> {
        Some(match name.as_bytes() {
            b"geosearch" => Self::Search,
            b"georadius" | b"georadius_ro" => Self::Radius,
            b"georadiusbymember" | b"georadiusbymember_ro" => Self::RadiusByMember,
            b"geopos" => Self::Positions,
            b"geodist" => Self::Distance,
            b"geohash" => Self::Geohashes,
            b"geoadd" => Self::Add,
            b"zrem" => Self::Remove,
            _ => return None,
        })
    }
}
