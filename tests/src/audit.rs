//! A node's audit log.

use plantmesh_core::audit::Event;

use crate::{Node, wait_for};

impl Node {
    /// What `plantmesh audit` shows with these flags.
    #[track_caller]
    pub fn audit(&self, flags: &[&str]) -> Vec<Event> {
        let output = self.plantmesh(&[&["audit", "--json"], flags].concat());
        output.success();
        output.json()
    }

    /// The newest event of this action that has this text, once there is one.
    #[track_caller]
    pub fn wait_for_event(&self, action: &str, text: &str) -> Event {
        wait_for(&format!("the event {action} with {text:?} on node {}", self.name), || {
            self.audit(&["--action", action, "--text", text]).pop()
        })
    }
}
