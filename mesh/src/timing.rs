use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// How quickly the whole mesh gives up on a silent node. Every period derives from the TTL.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Timing {
    /// A TTL of 200 ms.
    #[default]
    Standard,
    /// A TTL of 75 ms.
    Fast,
    /// For Wi-Fi, SD cards and busy hypervisors.
    Relaxed,
}

impl Timing {
    /// How long a voter's promise lasts.
    pub const fn ttl(self) -> Duration {
        Duration::from_millis(match self {
            Timing::Standard => 200,
            Timing::Fast => 75,
            Timing::Relaxed => 2000,
        })
    }

    pub(crate) fn raft_heartbeat(self) -> Duration {
        self.ttl() / 4
    }

    /// Shorter than the TTL, so that the election is over by the time a takeover needs a leader.
    pub(crate) fn leader_lease(self) -> Duration {
        self.ttl() * 3 / 4
    }

    /// The wait before a request is sent again. It is over twice the leader lease, so that the
    /// repeats of a leader that cannot hear its followers leave them time to elect another.
    pub(crate) fn resend(self) -> Duration {
        self.ttl() * 5 / 2
    }

    /// The time between rounds of gossip.
    pub fn gossip(self) -> Duration {
        Duration::from_millis(match self {
            Timing::Standard | Timing::Fast => 200,
            Timing::Relaxed => 1000,
        })
    }
}

impl fmt::Display for Timing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Timing::Standard => "standard",
            Timing::Fast => "fast",
            Timing::Relaxed => "relaxed",
        })
    }
}

impl FromStr for Timing {
    type Err = String;

    fn from_str(text: &str) -> Result<Timing, String> {
        [Timing::Standard, Timing::Fast, Timing::Relaxed]
            .into_iter()
            .find(|timing| timing.to_string().eq_ignore_ascii_case(text))
            .ok_or_else(|| format!("{text:?} is no timing profile; use standard, fast or relaxed"))
    }
}
