//! What is known of a certificate, and the dates that our own get.

use std::fmt;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};

use crate::Date;

pub(super) const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const THUMBPRINT_DIGITS_SHOWN: usize = 16;

/// An X.509 certificate. Its text has no hidden characters.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Certificate {
    /// SHA-1 in lower-case hex, as OPC UA tools show it.
    pub thumbprint: String,
    pub subject: String,
    pub issuer: String,
    /// The application URI.
    pub uri: Option<String>,
    /// Host names and addresses.
    pub hosts: Vec<String>,
    pub not_before: Date,
    pub not_after: Date,
    #[serde(serialize_with = "to_base64", deserialize_with = "from_base64")]
    pub der: Vec<u8>,
}

impl Certificate {
    /// Enough of the thumbprint for a command line.
    pub fn short_thumbprint(&self) -> &str {
        self.thumbprint.get(..THUMBPRINT_DIGITS_SHOWN).unwrap_or(&self.thumbprint)
    }

    pub fn is_valid_at(&self, now: Date) -> bool {
        (self.not_before..=self.not_after).contains(&now)
    }

    /// Why it is not valid at `now`, as the end of a sentence about it.
    pub fn explain_dates(&self, now: Date) -> String {
        format!(
            "{}: it is valid from {} to {}, and this PC's clock says {now}",
            if now < self.not_before { "is not valid yet" } else { "has expired" },
            self.not_before,
            self.not_after
        )
    }
}

impl fmt::Display for Certificate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.thumbprint, self.subject)
    }
}

/// The first and last day of a certificate of ours that is made at `now`.
///
/// It starts long ago, because the clock of this PC may be ahead and that of a PLC behind.
pub fn validity(now: Date, lifetime: Duration) -> (Date, Date) {
    (Date::YEAR_2000, now.max(Date::YEAR_2026).plus(lifetime))
}

fn to_base64<S: serde::Serializer>(der: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&BASE64_STANDARD.encode(der))
}

fn from_base64<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}
