//! The paths and messages of the admin API that concern its tokens.

use plantmesh_core::tokens::{Role, Token};
use serde::{Deserialize, Serialize};

pub(super) const TOKENS: &str = "/api/tokens";

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CreateRequest {
    pub name: String,
    pub role: Role,
}

#[derive(Serialize, Deserialize)]
pub struct Created {
    /// No node keeps it.
    pub token: String,
    #[serde(flatten)]
    pub about: Token,
    /// The nodes that accept it only once they hear of it.
    pub unreached: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Revoked {
    pub name: String,
    /// How many tokens had the name: 0 if it was revoked before.
    pub revoked: usize,
    /// The nodes that refuse it only once they hear of it.
    pub unreached: Vec<String>,
}
