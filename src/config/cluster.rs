//! The table `[cluster]`.

use super::{ConfigError, section::Section, values::switch};

#[derive(Clone, Copy, Debug, Default)]
pub struct ClusterSettings {
    /// Whether one client's pipelined writes to different nodes may run at the same time.
    pub parallel_writes: bool,
}

impl ClusterSettings {
    pub(super) fn read(mut section: Section) -> Result<Self, ConfigError> {
        let mut settings = Self::default();
        section.set(&mut settings.parallel_writes, "parallel_writes", switch)?;
        section.finish()?;
        Ok(settings)
    }
}
