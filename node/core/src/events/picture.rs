//! What observers are shown, and the events that take one of them from an older picture to it.

use plantmesh_mesh::host::Mono;

use super::debounce::Debounce;
use super::{Event, NodeRedundancy, Redundancy};
use crate::report::{DeploymentReport, Status};

#[derive(Clone, PartialEq)]
pub(super) struct Picture {
    status: Status,
    redundancy: Redundancy,
    /// Newest first.
    deployments: Vec<DeploymentReport>,
}

impl Picture {
    /// Of the deployments, a new listener is told only the newest.
    pub fn events_since(&self, told: Option<&Picture>) -> Vec<Event> {
        let mut events = Vec::new();
        if told.is_none_or(|told| told.status != self.status) {
            events.push(Event::Status(self.status.clone()));
        }
        if told.is_none_or(|told| told.redundancy != self.redundancy) {
            events.push(Event::Redundancy(self.redundancy.clone()));
        }
        for (age, report) in self.deployments.iter().enumerate().rev() {
            let is_news = match told.map(|t| t.deployments.iter().find(|d| d.id == report.id)) {
                None => age == 0,
                Some(None) => true,
                Some(Some(before)) if age == 0 => before != report,
                // Warnings are about the mesh as it is now, and would repeat the whole history.
                Some(Some(before)) => {
                    (before.outcome, &before.nodes) != (report.outcome, &report.nodes)
                }
            };
            events.extend(is_news.then(|| Event::Deployment(report.clone())));
        }
        events
    }
}

/// The status and the redundancy state settle apart, so that a restless source holds up no role.
pub(super) struct Settling {
    status: Debounce<Status>,
    redundancy: Debounce<Redundancy>,
}

impl Settling {
    pub fn new(status: Status) -> Settling {
        Settling { redundancy: Debounce::new(redundancy(&status)), status: Debounce::new(status) }
    }

    /// A fall of the node's own level is shown at once.
    pub fn observe(&mut self, now: Mono, status: Status) {
        let state = redundancy(&status);
        let own_level = |state: &Redundancy| {
            state.nodes.iter().find(|node| node.name == status.node).map(|node| node.service_level)
        };
        let shown = own_level(self.redundancy.shown());
        let has_fallen = own_level(&state) < shown.max(own_level(&redundancy(self.status.shown())));
        self.redundancy.observe(now, state);
        self.status.observe(now, status);
        if has_fallen {
            self.redundancy.flush();
            self.status.flush();
        }
    }

    pub fn due(&self) -> Mono {
        self.status.due().min(self.redundancy.due())
    }

    pub fn picture(&self, deployments: Vec<DeploymentReport>) -> Picture {
        let (status, redundancy) = (self.status.shown().clone(), self.redundancy.shown().clone());
        Picture { status, redundancy, deployments }
    }
}

fn redundancy(status: &Status) -> Redundancy {
    let nodes = status.nodes.iter().filter(|node| !node.witness).map(|node| NodeRedundancy {
        name: node.name.clone(),
        cell: node.cell.clone(),
        service_level: node.service_level,
        primary: node.primary,
        roles: node.roles.clone(),
    });
    Redundancy { nodes: nodes.collect() }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const MS: u64 = 1_000_000;

    /// As node a sees it.
    fn status(level_of_a: u8, level_of_b: u8) -> Status {
        let node = |name: &str, level: u8| {
            json!({
                "name": name, "cell": "default", "address": "", "witness": false, "state": "alive",
                "service_level": level, "primary": level == 250, "sources": [], "roles": {},
            })
        };
        let status = json!({
            "node": "a", "consistency": "eventual", "quorum": {"available": true, "voters": []},
            "nodes": [node("a", level_of_a), node("b", level_of_b)],
            "leases": [], "streams": [], "dropped_messages": 0, "warnings": [],
        });
        serde_json::from_value(status).unwrap()
    }

    fn levels(settling: &Settling) -> Vec<u8> {
        settling.redundancy.shown().nodes.iter().map(|node| node.service_level).collect()
    }

    #[test]
    fn only_a_fall_of_the_nodes_own_level_skips_the_debounce() {
        let mut settling = Settling::new(status(240, 250));
        settling.observe(Mono(0), status(250, 0));
        assert_eq!((levels(&settling), settling.due()), (vec![240, 250], Mono(250 * MS)));
        settling.observe(Mono(250 * MS), status(250, 0));
        assert_eq!(levels(&settling), [250, 0]);
        settling.observe(Mono(251 * MS), status(100, 0));
        assert_eq!((levels(&settling), settling.due()), (vec![100, 0], Mono::NEVER));
        assert_eq!(*settling.status.shown(), status(100, 0));
    }

    #[test]
    fn a_slow_listener_is_told_the_newest_state_and_nothing_between() {
        let mut settling = Settling::new(status(250, 240));
        let told = settling.picture(Vec::new());
        for level in (2..100).rev() {
            settling.observe(Mono(0), status(level, 240));
        }
        let (picture, newest) = (settling.picture(Vec::new()), status(2, 240));
        let expected = [Event::Status(newest.clone()), Event::Redundancy(redundancy(&newest))];
        assert_eq!(picture.events_since(Some(&told)), expected);
        assert_eq!(picture.events_since(Some(&picture)), []);
    }
}
