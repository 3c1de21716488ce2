//! Durations as flags and query parameters give them.

use std::time::Duration;

use plantmesh_core::diagnostic::parse_duration;

/// Longer than any sensible wait, and far from overflowing a clock.
const DAYS_MAX: u64 = 30;

pub fn parse(text: &str) -> Result<Duration, String> {
    let duration = parse_duration(text).ok_or("write a duration such as 250ms, 30s, 2m or 1h")?;
    let allowed = Duration::from_millis(1)..=Duration::from_hours(24 * DAYS_MAX);
    if !allowed.contains(&duration) {
        return Err(format!("the duration must be between 1ms and {DAYS_MAX}d"));
    }
    Ok(duration)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_needs_a_unit_and_a_sane_size() {
        assert_eq!(parse("2m"), Ok(Duration::from_secs(120)));
        assert!(parse("20").unwrap_err().contains("such as 250ms"));
        assert!(parse("0s").unwrap_err().contains("between"));
        assert!(parse("500000000000years").is_err());
        assert!(parse("18446744073709551615s 1000ms").is_err());
    }
}
