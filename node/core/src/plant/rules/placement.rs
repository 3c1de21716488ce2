//! The rules on where a publisher or subscriber runs, and on what shares a lease.

use super::{Item, Rules};
use crate::diagnostic::quoted;
use crate::plant::{LeaseScope, Publisher, Redundancy, Spelled, Subscriber, names};

/// What publishers and subscribers have in common.
#[derive(Clone, Copy)]
pub struct Placement<'p> {
    name: &'p str,
    cell: &'p str,
    redundancy: Redundancy,
    node: Option<&'p str>,
    lease: LeaseScope,
    interface: Option<&'p str>,
}

macro_rules! placement_of {
    ($($connection:ty),*) => {$(
        impl<'p> From<&'p $connection> for Placement<'p> {
            fn from(it: &'p $connection) -> Self {
                Placement {
                    name: &it.name,
                    cell: &it.cell,
                    redundancy: it.redundancy,
                    node: it.node.as_deref(),
                    lease: it.lease,
                    interface: it.interface.as_deref(),
                }
            }
        }
    )*};
}
placement_of!(Publisher, Subscriber);

impl Placement<'_> {
    /// Whether this subscriber receives on whichever node `publisher` is active.
    pub fn receives_beside(&self, publisher: &Placement) -> bool {
        match self.redundancy {
            Redundancy::Hot => true,
            Redundancy::None => self.node.is_none() || self.node == publisher.node,
            _ => [self.lease, publisher.lease] == [LeaseScope::Instance; 2],
        }
    }
}

impl<'p> Rules<'p, '_> {
    pub(super) fn placement(&mut self, item: Item, placement: Placement<'p>) {
        let Placement { name, cell, redundancy, node, lease, interface } = placement;
        self.pass(item, "cell", names::check_name(cell));
        self.pass(item, "interface", interface.map_or(Ok(()), names::check_interface));
        if node.is_some() && redundancy != Redundancy::None {
            let cause = "`node` leaves no other node to be a standby";
            self.fail(item, "node", cause, r#"remove it, or write redundancy = "none""#);
        } else if let Some(node) = node {
            self.pass(item, "node", names::check_name(node));
        }
        if redundancy == Redundancy::None && lease != LeaseScope::default() {
            self.fail(item, "lease", r#"with redundancy = "none" there is no lease"#, "remove it");
        } else if lease == LeaseScope::Instance
            && let (first, mode) = *self.instances.entry(cell).or_insert((name, redundancy))
            && mode != redundancy
        {
            let cause = format!(
                "this is {}, and {} is {} under the same instance lease",
                redundancy.spelling(),
                quoted(first),
                mode.spelling()
            );
            self.fail(item, "lease", cause, "give both the same `redundancy`, or another `lease`");
        }
    }

    /// One node at a time must count the nonces of a publisher id under a security group.
    pub(super) fn nonce_counter(&mut self, item: Item, publisher: &'p Publisher, group: &'p str) {
        let own = Placement::from(publisher);
        let first = *self.nonce_counters.entry((&publisher.publisher_id, group)).or_insert(own);
        let key = match () {
            () if first.cell != own.cell => "cell",
            () if first.redundancy != own.redundancy => "redundancy",
            () if first.node != own.node => "node",
            () => return,
        };
        let cause = format!(
            "publisher {} has the same publisher id and security group, so both must be active on \
             one node, but its `{key}` differs",
            quoted(first.name)
        );
        let cure = format!("give both the same `{key}`, or one of them another `publisher-id`");
        self.fail(item, "security-group", cause, cure);
    }
}
