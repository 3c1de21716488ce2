//! What runs under one lease, and the orders that its task takes.

use std::collections::BTreeSet;
use std::sync::Arc;

use plantmesh_pubsub::redundancy::{Claim, Claims, GroupClaims};

use super::Plan;
use crate::plant::{self, Group, Publisher, Redundancy};

/// The groups that are active on one node together.
pub(crate) struct Charter {
    pub key: String,
    pub mode: Redundancy,
    pub(super) claims: Claims,
    pub(super) groups: Vec<Arc<Part>>,
    readers: Vec<String>,
}

/// One writer group or reader group.
pub(super) struct Part {
    /// `connection/group`.
    pub name: String,
    pub connection: String,
    /// A connection's groups may be active on several nodes, so its first speaks for it.
    pub is_first: bool,
    pub writing: Option<Writing>,
}

pub(super) struct Writing {
    pub plan: Arc<Plan>,
    pub claims: GroupClaims,
    /// `connection/group/writer`.
    pub writers: Vec<String>,
}

impl Charter {
    /// `node` is this node's name.
    pub fn new(
        lease: &plant::Lease,
        node: &str,
        mut plan_of: impl FnMut(&Publisher, &Group) -> Plan,
    ) -> Charter {
        let (mut claims, mut groups) = (Claims::default(), Vec::new());
        let mut add = |connection: &str, group: &str, first: &str, writing| {
            let (name, is_first) = (format!("{connection}/{group}"), group == first);
            groups.push(Arc::new(Part { name, connection: connection.into(), is_first, writing }));
        };
        for (publisher, group) in &lease.writer_groups {
            let plan = Arc::new(plan_of(publisher, group));
            let id = &plan.settings.publisher_id;
            let nonce = group.security.as_ref().map(|security| Claim::nonce(id, &security.group));
            let claims = claims.add_group(&plan.claims, nonce);
            let name = |writer| format!("{}/{}/{writer}", publisher.name, group.name);
            let writers = group.writers.iter().map(|writer| name(&writer.name)).collect();
            let writing = Some(Writing { plan, claims, writers });
            add(&publisher.name, &group.name, &publisher.groups[0].name, writing);
        }
        let is_per_node = lease.redundancy == Redundancy::None && lease.node.is_none();
        for (subscriber, group) in &lease.reader_groups {
            for reader in &group.readers {
                claims.add(match is_per_node {
                    true => Claim::reader(&format!("{}@{node}", reader.name)),
                    false => Claim::reader(&reader.name),
                });
            }
            add(&subscriber.name, &group.name, &subscriber.groups[0].name, None);
        }
        let readers = lease.reader_groups.iter().flat_map(|(_, group)| &group.readers);
        let readers = readers.map(|reader| reader.name.clone()).collect();
        Charter { key: lease.key.clone(), mode: lease.redundancy, claims, groups, readers }
    }

    pub fn is_ready(&self) -> bool {
        self.plans().all(Plan::is_ready)
    }

    pub fn source_names(&self) -> BTreeSet<&str> {
        let readers = self.readers.iter().map(String::as_str);
        self.plans().flat_map(Plan::source_names).chain(readers).collect()
    }

    /// Whether a lease that was acquired for the one also serves the other.
    pub(super) fn has_terms_of(&self, other: &Charter) -> bool {
        self.is_solo() == other.is_solo() && self.claims == other.claims
    }

    pub fn is_solo(&self) -> bool {
        self.mode == Redundancy::None
    }

    pub(super) fn plans(&self) -> impl Iterator<Item = &Plan> {
        self.groups.iter().filter_map(|part| Some(&*part.writing.as_ref()?.plan))
    }
}

#[derive(Clone)]
pub(crate) enum Order {
    Follow(Arc<Charter>),
    /// Follow the charter as a standby, since the node of this name should have the lease.
    Yield(Arc<Charter>, String, Motive),
    Leave {
        why: Leave,
        successor: Option<String>,
    },
}

/// Why a node that stays in service passes a lease on.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Motive {
    Output,
    Source,
    Load,
    Backlog,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Leave {
    Shutdown,
    Maintenance,
    Removal,
}

impl Order {
    pub fn charter(&self) -> Option<Arc<Charter>> {
        match self {
            Order::Follow(charter) | Order::Yield(charter, ..) => Some(charter.clone()),
            Order::Leave { .. } => None,
        }
    }
}

impl Motive {
    pub(super) fn reason(self, successor: &str) -> String {
        match self {
            Motive::Output => format!("it could not send, and handed over to {successor}"),
            Motive::Source => {
                format!("it lost a source that {successor} can read, and handed over")
            }
            Motive::Load => format!("it held more leases than {successor}, and handed over"),
            Motive::Backlog => format!("it lacked messages that {successor} has, and handed over"),
        }
    }
}

impl Leave {
    pub(super) fn reason(self) -> &'static str {
        match self {
            Leave::Shutdown => "the node is shutting down",
            Leave::Maintenance => "the node is in maintenance",
            Leave::Removal => "the node is being removed",
        }
    }
}
