//! Sizes, durations, counts and switches, as people type them.

use std::time::Duration;

use super::Invalid;

/// Someone who writes `256` means megabytes, not the bytes that redis.conf would take it for.
const SMALLEST_BARE_SIZE: f64 = 65_536.0;
/// The upper bounds keep sums of sizes, deadlines and counts far from overflow.
const LARGEST_SIZE: f64 = (1u64 << 40) as f64;
const LONGEST_DURATION: Duration = Duration::from_secs(365 * 24 * 60 * 60);
const LARGEST_COUNT: usize = 1_000_000_000;

/// Bytes, with redis.conf's units and the binary ones.
pub(super) fn size(text: &str) -> Result<usize, Invalid> {
    const EXPECTED: Invalid = Invalid("expected a size, such as 256MiB or 512mb");
    let text = text.trim().to_ascii_lowercase().replace('_', "");
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let number: f64 = text[..text.len() - unit.len()].parse().or(Err(EXPECTED))?;
    let scale: u32 = match unit.trim_start() {
        "" if number > 0.0 && number < SMALLEST_BARE_SIZE => {
            return Err(Invalid("needs a unit, such as MiB, KiB or B"));
        }
        "" | "b" => 1,
        "k" => 1_000,
        "m" => 1_000_000,
        "g" => 1_000_000_000,
        "kb" | "ki" | "kib" => 1 << 10,
        "mb" | "mi" | "mib" => 1 << 20,
        "gb" | "gi" | "gib" => 1 << 30,
        _ => return Err(EXPECTED),
    };
    let bytes = number * f64::from(scale);
    if !(1.0..=LARGEST_SIZE).contains(&bytes) {
        return Err(Invalid("must be from 1B to 1024GiB"));
    }
    Ok(bytes as usize)
}

pub(super) fn duration(text: &str) -> Result<Duration, Invalid> {
    // In lower case `5M` is minutes; humantime would read it as months.
    let text = text.trim().to_ascii_lowercase();
    let duration = humantime::parse_duration(&text).map_err(|_| match text.parse::<f64>() {
        // Redis counts some times in seconds and others in milliseconds.
        Ok(_) => Invalid("needs a unit, such as s or ms"),
        Err(_) => Invalid("expected a duration, such as 500ms, 60s or 5m"),
    })?;
    if !(Duration::from_millis(1)..=LONGEST_DURATION).contains(&duration) {
        return Err(Invalid("must be from 1ms to 365d"));
    }
    Ok(duration)
}

pub(super) fn count(text: &str) -> Result<usize, Invalid> {
    match text.trim().replace('_', "").parse() {
        Ok(count @ 1..=LARGEST_COUNT) => Ok(count),
        _ => Err(Invalid("expected a whole number from 1 to 1000000000")),
    }
}

pub(super) fn text(text: &str) -> Result<String, Invalid> {
    if text.is_empty() { Err(Invalid("is empty")) } else { Ok(text.to_owned()) }
}

pub(super) fn switch(text: &str) -> Result<bool, Invalid> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" => Ok(true),
        "false" | "no" | "off" => Ok(false),
        _ => Err(Invalid("expected true or false")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_use_the_units_of_redis_conf_in_any_case() {
        for (text, bytes) in [
            ("512mb", 512 << 20),
            ("512 MB", 512 << 20),
            (" 256MiB\r", 256 << 20),
            ("256Mi", 256 << 20),
            ("1.5GiB", 3 << 29),
            ("2kb", 2048),
            ("2k", 2000),
            ("3M", 3_000_000),
            ("100B", 100),
            ("1_048_576", 1 << 20),
        ] {
            assert_eq!(size(text), Ok(bytes), "{text}");
        }
    }

    #[test]
    fn a_bare_number_that_could_mean_two_things_needs_a_unit() {
        assert!(size("256").unwrap_err().0.contains("unit"));
        assert!(duration("60").unwrap_err().0.contains("unit"));
    }

    #[test]
    fn durations_take_any_case_and_m_is_minutes() {
        for (text, millis) in [
            ("500MS", 500),
            ("60 s", 60_000),
            ("1.5s", 1500),
            ("5M", 300_000),
            ("1h 30min", 5_400_000),
        ] {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
    }

    #[test]
    fn nonsense_zero_and_huge_values_are_refused() {
        for text in ["", "mb", "0", "0mb", "-1mb", "1,5gb", "1.2.3mb", "9999gb", "5 é"] {
            assert!(size(text).is_err(), "{text}");
        }
        for text in ["", "s", "0", "0s", "-1s", "10us", "2y", "99999999999999999999s"] {
            assert!(duration(text).is_err(), "{text}");
        }
        for text in ["", "0", "-1", "1.5", "10,000", "1000000001"] {
            assert!(count(text).is_err(), "{text}");
        }
    }
}
