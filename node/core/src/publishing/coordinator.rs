//! Where a group learns its role and its fence.

use std::collections::BTreeMap;
use std::sync::Arc;

use plantmesh_pubsub::redundancy::{Activation, ActivationCoordinator, LeaseStore, UNFENCED, Wait};
use tokio::sync::watch;

/// The mesh's [`ActivationCoordinator`]. The tasks of the leases keep it up to date.
pub(crate) struct Coordinator {
    leases: Arc<dyn LeaseStore>,
    /// By `connection/group`. It also fires when a lease check starts or stops passing.
    pub seats: watch::Sender<BTreeMap<String, Seat>>,
    /// By `connection/group`.
    pub(super) troubles: watch::Sender<BTreeMap<String, String>>,
}

/// This node holds a group's lease. The lease check may still fail.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Seat {
    pub lease: String,
    pub token: u64,
}

impl Coordinator {
    pub(super) fn new(leases: Arc<dyn LeaseStore>) -> Coordinator {
        let (seats, troubles) = Default::default();
        Coordinator { leases, seats, troubles }
    }

    pub fn seat(&self, group: &str) -> Option<Seat> {
        self.seats.borrow().get(group).cloned()
    }

    pub(super) fn take_seats<'a>(&self, groups: impl Iterator<Item = &'a str>, seat: &Seat) {
        let taken = groups.map(|group| (group.to_owned(), seat.clone()));
        self.seats.send_modify(|seats| seats.extend(taken));
    }

    /// A group that has moved keeps the seat that its new lease has given it.
    pub(super) fn give_up_seats<'a>(&self, groups: impl Iterator<Item = &'a str>, lease: &str) {
        self.seats.send_modify(|seats| {
            for group in groups {
                if seats.get(group).is_some_and(|seat| seat.lease == lease) {
                    seats.remove(group);
                }
            }
        });
    }

    pub fn keep_troubles(&self, is_configured: impl Fn(&str) -> bool) {
        self.troubles.send_modify(|troubles| troubles.retain(|group, _| is_configured(group)));
    }
}

impl ActivationCoordinator for Coordinator {
    fn role(&self, group: &str) -> Activation {
        match self.seat(group) {
            Some(Seat { lease, token })
                if token == UNFENCED || self.leases.acting_token(&lease) == Some(token) =>
            {
                Activation::Active { token }
            }
            _ => Activation::Standby,
        }
    }

    fn role_changed<'a>(&'a self, group: &'a str, known: Activation) -> Wait<'a, Activation> {
        let mut seats = self.seats.subscribe();
        Box::pin(async move {
            loop {
                match self.role(group) {
                    role if role != known => return role,
                    _ => _ = seats.changed().await,
                }
            }
        })
    }

    fn report_trouble(&self, group: &str, cause: Option<&str>) {
        self.troubles.send_if_modified(|troubles| {
            if troubles.get(group).map(String::as_str) == cause {
                return false;
            }
            match cause {
                Some(cause) => troubles.insert(group.to_owned(), cause.to_owned()),
                None => troubles.remove(group),
            };
            true
        });
    }
}
