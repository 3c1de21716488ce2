//! The task of one writer group: stand by, publish while holding the lease, and let go.

use std::sync::Arc;
use std::time::Duration;

use plantmesh_mesh::host::Mono;
use plantmesh_mesh::lease::{self, Candidacy, Origin, Tenure};
use plantmesh_mesh::{Mesh, NodeId};
use plantmesh_pubsub::PublishError;
use plantmesh_pubsub::redundancy::{Counter, Denied, LocalKeyStore, Permit};
use tokio::sync::watch;

use super::stream::Stream;
use super::{Activity, Plan, Role, Roles};

/// Subscribers drop a 16-bit sequence number that jumps this far, until they have heard nothing
/// for twice the keep-alive time.
const JUMP_LIMIT: u64 = 16_384;
/// Also how long a failed send stays on show, so that a flaky output cannot flood the log.
const OUTPUT_RETRY: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) enum Order {
    Follow(Arc<Plan>),
    /// Follow the plan as a standby, since this other node is better able to publish it.
    Yield(Arc<Plan>, NodeId),
    Leave {
        why: Leave,
        successor: Option<NodeId>,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Leave {
    Shutdown,
    Maintenance,
    Removal,
}

impl Order {
    pub fn plan(&self) -> Option<Arc<Plan>> {
        match self {
            Order::Follow(plan) | Order::Yield(plan, _) => Some(plan.clone()),
            Order::Leave { .. } => None,
        }
    }
}

/// One tenure, and the message that is due next.
struct Turn {
    tenure: Tenure,
    due: Mono,
    /// What the role says now, and until when it keeps saying so.
    shown: Option<(Result<(), Fault>, Mono)>,
}

#[derive(PartialEq, thiserror::Error, Debug)]
enum Fault {
    #[error("it holds the lease, but {0}")]
    Denied(#[from] Denied),
    #[error("{0}")]
    Output(String),
}

struct Group {
    mesh: Mesh,
    lease: String,
    roles: Roles,
    /// Declared before `turn`, so that a lease is no longer wanted by the time it is given up.
    standing: Option<(Stream, Candidacy)>,
    turn: Option<Turn>,
    /// Since when every send has failed.
    failing_since: Option<Mono>,
    cannot_send: bool,
}

pub(crate) async fn run(
    mesh: Mesh,
    lease: String,
    mut orders: watch::Receiver<Order>,
    roles: Roles,
) {
    let mut group = Group {
        mesh,
        lease,
        roles,
        standing: None,
        turn: None,
        failing_since: None,
        cannot_send: false,
    };
    let reason = loop {
        let order = orders.borrow_and_update().clone();
        let plan = match order {
            Order::Follow(plan) => plan,
            Order::Yield(plan, successor) => {
                group.give_way(successor);
                plan
            }
            Order::Leave { why, successor } => break group.leave(why, successor),
        };
        tokio::select! {
            biased;
            changed = orders.changed() => if changed.is_err() {
                break "the running revision no longer has this group".to_owned();
            },
            () = group.follow(plan) => {}
        }
    };
    group.roles.end(&group.lease, &reason);
}

impl Group {
    /// Never completes, and may be cancelled at any wait.
    async fn follow(&mut self, plan: Arc<Plan>) {
        let mut stream = self.open(plan).await;
        let candidacy = match self.standing.take() {
            Some((old, candidacy)) if old.plan.claims == stream.plan.claims => {
                stream.succeed(old);
                candidacy
            }
            old => {
                let claims = stream.plan.claims.iter();
                let claims = claims
                    .map(|it| lease::Claim { name: it.name.clone(), block: it.block })
                    .collect();
                let candidacy = self.mesh.leases().request(self.lease.clone(), claims);
                // With the new request in place, the lease comes straight back with its new claims.
                drop((old, self.turn.take()));
                self.set_role(
                    Activity::Standby,
                    "its sources have made their first attempt".into(),
                );
                candidacy
            }
        };
        self.standing = Some((stream, candidacy));
        loop {
            self.stand_by().await;
            self.publish().await;
            self.turn = None;
            let reason = "its support lapsed, and another node revoked its lease";
            self.set_role(Activity::Standby, reason.into());
        }
    }

    async fn open(&mut self, plan: Arc<Plan>) -> Stream {
        loop {
            let problem = match Stream::open(plan.clone()).await {
                Ok(stream) => return stream,
                Err(problem) => problem,
            };
            (self.standing, self.turn) = (None, None);
            self.set_role(Activity::Blocked, problem);
            self.mesh.host().clock.sleep(OUTPUT_RETRY).await;
        }
    }

    async fn stand_by(&mut self) {
        let (Some((stream, candidacy)), None) = (&mut self.standing, &self.turn) else { return };
        stream.stand_by();
        let tenure = candidacy.won().await;
        let must_wait = tenure.skipped() >= JUMP_LIMIT;
        // A little more than subscribers need, since their clocks may run slower.
        let silence =
            if must_wait { stream.plan.settings.keep_alive * 9 / 4 } else { Duration::ZERO };
        self.turn = Some(Turn { tenure, due: self.mesh.host().clock.now() + silence, shown: None });
        if must_wait {
            let reason = "after a recovery, or several takeovers in a row, it stays silent until \
                          subscribers forget the old numbering";
            self.set_role(Activity::Blocked, reason.into());
        }
    }

    /// Until the lease is revoked.
    async fn publish(&mut self) {
        let clock = self.mesh.host().clock.clone();
        while let (Some((stream, _)), Some(turn)) = (&mut self.standing, &mut self.turn) {
            if clock.now() < turn.due {
                tokio::select! {
                    biased;
                    () = turn.tenure.ended() => return,
                    () = clock.sleep_until(turn.due) => {}
                }
            }
            let result = stream
                .publish(
                    clock.now(),
                    clock.wall(),
                    &LocalKeyStore::default(),
                    &mut Lockstep(&mut turn.tenure),
                )
                .map_err(|e| match e {
                    PublishError::Denied(d) => Fault::Denied(d),
                    e => Fault::Output(e.to_string()),
                });
            let (now, interval) = (clock.now(), stream.plan.settings.interval);
            turn.due = match result {
                Err(Fault::Denied(_)) => now + interval.min(self.mesh.timing().ttl() / 4),
                // After a stall the beat starts afresh: live data is never caught up in a burst.
                _ if turn.due + interval <= now => now + interval,
                _ => turn.due + interval,
            };
            self.note_sending(&result, now, interval);
            self.show(result, now);
        }
    }

    /// One failure may be a full socket buffer. Half a TTL of them is a dead output.
    fn note_sending(&mut self, result: &Result<(), Fault>, now: Mono, interval: Duration) {
        let cannot_send = match result {
            Err(Fault::Output(_)) => {
                now - *self.failing_since.get_or_insert(now) + interval
                    > self.mesh.timing().ttl() / 2
            }
            Ok(()) => {
                self.failing_since = None;
                false
            }
            Err(_) => return,
        };
        if std::mem::replace(&mut self.cannot_send, cannot_send) != cannot_send
            && let Some(turn) = &mut self.turn
        {
            turn.shown = None;
        }
    }

    fn show(&mut self, result: Result<(), Fault>, now: Mono) {
        let Some(turn) = &mut self.turn else { return };
        if turn.shown.as_ref().is_some_and(|(shown, until)| *shown == result || now < *until) {
            return;
        }
        let name = |node| self.mesh.roster().borrow().name(node);
        let was_denied = matches!(turn.shown, Some((Err(Fault::Denied(_)), _)));
        let reason = match (&result, turn.tenure.origin()) {
            (Err(fault), _) => fault.to_string(),
            _ if was_denied => "the quorum is back, and no other node had taken over".into(),
            (_, Origin::Free) => "it was the first to ask for the free lease".into(),
            (_, Origin::TakenFrom(node)) => {
                format!("it took over from {}, whose support had lapsed", name(node))
            }
            (_, Origin::HandedOverBy(node)) if node == self.mesh.me().id() => {
                "it kept the lease when a deployment changed the group".into()
            }
            (_, Origin::HandedOverBy(node)) => format!("{} handed over to it", name(node)),
        };
        let activity = if result.is_ok() { Activity::Active } else { Activity::Blocked };
        let is_sticky = matches!(result, Err(Fault::Output(_)));
        turn.shown = Some((result, if is_sticky { now + OUTPUT_RETRY } else { now }));
        self.set_role(activity, reason);
    }

    fn give_way(&mut self, successor: NodeId) {
        if let Some(turn) = self.turn.take() {
            turn.tenure.hand_over(successor);
            let successor = self.mesh.roster().borrow().name(successor);
            let reason = match self.cannot_send {
                true => format!("it could not send, and handed over to {successor}"),
                false => format!("it lost a source that {successor} can read, and handed over"),
            };
            self.set_role(Activity::Standby, reason);
        }
    }

    fn leave(&mut self, why: Leave, successor: Option<NodeId>) -> String {
        let why = match why {
            Leave::Shutdown => "the node is shutting down",
            Leave::Maintenance => "the node is in maintenance",
            Leave::Removal => "the node is being removed",
        };
        self.standing = None;
        match (self.turn.take(), successor) {
            (Some(turn), Some(successor)) => {
                turn.tenure.hand_over(successor);
                let successor = self.mesh.roster().borrow().name(successor);
                format!("{why}, and hands over to {successor}")
            }
            (Some(_), None) => format!("{why}, and releases the lease"),
            (None, _) => why.into(),
        }
    }

    fn set_role(&self, activity: Activity, reason: String) {
        let token = self.turn.as_ref().map(|turn| turn.tenure.token());
        self.roles
            .set(&self.lease, Role { activity, token, reason, cannot_send: self.cannot_send });
    }
}

/// A tenure moves all its counters together, and has none for nonces.
struct Lockstep<'a>(&'a mut Tenure);

impl Permit for Lockstep<'_> {
    fn next(&self, counter: Counter) -> u64 {
        let claim = if let Counter::Writer(writer) = counter { writer + 1 } else { 0 };
        self.0.numbers().nth(claim).unwrap_or_default()
    }

    fn nonce_prefix(&self) -> [u8; 4] {
        [0; 4]
    }

    fn authorise(&mut self, used: &[Counter]) -> Result<(), Denied> {
        match used {
            [] => self.0.valid_until().map(drop).ok_or(Denied::NoSupport),
            [.., Counter::Nonce] => Err(Denied::NumbersExhausted),
            _ => self.0.authorise().map_err(|denied| match denied {
                lease::Denied::NoSupport => Denied::NoSupport,
                lease::Denied::NumbersExhausted => Denied::NumbersExhausted,
            }),
        }
    }
}
