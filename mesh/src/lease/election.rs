//! Leader election: a lease with no claims, and its changes as events.

use tokio::sync::{oneshot, watch};

use super::{Leases, heartbeat_interval};
use crate::host::{Host, Lane};
use crate::store::Fence;
use crate::{NodeId, Timing};

/// Where a node stands in an election.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// `leader` holds the lease in this node's copy of the table, and may be dead.
    Follower {
        leader: Option<NodeId>,
    },
    Leader {
        token: u64,
    },
    /// It was the leader, and has lost touch with the voters. It must not act. It may become the
    /// leader again with the same token, unless another node takes over first.
    Suspended {
        token: u64,
    },
}

/// This node's candidacy for one key. Dropping it resigns, and another candidate leads at once.
pub struct Election {
    leases: Leases,
    key: String,
    standing: watch::Receiver<Standing>,
    _resign_on_drop: oneshot::Sender<()>,
}

impl Election {
    pub(super) fn start(leases: Leases, host: &Host, timing: Timing, key: String) -> Election {
        let (report, standing) = watch::channel(Standing::Follower { leader: None });
        let (resign, resigned) = oneshot::channel();
        let campaign = campaign(leases.clone(), host.clone(), timing, key.clone(), report);
        host.spawn(Lane::Background, async {
            tokio::select! {
                biased;
                _ = resigned => {}
                () = campaign => {}
            }
        });
        Election { leases, key, standing, _resign_on_drop: resign }
    }

    /// The role-changed events. They may be a moment late, so act on [`fence`](Election::fence).
    pub fn standing(&self) -> watch::Receiver<Standing> {
        self.standing.clone()
    }

    /// `Some` only if this node leads at this instant. Pass it with each write that only the leader
    /// may make, since the process can be frozen right after asking.
    pub fn fence(&self) -> Option<Fence> {
        self.leases.acting_token(&self.key).map(|token| Fence { lease: self.key.clone(), token })
    }
}

async fn campaign(
    leases: Leases,
    host: Host,
    timing: Timing,
    key: String,
    report: watch::Sender<Standing>,
) {
    let report = |now| _ = report.send_if_modified(|before| std::mem::replace(before, now) != now);
    let (candidacy, mut table) = (leases.request(key.clone(), Vec::new()), leases.table());
    loop {
        let tenure = tokio::select! {
            biased;
            tenure = candidacy.won() => tenure,
            () = async {
                loop {
                    let leader = table.borrow_and_update().lease(&key).map(|lease| lease.holder);
                    report(Standing::Follower { leader });
                    if table.changed().await.is_err() {
                        return;
                    }
                }
            } => return,
        };
        loop {
            let (token, until) = (tenure.token(), tenure.valid_until());
            report(if until.is_some() {
                Standing::Leader { token }
            } else {
                Standing::Suspended { token }
            });
            let next_look = until.unwrap_or(host.clock.now() + heartbeat_interval(timing.ttl()));
            tokio::select! {
                biased;
                () = tenure.ended() => break,
                () = host.clock.sleep_until(next_look) => {}
            }
        }
    }
}
