//! Security groups, and how messages are secured under them.

use std::time::Duration;

use plantmesh_pubsub::security::{Policy, SecurityMode};
use serde::{Deserialize, Serialize};

/// The keys that some publishers and subscribers share, and who else may have them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SecurityGroup {
    /// The SecurityGroupId.
    pub name: String,
    pub policy: Policy,
    /// With a `key_service` it is the default, and the service's own counts.
    pub key_lifetime: Duration,
    pub past_keys: u32,
    pub future_keys: u32,
    /// The application URIs that may get the keys.
    pub allowed_callers: Vec<String>,
    /// OPC UA users who hold one of these roles may too.
    pub allowed_roles: Vec<String>,
    /// Without one, the mesh makes the keys.
    pub key_service: Option<KeyService>,
}

/// The plant file's defaults, with no name.
impl Default for SecurityGroup {
    fn default() -> Self {
        Self {
            name: String::new(),
            policy: Policy::Aes256Ctr,
            key_lifetime: Duration::from_hours(1),
            past_keys: 2,
            future_keys: 2,
            allowed_callers: Vec::new(),
            allowed_roles: Vec::new(),
            key_service: None,
        }
    }
}

/// An outside security key service.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KeyService {
    /// An `opc.tcp://` URL.
    pub endpoint: String,
    /// Without one, the session is anonymous.
    pub user: Option<String>,
    /// It is there exactly when `user` is.
    pub password_secret: Option<String>,
}

/// How the messages of a writer group or a reader group are secured.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Protection {
    /// The name of a security group of the plant.
    pub group: String,
    pub mode: SecurityMode,
}
