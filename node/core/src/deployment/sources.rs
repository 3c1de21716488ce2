//! What the nodes that run a deployment have found at their PLCs.

use std::collections::BTreeMap;

use super::{History, HistoryError};
use crate::report::{
    BadTag, NodeState, Progress, SourceState, SourceStatus, SourceTrouble, SourcesReport,
};
use crate::tags::{BAD_TAGS_LISTED_MAX, describe_bad_tags};
use crate::{Node, fleet};

impl Node {
    /// The sources that are not fully read by the nodes that run this deployment's revision.
    pub fn deployment_sources(&self, id: &str) -> Result<SourcesReport, HistoryError> {
        let deployment = self.deployment(id)?;
        let history = History::read(&self.mesh);
        let is_target = history.target().is_some_and(|t| t.header.revision == deployment.revision);
        let roster = self.mesh.roster().borrow().clone();
        let mut by_source: BTreeMap<String, BTreeMap<String, SourceStatus>> = BTreeMap::new();
        let mut is_complete = true;
        for member in roster.members() {
            let (name, sighting) = (&member.profile.name, fleet::look_up(&self.mesh, member.id()));
            let sources = if member.id() == self.mesh.me().id() {
                let runs_it = self.artifact().is_some_and(|a| a.revision() == deployment.revision);
                runs_it.then(|| self.running.sources_in_full())
            } else if sighting.state == NodeState::Dead {
                continue;
            } else {
                let current = sighting.current();
                let current = current.filter(|c| c.revision.as_ref() == Some(&deployment.revision));
                current.map(|heartbeat| heartbeat.sources.clone())
            };
            let has_applied = deployment.nodes.get(name) == Some(&Progress::Applied);
            is_complete &= sources.is_some() || !(has_applied && is_target);
            for source in sources.into_iter().flatten() {
                is_complete &= source.state != SourceState::Connecting;
                if source.state != SourceState::Connected || !source.bad_tags.is_empty() {
                    by_source.entry(source.name.clone()).or_default().insert(name.clone(), source);
                }
            }
        }
        let sources = by_source.into_iter().map(|(name, nodes)| trouble(name, nodes)).collect();
        Ok(SourcesReport { is_complete, sources })
    }
}

fn trouble(name: String, mut nodes: BTreeMap<String, SourceStatus>) -> SourceTrouble {
    let mut causes: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    for (node, source) in &nodes {
        causes.entry(cause(source)).or_default().push(node);
    }
    let warning = |(cause, nodes): (String, Vec<&str>)| {
        format!("Source {name} on {}: {cause}.", nodes.join(", "))
    };
    let warnings = causes.into_iter().map(warning).collect();
    let tags = nodes.values_mut().flat_map(|source| std::mem::take(&mut source.bad_tags));
    let tags = BTreeMap::from_iter(tags.map(|tag| (tag.name, tag.reason)));
    let bad_tags = tags.into_iter().map(|(name, reason)| BadTag { name, reason }).collect();
    SourceTrouble { name, warnings, bad_tags, nodes }
}

fn cause(source: &SourceStatus) -> String {
    let SourceStatus { tags_requested: requested, tags_accepted: accepted, bad_tags, .. } = source;
    match (source.state, &source.detail) {
        (SourceState::Connected, _) => {
            let listed = &bad_tags[..bad_tags.len().min(BAD_TAGS_LISTED_MAX)];
            let tags = describe_bad_tags(listed, requested.saturating_sub(*accepted) as usize);
            let is_limit = |tag: &BadTag| tag.reason.starts_with("BadTooMany");
            let cure = match listed.iter().any(is_limit) {
                true => "the PLC is at its limit, so read fewer tags or raise the limit",
                false => "check them against `plantmesh browse`",
            };
            format!(
                "{accepted} of {requested} tags are read. Bad, and being retried: {tags}; {cure}"
            )
        }
        (_, Some(detail)) => format!("no tag is read: {detail}"),
        (_, None) => "it is still connecting; see `plantmesh status` in a moment".into(),
    }
}
