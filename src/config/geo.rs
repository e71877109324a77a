//! The table `[geo]`.

use std::time::Duration;

use super::section::Section;
use super::{ConfigError, values};

#[derive(Clone, Copy, Debug)]
pub struct GeoSettings {
    /// The life of a tile whose cell is narrower than about 10 km.
    pub small_cell_ttl: Duration,
    /// The life of a wider one.
    pub large_cell_ttl: Duration,
    /// The most tiles renewed in a second, for each Redis user.
    pub renewals_per_second: usize,
}

impl Default for GeoSettings {
    fn default() -> Self {
        Self {
            small_cell_ttl: Duration::from_secs(60),
            large_cell_ttl: Duration::from_secs(300),
            renewals_per_second: 200,
        }
    }
}

impl GeoSettings {
    pub(super) fn read(mut section: Section) -> Result<Self, ConfigError> {
        let mut geo = Self::default();
        section.set(&mut geo.small_cell_ttl, "small_cell_ttl", values::duration)?;
        section.set(&mut geo.large_cell_ttl, "large_cell_ttl", values::duration)?;
        section.set(&mut geo.renewals_per_second, "renewals_per_second", values::count)?;
        section.finish()?;
        Ok(geo)
    }
}
