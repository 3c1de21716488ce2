//! What `status` shows of each component.

use std::collections::BTreeMap;

use plantmesh_pubsub::redundancy::PubSubState;
use serde::{Deserialize, Serialize};

use super::{ComponentKind, RuntimeState, STATES, STORED_MAX, liveliest, parse_state};
use crate::plant::Redundancy;
use crate::publishing::{Activity, Progress, Role};

/// One connection, group, writer or reader of the running plant.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ComponentStatus {
    /// Its path. Where every node runs its own, `@` and the node's name follow.
    pub name: String,
    pub kind: ComponentKind,
    /// As its active node last stored it.
    pub state: Option<PubSubState>,
    /// On the node that answers: Paused on a standby, and Disabled where it does not run.
    pub here: PubSubState,
    /// The last checkpoint of a hot writer group that this node has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<Progress>,
}

impl RuntimeState {
    /// `roles` are this node's, by lease key.
    pub fn report(&self, roles: &BTreeMap<String, Role>) -> Vec<ComponentStatus> {
        let (me, roster) = (&self.mesh.me().profile, self.mesh.roster().borrow().clone());
        let book = self.book.lock();
        let (mut listed, mut hot_groups) = (Vec::new(), Vec::new());
        // The positions of each connection's own row, which sorts before those of its groups.
        let mut connections = BTreeMap::new();
        for (path, component) in book.components.iter().take(STORED_MAX) {
            let cell = roster.members().map(|member| &member.profile);
            let nodes = match component.is_per_node() {
                true => cell.filter(|it| it.cell == component.cell && !it.is_witness).collect(),
                false => vec![me],
            };
            for node in nodes {
                let name = component.key(path, &node.name);
                let key = format!("{STATES}{name}");
                let is_own = node.name == me.name;
                let here = match roles.get(&component.lease).filter(|_| is_own) {
                    _ if component.kind == ComponentKind::Connection => PubSubState::Disabled,
                    None => PubSubState::Disabled,
                    Some(Role { token: Some(token), .. }) => (book.own.get(&key))
                        .filter(|(said_under, _)| said_under == token)
                        .map_or(PubSubState::PreOperational, |(_, state)| *state),
                    Some(Role { activity: Activity::Blocked, .. }) => PubSubState::Error,
                    Some(_) => PubSubState::Paused,
                };
                match component.kind {
                    ComponentKind::Connection if is_own => {
                        _ = connections.insert(path.as_str(), listed.len())
                    }
                    ComponentKind::WriterGroup | ComponentKind::ReaderGroup => {
                        let connection = path.split('/').next().and_then(|it| connections.get(it));
                        if let Some(&position) = connection {
                            let row: &mut ComponentStatus = &mut listed[position];
                            row.here = liveliest(row.here, here);
                        }
                    }
                    _ => {}
                }
                if (component.kind, component.mode) == (ComponentKind::WriterGroup, Redundancy::Hot)
                {
                    hot_groups.push(listed.len());
                }
                let state = book.stored.get(&key).and_then(|value| parse_state(value));
                listed.push(ComponentStatus {
                    name,
                    kind: component.kind,
                    state,
                    here,
                    checkpoint: None,
                });
            }
        }
        drop(book);
        for position in hot_groups {
            listed[position].checkpoint = Progress::read(self, &listed[position].name);
        }
        listed
    }
}
