//! Top-level settings of the process itself.

use super::{ConfigError, section::Section};

#[derive(Clone, Debug)]
pub struct ProcessSettings {}

impl ProcessSettings {
    pub(super) fn read(_top: &mut Section) -> Result<Self, ConfigError> {
        Ok(Self {})
    }
}
