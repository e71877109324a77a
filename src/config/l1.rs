//! The table `[l1]`.

use std::time::Duration;

use super::section::Section;
use super::{ConfigError, cgroup, values};

#[derive(Clone, Debug)]
pub struct L1Settings {
    /// The budget in bytes, overhead included.
    pub size: usize,
    /// The longest that an entry lives, unless its rule says otherwise.
    pub ttl: Duration,
    /// The most key names that this sidecar asks Redis to track. Each costs Redis memory.
    pub tracked_keys: usize,
}

impl Default for L1Settings {
    fn default() -> Self {
        Self { size: 256 << 20, ttl: Duration::from_secs(60), tracked_keys: 500_000 }
    }
}

impl L1Settings {
    pub(super) fn read(mut section: Section) -> Result<Self, ConfigError> {
        let mut l1 = Self::default();
        // The other half is for buffers, the allocator's slack and the program itself.
        l1.size = cgroup::fit(l1.size, 2);
        section.set(&mut l1.size, "size", values::size)?;
        section.set(&mut l1.ttl, "ttl", values::duration)?;
        section.set(&mut l1.tracked_keys, "tracked_keys", values::count)?;
        section.finish()?;
        Ok(l1)
    }
}
