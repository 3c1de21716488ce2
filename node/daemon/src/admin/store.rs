//! The paths and JSON of the shared store, its modes and its secrets.

use axum::body::Bytes;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

pub(super) const KV: &str = "/api/kv";
pub(super) const CAS: &str = "/api/cas";
pub(super) const WATCH: &str = "/api/watch";
pub(super) const QUOTAS: &str = "/api/quotas";
pub(super) const CONSISTENCY: &str = "/api/consistency";
pub(super) const SECRETS: &str = "/api/secrets";
pub(super) const KEYS: &str = "/api/keys";

/// Declares a value that JSON holds in one of two members: as text, or as base64 if it is not
/// UTF-8. Null stands for an absent key.
macro_rules! value_member {
    ($name:ident, $text:literal, $base64:literal) => {
        #[derive(Serialize, Deserialize)]
        pub enum $name {
            #[serde(rename = $text)]
            Text(Option<String>),
            #[serde(rename = $base64)]
            Base64(String),
        }

        impl $name {
            pub fn new(value: Option<&[u8]>) -> Self {
                match value.map(|bytes| str::from_utf8(bytes).map_err(|_| bytes)).transpose() {
                    Ok(text) => Self::Text(text.map(str::to_owned)),
                    Err(bytes) => Self::Base64(BASE64_STANDARD.encode(bytes)),
                }
            }

            pub fn into_bytes(self) -> anyhow::Result<Option<Bytes>> {
                match self {
                    Self::Text(text) => Ok(text.map(Bytes::from)),
                    Self::Base64(text) => match BASE64_STANDARD.decode(text) {
                        Ok(bytes) => Ok(Some(bytes.into())),
                        Err(error) => anyhow::bail!("{} is not base64: {error}", $base64),
                    },
                }
            }
        }
    };
}

value_member!(Value, "value", "value_base64");
value_member!(Expect, "expect", "expect_base64");
value_member!(Found, "found", "found_base64");

#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub key: String,
    #[serde(flatten)]
    pub value: Value,
}

#[derive(Serialize, Deserialize)]
pub struct Written {
    pub key: String,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SwapRequest {
    pub key: String,
    #[serde(flatten)]
    pub expect: Expect,
    #[serde(flatten)]
    pub value: Value,
}

#[derive(Serialize, Deserialize)]
pub struct SwapReply {
    pub won: bool,
    /// Only after a loss.
    #[serde(flatten)]
    pub found: Option<Found>,
}

#[derive(Serialize, Deserialize)]
pub struct QuotaReport {
    pub prefix: String,
    pub keys: u64,
    pub keys_max: u64,
    pub bytes: u64,
    pub bytes_max: u64,
}

/// A limit that is left out stays as it is.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct QuotaRequest {
    pub prefix: String,
    pub keys_max: Option<u64>,
    pub bytes_max: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum ModeName {
    /// Any node takes writes alone, except to strong prefixes
    Eventual,
    /// The quorum confirms every write
    Strong,
}

impl std::fmt::Display for ModeName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if *self == ModeName::Strong { "strong" } else { "eventual" })
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SwitchRequest {
    pub mode: Option<ModeName>,
    pub strong_prefixes: Vec<String>,
    pub drop_prefixes: Vec<String>,
    pub force: bool,
}

#[derive(Serialize, Deserialize)]
pub struct ConsistencyReport {
    /// The mode, under the name that `status` gives it.
    pub consistency: ModeName,
    pub mode: ModeName,
    pub strong_prefixes: Vec<String>,
    pub switch: Option<SwitchReport>,
    pub stragglers: Vec<String>,
    pub conflicts: Vec<ConflictReport>,
}

#[derive(Serialize, Deserialize)]
pub struct SwitchReport {
    pub mode: ModeName,
    pub strong_prefixes: Vec<String>,
    pub awaited: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct ConflictReport {
    pub node: String,
    #[serde(flatten)]
    pub write: Entry,
}

#[derive(Serialize, Deserialize)]
pub struct SecretName {
    pub name: String,
}

#[derive(Serialize, Deserialize)]
pub struct SecretMatch {
    pub name: String,
    pub matches: bool,
}

#[derive(Serialize, Deserialize)]
pub struct SecretReport {
    pub name: String,
    pub key_id: u32,
    pub verifies: bool,
}

#[derive(Serialize, Deserialize)]
pub struct KeyRingReport {
    pub key_id: u32,
    pub holders: Vec<String>,
    pub secrets: Vec<SecretReport>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_swap_must_state_both_values_once() {
        let is_read = |text| serde_json::from_str::<SwapRequest>(text).is_ok();
        assert!(is_read(r#"{"key": "k", "expect": null, "value_base64": "/w=="}"#));
        assert!(!is_read(r#"{"key": "k", "expect": "1"}"#));
        assert!(!is_read(r#"{"key": "k", "value": "1"}"#));
        assert!(!is_read(r#"{"key": "k", "expect": null, "value": "", "value_base64": ""}"#));
    }
}
