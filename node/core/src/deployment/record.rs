//! A deployment's document, and the outcome that follows from it.
//!
//! Entries are only ever added, so the outcome does not depend on the order in which they arrive.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use plantmesh_mesh::documents::{DocumentError, Entries, Serial, Shelf};
use plantmesh_mesh::{Mesh, NodeId, Saved};
use serde::{Deserialize, Serialize};

use super::Versions;
use crate::plant::Artifact;
use crate::report::{DeploymentReport, Outcome, Progress};
use crate::{Date, warnings};

pub(super) const DEPLOYMENTS_KEPT: u8 = 20;
const HEADER: &str = "header";
const ARTIFACT: &str = "artifact";
const VERSIONS: &str = "versions";
const TIMED_OUT: &str = "timed-out";

pub(crate) fn shelf() -> Shelf {
    Shelf { name: "deployments".into(), keep: DEPLOYMENTS_KEPT, durable: true, owner: None }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Header {
    pub revision: String,
    pub author: String,
    pub deadline: Duration,
    pub expected: Vec<Expected>,
    /// The newest deployment that its node knew of.
    pub follows: Option<Serial>,
    /// On its node's clock. For display only.
    pub time: Date,
    /// No deployment that its node knew of, nor any before those, has a higher metadata version.
    pub highest_version: u32,
    /// Those about its plant, as the mesh was then.
    pub warnings: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Expected {
    pub id: u64,
    pub name: String,
}

/// What a deployment rolls out.
pub(super) struct Stamped<'a> {
    pub artifact: &'a Artifact,
    pub versions: Versions,
    pub highest_version: u32,
}

/// What a node says of a deployment. A late word is shown, and leaves the outcome alone.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ack {
    Prepared,
    Applied,
    AppliedLate,
    Failed,
    FailedLate,
    /// Said by another node: it was drained or removed before it answered.
    Excused,
}

impl Ack {
    fn key(self, node: NodeId) -> String {
        let word = match self {
            Ack::Prepared => "prepared",
            Ack::Applied => "applied",
            Ack::AppliedLate => "applied-late",
            Ack::Failed => "failed",
            Ack::FailedLate => "failed-late",
            Ack::Excused => "excused",
        };
        format!("{word}/{node}")
    }
}

pub(crate) struct Deployment {
    pub serial: Serial,
    pub header: Header,
    entries: Arc<Entries>,
    pub(super) is_newest: bool,
}

impl Deployment {
    /// An acknowledgement can arrive before the deployment that it answers.
    pub(super) fn parse((serial, entries): (Serial, Arc<Entries>)) -> Option<Deployment> {
        let header = serde_json::from_slice(entries.get(HEADER)?).ok()?;
        Some(Deployment { serial, header, entries, is_newest: false })
    }

    pub(super) fn write(
        mesh: &Mesh,
        serial: Serial,
        follows: Option<Serial>,
        Stamped { artifact, versions, highest_version }: Stamped,
        author: String,
        deadline: Duration,
    ) -> Result<(Deployment, Saved), DocumentError> {
        let roster = mesh.roster().borrow().clone();
        let expected = roster
            .members()
            .filter(|member| member.is_working())
            .map(|member| Expected { id: member.id().0, name: member.profile.name.clone() });
        let header = Header {
            revision: artifact.revision().to_owned(),
            author,
            deadline,
            expected: expected.collect(),
            follows,
            time: mesh.host().clock.wall().into(),
            highest_version,
            warnings: warnings::of_plant(mesh, artifact.plant()),
        };
        let text = serde_json::to_vec(&header).expect("a header has no map and no float");
        let entries = Entries::from([
            (HEADER.into(), text.into()),
            (ARTIFACT.into(), artifact.bytes().clone()),
            (VERSIONS.into(), versions.to_bytes()),
        ]);
        let saved = mesh.documents().put(&shelf(), serial, entries.clone())?;
        Ok((Deployment { serial, header, entries: Arc::new(entries), is_newest: true }, saved))
    }

    pub fn id(&self) -> String {
        format!("{}-{:08x}", self.serial.0, self.serial.1)
    }

    pub fn artifact(&self) -> Result<Artifact, String> {
        let bytes = self.entries.get(ARTIFACT).cloned().unwrap_or_default();
        let artifact = Artifact::from_bytes(bytes).map_err(|error| error.to_string())?;
        if artifact.revision() != self.header.revision {
            return Err("the artifact does not match its revision; deploy it again".into());
        }
        Ok(artifact)
    }

    /// Apart from the header, which is read far more often.
    pub fn version_bytes(&self) -> Bytes {
        self.entries.get(VERSIONS).cloned().unwrap_or_default()
    }

    pub fn has(&self, node: NodeId, acks: &[Ack]) -> bool {
        self.detail(node, acks).is_some()
    }

    fn detail(&self, node: NodeId, acks: &[Ack]) -> Option<&Bytes> {
        acks.iter().find_map(|ack| self.entries.get(&ack.key(node)))
    }

    /// Why the node refused it, unless it has applied it since.
    pub fn refusal(&self, node: NodeId) -> Option<&Bytes> {
        let late = || {
            self.detail(node, &[Ack::FailedLate]).filter(|_| !self.has(node, &[Ack::AppliedLate]))
        };
        self.detail(node, &[Ack::Failed]).or_else(late)
    }

    pub fn outcome(&self) -> Outcome {
        let expected = || self.header.expected.iter().map(|node| NodeId(node.id));
        if expected().any(|node| self.has(node, &[Ack::Failed])) {
            Outcome::PartiallyFailed
        } else if expected().all(|node| self.has(node, &[Ack::Applied, Ack::Excused])) {
            Outcome::Sealed
        } else if self.entries.contains_key(TIMED_OUT) {
            Outcome::TimedOut
        } else if self.is_newest {
            Outcome::Applying
        } else {
            Outcome::Superseded
        }
    }

    /// Whether a word from `node` would come too late to count.
    pub fn is_over_for(&self, node: NodeId) -> bool {
        !self.is_newest || self.entries.contains_key(TIMED_OUT) || !self.expects(node)
    }

    pub fn expects(&self, node: NodeId) -> bool {
        self.header.expected.iter().any(|expected| expected.id == node.0)
    }

    pub fn acknowledge(&self, mesh: &Mesh, ack: Ack, detail: &str) {
        self.add(mesh, ack.key(mesh.me().id()), detail);
    }

    /// Stops waiting for the expected nodes that have been drained or removed since it began.
    pub fn excuse_the_absent(&self, mesh: &Mesh) {
        let roster = mesh.roster().borrow().clone();
        for node in self.header.expected.iter().map(|node| NodeId(node.id)) {
            let is_absent =
                roster.has_lost(node) || roster.get(node).is_some_and(|m| !m.is_working());
            if is_absent
                && mesh.peers().borrow().is_dead(node)
                && !self.has(node, &[Ack::Applied, Ack::Excused])
            {
                self.add(mesh, Ack::Excused.key(node), "");
            }
        }
    }

    pub fn time_out(&self, mesh: &Mesh) {
        self.add(mesh, TIMED_OUT.into(), "");
    }

    fn add(&self, mesh: &Mesh, key: String, value: &str) {
        let entry = Entries::from([(key, Bytes::copy_from_slice(value.as_bytes()))]);
        if let Err(error) = mesh.documents().put(&shelf(), self.serial, entry) {
            tracing::warn!(id = %self.id(), %error, "cannot answer a deployment");
        }
    }

    pub fn report(&self, mesh: &Mesh) -> DeploymentReport {
        let (mut nodes, mut reasons) = (BTreeMap::new(), BTreeMap::new());
        let mut warnings = Vec::from_iter(warnings::too_few_nodes(mesh));
        warnings.extend_from_slice(&self.header.warnings);
        for Expected { id, name } in &self.header.expected {
            let node = NodeId(*id);
            let (progress, reason) = match self.refusal(node) {
                Some(why) => (Progress::Failed, Some(String::from_utf8_lossy(why).into_owned())),
                None if self.has(node, &[Ack::Applied]) => (Progress::Applied, None),
                None if self.has(node, &[Ack::AppliedLate]) => {
                    (Progress::Applied, Some("applied after the deployment had ended".into()))
                }
                None if self.has(node, &[Ack::Excused]) => continue,
                None => (Progress::Applying, None),
            };
            if progress == Progress::Applying && mesh.peers().borrow().is_dead(node) {
                warnings.push(format!(
                    "Node {name} is not answering, and the deployment cannot be sealed without \
                     it. The others go ahead. Start {name}, and it applies the newest revision; or \
                     go on without it, with `plantmesh drain {name}` or `plantmesh remove {name}`."
                ));
            }
            nodes.insert(name.clone(), progress);
            reasons.extend(reason.map(|reason| (name.clone(), reason)));
        }
        for member in mesh.roster().borrow().members().filter(|m| !self.expects(m.id())) {
            let refusal = self.refusal(member.id());
            let refusal = refusal.map(|why| String::from_utf8_lossy(why).into_owned());
            reasons.extend(refusal.map(|why| (member.profile.name.clone(), why)));
        }
        let Header { author, revision, .. } = &self.header;
        let (author, revision) = (author.clone(), revision.clone());
        let (id, outcome) = (self.id(), self.outcome());
        let time = self.header.time.to_string();
        DeploymentReport { id, time, author, revision, outcome, nodes, reasons, warnings }
    }
}
