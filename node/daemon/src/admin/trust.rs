//! The paths and messages of the admin API that concern OPC UA certificates and users.

use plantmesh_core::trust::{Entry, Kind, OwnCertificate};
use serde::{Deserialize, Serialize};

pub(super) const TRUST: &str = "/api/trust";
pub(super) const USERS: &str = "/api/users";

#[derive(Serialize, Deserialize)]
pub struct TrustList {
    /// Those of PLCs and clients.
    pub certificates: Vec<Entry>,
    pub own: Vec<OwnCertificate>,
    /// The cell of the node that answers.
    pub cell: String,
}

/// It has either a name or a file.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DecisionRequest {
    /// A source, or the start of a thumbprint.
    pub name: Option<String>,
    /// DER or PEM, in base64.
    pub file: Option<String>,
    pub kind: Option<Kind>,
    #[serde(default)]
    pub allow_expired: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CellRequest {
    /// That of the node that answers, unless given.
    pub cell: Option<String>,
    pub valid_for: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct UserName {
    pub name: String,
}

#[derive(Serialize, Deserialize)]
pub struct Changed<T> {
    #[serde(flatten)]
    pub what: T,
    /// The nodes that are not answering, and act on it only once they hear of it.
    pub unreached: Vec<String>,
}
