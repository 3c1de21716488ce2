//! One writer group, ready to send: from the tag table to its output.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use plantmesh_mesh::host::Mono;
use plantmesh_pubsub::redundancy::{KeyStore, Permit};
use plantmesh_pubsub::{Fields, GroupWriter, PublishError};

use super::Plan;
use super::outlet::Inbox;
use crate::ports::Output;

pub(crate) struct Stream {
    pub plan: Arc<Plan>,
    output: Arc<dyn Output>,
    writer: GroupWriter,
    /// Only the active has one, so a standby does not so much as join a multicast group.
    probes: Option<Inbox>,
}

impl Stream {
    /// Opens the output and sends nothing. The error is a reason for a role.
    pub async fn open(plan: Arc<Plan>) -> Result<Stream, String> {
        let url = &plan.outlet.destination.url;
        let output = plan.outlet.open().await;
        let output = output.map_err(|error| format!("it cannot send to {url}: {error}"))?;
        let writer = GroupWriter::new(plan.settings.clone());
        let writer = writer.map_err(|error| PublishError::from(error).to_string())?;
        Ok(Stream { plan, output, writer, probes: None })
    }

    /// Takes the place of the same group's stream under an earlier revision, so that a writer that
    /// has not changed repeats no event and no announcement.
    pub fn succeed(&mut self, earlier: Stream) {
        if Arc::ptr_eq(&self.plan.outlet, &earlier.plan.outlet) {
            self.writer.succeed(earlier.writer);
            self.probes = earlier.probes;
        }
    }

    /// For the end of a tenure. It stops hearing probes, and whenever it next publishes, it begins
    /// with metadata and key frames.
    pub fn stand_by(&mut self) {
        self.writer.restart();
        self.probes = None;
    }

    /// One publishing interval.
    pub fn publish(
        &mut self,
        now: Mono,
        wall: SystemTime,
        keys: &dyn KeyStore,
        permit: &mut dyn Permit,
    ) -> Result<(), PublishError> {
        let Stream { plan, output, writer, probes } = self;
        let now = Duration::from_nanos(now.0);
        if let Some(inbox) = probes {
            inbox.drain(|datagram| writer.hear(datagram, keys));
        }
        let fill = |writer, fields: &mut Fields| plan.fill(writer, fields);
        let result = writer.publish(now, wall.into(), fill, keys, permit, |it| output.send(it));
        probes.get_or_insert_with(|| plan.outlet.inbox(output));
        result
    }

    /// When the next keep-alive or key frame is due, or `None` for at once.
    pub fn due(&self) -> Option<Mono> {
        self.writer.due().map(|due| Mono::default() + due)
    }
}
