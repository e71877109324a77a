//! The miss path: the only code that brings replies into L1.

mod field_ttls;
pub mod leases;
mod load;
mod read;
mod tiles;

pub use load::{Answer, Loader, Source, TRACK_NEXT};
pub use read::Read;
pub use tiles::{Atlas, GeoSet, Tiler};
