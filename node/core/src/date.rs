//! Wall-clock times that can be shown, whatever a PC's clock says.

use std::fmt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

/// A wall-clock time to the second, in the years that RFC 3339 can show.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Date(u64);

impl Date {
    pub const YEAR_2000: Date = Date(946_684_800);
    /// No clock that reads less is right.
    pub const YEAR_2026: Date = Date(1_767_225_600);
    const YEAR_9999_END: Date = Date(253_402_300_799);

    pub fn since_1970(self) -> Duration {
        Duration::from_secs(self.0)
    }

    pub fn plus(self, span: Duration) -> Date {
        Date(self.0.saturating_add(span.as_secs())).min(Date::YEAR_9999_END)
    }

    pub fn from_1970(span: Duration) -> Date {
        Date(0).plus(span)
    }
}

impl From<SystemTime> for Date {
    fn from(time: SystemTime) -> Date {
        Date::from_1970(time.duration_since(UNIX_EPOCH).unwrap_or_default())
    }
}

impl fmt::Display for Date {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_rfc3339_seconds(UNIX_EPOCH + self.since_1970()).fmt(f)
    }
}

impl From<Date> for String {
    fn from(date: Date) -> String {
        date.to_string()
    }
}

impl TryFrom<String> for Date {
    type Error = humantime::TimestampError;

    fn try_from(text: String) -> Result<Date, Self::Error> {
        humantime::parse_rfc3339(&text).map(Date::from)
    }
}
