//! The canonical form of a plant: what is deployed, stored and hashed.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::limits::ARTIFACT_BYTES_MAX;
use super::{Plant, rules};
use crate::diagnostic::{Problem, printable};

/// Rises only when existing members change their meaning; see `model` for adding one.
const FORMAT: u32 = 1;

/// A plant that obeys every rule, with its canonical bytes. Cheap to clone.
#[derive(Clone)]
pub struct Artifact {
    bytes: Bytes,
    revision: String,
    plant: Arc<Plant>,
}

/// Why some bytes are not an artifact.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ArtifactError {
    #[error("the artifact has {0} bytes, and the limit is {ARTIFACT_BYTES_MAX}")]
    TooLarge(usize),
    #[error("the artifact has format {0}, and this version reads {FORMAT}; upgrade this node")]
    Format(u32),
    #[error(
        "the artifact cannot be read ({0}); if a newer plantmesh composed it, upgrade this node"
    )]
    Unreadable(String),
    #[error("the artifact breaks a rule: {0}")]
    Invalid(Problem),
    #[error("the artifact is not in canonical form; compose it from its plant file again")]
    NotCanonical,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Envelope {
    format: u32,
    plant: Plant,
}

impl Artifact {
    /// Accepts exactly the bytes that [`compose`](super::compose) can produce.
    pub fn from_bytes(bytes: Bytes) -> Result<Self, ArtifactError> {
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }
        let unreadable = |error: serde_json::Error| {
            ArtifactError::Unreadable(printable(&format!("{:.300}", error.to_string())))
        };

        check_size(&bytes)?;
        let envelope = serde_json::from_slice::<Envelope>(&bytes);
        let format = match &envelope {
            Ok(envelope) => envelope.format,
            Err(_) => serde_json::from_slice::<Version>(&bytes).map_err(unreadable)?.format,
        };
        if format != FORMAT {
            return Err(ArtifactError::Format(format));
        }
        let artifact = Self::from_plant(envelope.map_err(unreadable)?.plant)?;
        if artifact.bytes != bytes {
            return Err(ArtifactError::NotCanonical);
        }
        Ok(Self { bytes, ..artifact })
    }

    /// For a plant that a program has made. The error names the first rule that it breaks.
    pub fn from_plant(plant: Plant) -> Result<Self, ArtifactError> {
        let mut first = None;
        rules::check(&plant, &mut |_, _, problem| _ = first.get_or_insert(problem));
        match first {
            Some(problem) => Err(ArtifactError::Invalid(problem)),
            None => Self::from_checked(plant),
        }
    }

    /// `plant` must have passed the rules.
    pub(super) fn from_checked(mut plant: Plant) -> Result<Self, ArtifactError> {
        sort(&mut plant);
        let envelope = Envelope { format: FORMAT, plant };
        let bytes = serde_json::to_vec(&envelope).expect("a plant has no map and no float");
        check_size(&bytes)?;
        let revision = hex::encode(Sha256::digest(&bytes));
        Ok(Self { bytes: bytes.into(), revision, plant: Arc::new(envelope.plant) })
    }

    /// Canonical JSON.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// The SHA-256 of the bytes, as 64 hex digits.
    pub fn revision(&self) -> &str {
        &self.revision
    }

    pub fn plant(&self) -> &Plant {
        &self.plant
    }

    /// The tags of all sources and readers, published or not.
    pub fn tag_count(&self) -> usize {
        let received = self.plant.readers().map(|(_, _, reader)| reader.fields.len());
        self.plant.sources.iter().map(|source| source.tags.len()).chain(received).sum()
    }
}

impl PartialEq for Artifact {
    fn eq(&self, other: &Self) -> bool {
        self.revision == other.revision
    }
}

impl fmt::Debug for Artifact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Artifact").field(&self.revision).finish()
    }
}

/// Sorts each list whose order changes nothing. That of writers and fields shows on the wire.
fn sort(plant: &mut Plant) {
    plant.sources.sort_by(|a, b| a.name.cmp(&b.name));
    plant.publishers.sort_by(|a, b| a.name.cmp(&b.name));
    plant.subscribers.sort_by(|a, b| a.name.cmp(&b.name));
    for subscriber in &mut plant.subscribers {
        subscriber.groups.sort_by(|a, b| a.name.cmp(&b.name));
        subscriber.groups.iter_mut().for_each(|g| g.readers.sort_by(|a, b| a.name.cmp(&b.name)));
    }
    plant.security_groups.sort_by(|a, b| a.name.cmp(&b.name));
    for group in &mut plant.security_groups {
        group.allowed_callers.sort();
        group.allowed_roles.sort();
    }
    let mut new_indices = BTreeMap::new();
    for source in &mut plant.sources {
        let mut tags = Vec::from_iter(source.tags.drain(..).enumerate());
        tags.sort_by(|(_, a), (_, b)| a.name.cmp(&b.name));
        let mut indices = vec![0; tags.len()];
        for (old_index, tag) in tags {
            indices[old_index] = source.tags.len();
            source.tags.push(tag);
        }
        new_indices.insert(source.name.as_str(), indices);
    }
    for publisher in &mut plant.publishers {
        publisher.groups.sort_by(|a, b| a.name.cmp(&b.name));
        let writers = publisher.groups.iter_mut().flat_map(|group| &mut group.writers);
        for field in writers.flat_map(|writer| &mut writer.fields) {
            // A reader's tags are counted in the order of their names already.
            if let Some(indices) = new_indices.get(field.source.as_str()) {
                field.tag = indices[field.tag];
            }
        }
    }
}

fn check_size(bytes: &[u8]) -> Result<(), ArtifactError> {
    if bytes.len() > ARTIFACT_BYTES_MAX {
        return Err(ArtifactError::TooLarge(bytes.len()));
    }
    Ok(())
}
