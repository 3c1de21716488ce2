//! What a machine's revision has it send.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use plantmesh_core::plant::{Artifact, Group, Redundancy, Writer, all_leases};
use plantmesh_pubsub::redundancy::Claim;

use crate::checks::Counter;

#[derive(Default)]
pub(super) struct View {
    pub revision: String,
    /// By writer.
    pub duties: BTreeMap<Counter, Duty>,
}

/// One writer, and what it is sent under.
#[derive(Clone)]
pub(crate) struct Duty {
    pub lease: Arc<Lease>,
    /// Its group's place in the lease.
    group: usize,
    /// The longest time between two of its messages.
    pub pace: Duration,
    pub is_first_of_group: bool,
    /// The name under which leases claim it.
    pub claim: String,
    /// When a revision last changed anything under the lease.
    pub changed: Option<Duration>,
    /// Of its keys, if it is secured.
    pub key_lifetime: Option<Duration>,
    /// Whether a new holder may pass it on, to spread leases or for a standby's fuller backlog.
    pub may_be_spread: bool,
}

#[derive(PartialEq)]
pub(crate) struct Lease {
    pub key: String,
    pub cell: String,
    pub redundancy: Redundancy,
    pub has_readers: bool,
    groups: Vec<Group>,
}

impl Duty {
    pub fn group(&self) -> &Group {
        &self.lease.groups[self.group]
    }
}

/// `node` stands in for `{node}` in publisher ids.
pub(super) fn duties(artifact: &Artifact, node: &str) -> BTreeMap<Counter, Duty> {
    let (plant, mut duties) = (artifact.plant(), BTreeMap::new());
    let leases = all_leases(plant);
    for lease in &leases {
        let shared = Arc::new(Lease {
            key: lease.key.clone(),
            cell: lease.cell.into(),
            redundancy: lease.redundancy,
            has_readers: !lease.reader_groups.is_empty(),
            groups: lease.writer_groups.iter().map(|(_, group)| (*group).clone()).collect(),
        });
        for (place, (publisher, group)) in lease.writer_groups.iter().enumerate() {
            let keys = group.security.as_ref().and_then(|it| plant.security_group(&it.group));
            for (index, writer) in group.writers.iter().enumerate() {
                let counter =
                    Counter::Writer { publisher: publisher.id_on(node).to_string(), id: writer.id };
                let duty = Duty {
                    lease: shared.clone(),
                    group: place,
                    pace: pace(group, writer),
                    is_first_of_group: index == 0,
                    claim: Claim::writer(&publisher.id_on(node), writer.id, 0).name,
                    changed: None,
                    key_lifetime: keys.map(|keys| keys.key_lifetime),
                    may_be_spread: leases.len() > 1 || shared.has_readers,
                };
                duties.insert(counter, duty);
            }
        }
    }
    duties
}

fn pace(group: &Group, writer: &Writer) -> Duration {
    match writer.key_frame_count {
        1 => group.interval,
        _ => group.keep_alive + group.interval,
    }
}
