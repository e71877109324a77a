//! The table `[admission]`.

use super::{ConfigError, Invalid, section::Section, values};

/// Shares are fractions of one.
#[derive(Clone, Copy, Debug)]
pub struct AdmissionSettings {
    /// Bytes that Redis may use, if it has no `maxmemory`.
    pub budget: Option<usize>,
    /// The share of the limit from which the coldest and largest fills are shed.
    pub soft_mark: f64,
    /// The share from which all are.
    pub high_mark: f64,
    /// The share of its keys that an evicting Redis may evict in a minute before fills are shed.
    pub evictions_per_minute: f64,
    /// The share of Redis's CPU, or of this container's, above which fills are slowed.
    pub cpu_threshold: f64,
}

impl Default for AdmissionSettings {
    fn default() -> Self {
        Self {
            budget: None,
            soft_mark: 0.75,
            high_mark: 0.9,
            evictions_per_minute: 0.1,
            cpu_threshold: 0.85,
        }
    }
}

impl AdmissionSettings {
    pub(super) fn read(mut section: Section) -> Result<Self, ConfigError> {
        let (usual, mut own) = (Self::default(), Self::default());
        own.budget = section.get("budget", values::size)?;
        section.set(&mut own.high_mark, "high_mark", percentage)?;
        own.soft_mark *= own.high_mark / usual.high_mark;
        section.set(&mut own.soft_mark, "soft_mark", percentage)?;
        section.set(&mut own.evictions_per_minute, "evictions_per_minute", percentage)?;
        section.set(&mut own.cpu_threshold, "cpu_threshold", percentage)?;
        section.finish()?;
        if own.high_mark > 0.99 {
            return Err(
                section.error("high_mark", "must be at most 99%, to leave other writes room")
            );
        }
        if own.soft_mark > own.high_mark {
            return Err(section.error("soft_mark", "must not be above high_mark"));
        }
        Ok(own)
    }
}

/// A bare `1` could mean 1% or all of it, so the sign is required.
fn percentage(text: &str) -> Result<f64, Invalid> {
    let number = text.trim().strip_suffix('%').and_then(|number| number.trim().parse().ok());
    match number {
        Some(percent @ 0.1..=100.0) => Ok(percent / 100.0),
        _ => Err(Invalid("expected a percentage from 0.1% to 100%, with its sign")),
    }
}

#[cfg(test)]
mod tests {
    use super::percentage;

    #[test]
    fn a_share_needs_its_sign_and_a_sane_size() {
        assert_eq!([" 90%\r", "0.5 %"].map(percentage), [Ok(0.9), Ok(0.005)]);
        for text in ["", "90", "0.9", "0%", "101%", "-5%", "nan%", "%"] {
            assert!(percentage(text).is_err(), "{text}");
        }
    }
}
