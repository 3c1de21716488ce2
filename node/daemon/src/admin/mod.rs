//! The admin API: JSON over HTTP on a loopback address.

pub mod audit;
pub mod browse;
pub mod client;
pub mod deployments;
pub mod draft;
pub mod life;
pub mod security_groups;
pub mod server;
pub mod store;
pub mod tokens;
pub mod trust;

use std::time::Duration;

use serde::{Deserialize, Serialize};

const STATUS: &str = "/api/status";
const DOCTOR: &str = "/api/doctor";
const EVENTS: &str = "/api/events";
const INVITATIONS: &str = "/api/invitations";

/// Names the person behind a request that has the node's own token.
const USER_HEADER: &str = "plantmesh-user";

const EVENTS_KEEP_ALIVE: Duration = Duration::from_secs(1);

pub const VALID_FOR_DEFAULT: &str = "1h";
pub const DEADLINE_DEFAULT: &str = "2m";

#[derive(Serialize, Deserialize)]
pub struct InvitationReply {
    pub token: String,
}

/// The body of every reply that is not a success.
#[derive(Serialize, Deserialize)]
struct ErrorReply {
    message: String,
    /// The request was a write, and may still take effect.
    #[serde(default)]
    fate_unknown: bool,
}

/// The error of a write that may have taken effect, or may yet.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct FateUnknown(String);
