//! Settings that are one of a few words. The plant file and the artifact spell them alike.

use crate::plant::JsonVersion;
use plantmesh_pubsub::security::{Policy, SecurityMode};
use plantmesh_pubsub::uadp::FieldEncoding;
use serde::{Deserialize, Deserializer, Serializer, de};

use crate::plant::{LeaseScope, Redundancy};

pub trait Spelled: Copy + PartialEq + 'static {
    /// Every value.
    const SPELLINGS: &[(Self, &str)];

    fn spelling(self) -> &'static str {
        Self::SPELLINGS.iter().find(|(value, _)| *value == self).map_or("", |(_, word)| word)
    }

    /// Whatever its letter case and hyphens, so that the standard's `SignAndEncrypt` is one too.
    fn from_spelling(text: &str) -> Option<Self> {
        let bare = |text: &str| text.replace('-', "").to_ascii_lowercase();
        let text = bare(text);
        Self::SPELLINGS.iter().find(|(_, word)| bare(word) == text).map(|(value, _)| *value)
    }
}

impl Spelled for Redundancy {
    const SPELLINGS: &[(Self, &str)] =
        &[(Self::Hot, "hot"), (Self::Warm, "warm"), (Self::Cold, "cold"), (Self::None, "none")];
}

impl Spelled for LeaseScope {
    const SPELLINGS: &[(Self, &str)] =
        &[(Self::Group, "group"), (Self::Connection, "connection"), (Self::Instance, "instance")];
}

impl Spelled for FieldEncoding {
    const SPELLINGS: &[(Self, &str)] =
        &[(Self::Variant, "variant"), (Self::DataValue, "data-value"), (Self::RawData, "raw")];
}

impl Spelled for Policy {
    const SPELLINGS: &[(Self, &str)] =
        &[(Self::Aes256Ctr, Self::Aes256Ctr.name()), (Self::Aes128Ctr, Self::Aes128Ctr.name())];
}

impl Spelled for SecurityMode {
    const SPELLINGS: &[(Self, &str)] =
        &[(Self::SignAndEncrypt, "sign-and-encrypt"), (Self::Sign, "sign")];
}

impl Spelled for JsonVersion {
    const SPELLINGS: &[(Self, &str)] = &[(Self::V105, "1.05"), (Self::V104, "1.04")];
}

pub fn serialize<T: Spelled, S: Serializer>(value: &T, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(value.spelling())
}

pub fn deserialize<'de, T: Spelled, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
    let text = String::deserialize(deserializer)?;
    T::from_spelling(&text).ok_or_else(|| de::Error::custom(format!("unknown value `{text}`")))
}
