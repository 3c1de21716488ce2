//! Which health variables there are, and their values. docs/opcua-redundancy.md lists them.

use std::collections::BTreeMap;

use opcua::types::Variant;
use plantmesh_core::HEALTHY_MIN;
use plantmesh_core::plant::{Plant, Source};
use plantmesh_core::report::{
    DeploymentReport, NodeState, NodeStatus, Outcome, SourceState, SourceStatus, Status,
};
use serde::Serialize;

/// By path, which is also the node id. A variable never changes its type.
pub type Variables = BTreeMap<String, Variant>;

pub struct Facts<'a> {
    pub status: &'a Status,
    pub plant: Option<&'a Plant>,
    /// The newest.
    pub deployment: Option<&'a DeploymentReport>,
}

impl Facts<'_> {
    pub fn variables(&self) -> Variables {
        let (status, mut variables) = (self.status, Variables::new());
        let mut add = |folder: &str, values: &[(&str, Variant)]| {
            let named =
                values.iter().map(|(name, value)| (format!("{folder}{name}"), value.clone()));
            variables.extend(named);
        };
        add(
            "",
            &[
                ("AllWell", self.is_all_well().into()),
                ("Node", status.node.as_str().into()),
                ("Revision", text(status.revision.as_ref())),
                ("Warnings", status.warnings.clone().into()),
            ],
        );
        add(
            "Quorum/",
            &[
                ("Available", status.quorum.available.into()),
                ("Leader", text(status.quorum.leader.as_ref())),
            ],
        );
        add(
            "Deployment/",
            &[
                ("Id", text(self.deployment.map(|it| &it.id))),
                ("Outcome", text(self.deployment.map(|it| word(it.outcome)).as_ref())),
                ("Failed", self.has_deployment_failed().into()),
            ],
        );
        for stream in &status.streams {
            add(
                &format!("Streams/{}/{}/", stream.publisher, stream.group),
                &[
                    ("ActiveNode", text(stream.active.as_ref())),
                    ("Publishing", stream.active.is_some().into()),
                    ("Reason", stream.reason.as_str().into()),
                ],
            );
        }
        for node in &status.nodes {
            add(
                &format!("Nodes/{}/", node.name),
                &[
                    ("State", word(node.state).into()),
                    ("Dead", (node.state == NodeState::Dead).into()),
                    ("ServiceLevel", node.service_level.into()),
                    ("Healthy", (node.service_level >= HEALTHY_MIN).into()),
                    ("Primary", node.primary.into()),
                    ("Revision", text(node.revision.as_ref())),
                    ("Url", text(node.opcua_url.as_ref())),
                ],
            );
            for (source, link) in self.links(node) {
                let name = &source.name;
                let state = [
                    ("State", link.map_or("unknown".into(), |link| word(link.state)).into()),
                    ("Connected", is_connected(link).into()),
                ];
                add(&format!("Nodes/{}/Sources/{name}/", node.name), &state);
                if node.name == status.node {
                    let tags = source.tags.len() as u32;
                    let bad_tags = link.map_or(tags, |it| it.tags_requested - it.tags_accepted);
                    let folder = format!("Sources/{name}/");
                    add(&folder, &state);
                    add(
                        &folder,
                        &[
                            ("Detail", text(link.and_then(|link| link.detail.as_ref()))),
                            ("Tags", tags.into()),
                            ("BadTags", bad_tags.into()),
                            ("HasBadTags", (bad_tags > 0).into()),
                        ],
                    );
                }
            }
        }
        variables
    }

    /// They come from the plant, so that a node's variables outlast its death.
    fn links<'n>(
        &self,
        node: &'n NodeStatus,
    ) -> impl Iterator<Item = (&Source, Option<&'n SourceStatus>)> {
        let links = BTreeMap::from_iter(node.sources.iter().map(|link| (&link.name, link)));
        let sources = self.plant.into_iter().flat_map(|plant| &plant.sources);
        let own = sources.filter(|source| !node.witness && source.cell == node.cell);
        own.map(move |source| (source, links.get(&source.name).copied()))
    }

    fn has_deployment_failed(&self) -> bool {
        let outcome = self.deployment.map(|deployment| deployment.outcome);
        matches!(outcome, Some(Outcome::PartiallyFailed | Outcome::TimedOut))
    }

    /// A node in maintenance is left out: somebody knows of it.
    fn is_all_well(&self) -> bool {
        let is_well = |node: &NodeStatus| {
            node.service_level >= HEALTHY_MIN && self.links(node).all(|(_, it)| is_connected(it))
        };
        let mut on_duty = self.status.nodes.iter().filter(|it| it.state != NodeState::Maintenance);
        self.status.quorum.available
            && !self.has_deployment_failed()
            && self.status.streams.iter().all(|stream| stream.active.is_some())
            && on_duty.all(is_well)
    }
}

fn is_connected(link: Option<&SourceStatus>) -> bool {
    link.is_some_and(|link| link.state == SourceState::Connected)
}

/// Empty rather than null, which many SCADAs show as an error.
fn text(text: Option<&String>) -> Variant {
    text.map_or("", String::as_str).into()
}

/// As `status --json` spells it.
fn word(state: impl Serialize) -> String {
    serde_json::json!(state).as_str().unwrap_or_default().to_owned()
}
