//! What both sides of the admin API know about the audit log.

use std::time::{SystemTime, UNIX_EPOCH};

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime};
use plantmesh_core::diagnostic::parse_duration;

pub(super) const AUDIT: &str = "/api/audit";
/// A reply has no more events, so that reading the whole log costs the node little memory.
pub(super) const PAGE_EVENTS_MAX: usize = 2000;

/// A date or time, in UTC unless it has an offset, or a duration that counts back from now.
pub fn parse_time(text: &str) -> Result<SystemTime, String> {
    let stamp = text.trim().replacen(' ', "T", 1);
    let with_offset = DateTime::parse_from_rfc3339(&stamp).map(|time| time.naive_utc());
    let time = with_offset
        .or_else(|_| stamp.parse::<NaiveDateTime>())
        .or_else(|_| NaiveDateTime::parse_from_str(&stamp, "%Y-%m-%dT%H:%M"))
        .or_else(|_| stamp.parse::<NaiveDate>().map(|date| date.and_time(NaiveTime::MIN)));
    let ago =
        || parse_duration(text).map(|ago| SystemTime::now().checked_sub(ago).unwrap_or(UNIX_EPOCH));
    time.ok().map(|time| time.and_utc().into()).or_else(ago).ok_or_else(|| {
        "write how long ago, such as 90m or 2d, or a time such as 2027-01-31, \"2027-01-31 14:30\" \
         (both UTC) or 2027-01-31T14:30:00+01:00"
            .into()
    })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_time_may_be_written_in_the_usual_ways() {
        let noon = UNIX_EPOCH + Duration::from_hours(36);
        for text in ["1970-01-02T12:00:00Z", "1970-01-02 12:00", "1970-01-02T13:00:00.0+01:00"] {
            assert_eq!(parse_time(text), Ok(noon), "{text}");
        }
        assert_eq!(parse_time("1970-01-02"), Ok(UNIX_EPOCH + Duration::from_hours(24)));
        assert!(parse_time("1h").unwrap().elapsed().unwrap() >= Duration::from_hours(1));
        assert!(parse_time("500000000000years").is_ok());
        assert!(parse_time("02.01.1970").unwrap_err().contains("such as"));
    }
}
