//! The table `[status]`.

use super::{ConfigError, section::Section};

#[derive(Clone, Debug)]
pub struct StatusSettings {}

impl StatusSettings {
    pub(super) fn read(section: Section) -> Result<Self, ConfigError> {
        section.finish()?;
        Ok(Self {})
    }
}
