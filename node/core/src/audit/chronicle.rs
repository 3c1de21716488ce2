//! Notes what the mesh does by itself: starts, leases, membership, refusals and lost writes.
//!
//! What follows from the strong state is derived by the voters and the nodes concerned, so that it
//! is recorded whichever of them dies, and at the same cost in a mesh of any size.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use plantmesh_mesh::host::Lane;
use plantmesh_mesh::lease::{Lease, LeaseTable, Origin};
use plantmesh_mesh::store::Conflict;
use plantmesh_mesh::{Duty, Incident, Member, NodeId, Roster, StorageError};
use tokio::sync::broadcast::{self, error::RecvError};

use super::queue::BATCH_EVENTS_MAX;
use super::{Action, DETAIL_BYTES_MAX, Earlier, STRANGER, SYSTEM};
use crate::Node;

/// How many of the mesh's conflicts this node has dealt with.
const CONFLICTS_SEEN_KEY: &str = "audit/conflicts-seen";
const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(1);
/// Leaves room for a key and some words.
const VALUE_PART_BYTES_MAX: usize = DETAIL_BYTES_MAX - 1024;

impl Node {
    pub(crate) fn keep_chronicle(&self, earlier: Vec<Earlier>) -> Result<(), StorageError> {
        let conflicts_seen = self.mesh.storage().take(CONFLICTS_SEEN_KEY)?.unwrap_or(0);
        let host = self.mesh.host();
        host.spawn(Lane::Background, self.clone().note_start(earlier));
        host.spawn(Lane::Background, self.clone().note_strong_changes());
        host.spawn(Lane::Background, self.clone().note_incidents(self.mesh.incidents()));
        host.spawn(Lane::Background, self.clone().note_lost_writes(conflicts_seen));
        Ok(())
    }

    /// After the handover of a shutdown.
    pub(crate) async fn close_chronicle(&self) {
        let table = self.mesh.leases().table().borrow().clone();
        let me = self.mesh.me().id();
        for (key, lease) in table.leases().filter(|(_, l)| l.origin == Origin::HandedOverBy(me)) {
            self.note_lease(key, lease, None);
        }
        self.audit().note(Action::new(SYSTEM, "node-stop", "it was told to shut down"));
        let closed = self.mesh.host().clock.timeout(SHUTDOWN_PATIENCE, self.audit().close());
        if !matches!(closed.await, Some(Ok(()))) {
            tracing::warn!("the disk did not take the last audit events");
        }
    }

    async fn note_start(self, mut events: Vec<Earlier>) {
        let (version, boot) = (env!("CARGO_PKG_VERSION"), self.mesh.boot());
        let action = Action::new(SYSTEM, "node-start", format!("version {version}, start {boot}"));
        let started = self.mesh.host().clock.wall();
        let id = format!("start/{}/{boot}", self.mesh.me().id());
        events.push((id, started, action));
        // At once, or a node that keeps crashing would leave no trace.
        let _ = self.audit().record_earlier(events).await;
    }

    async fn note_strong_changes(self) {
        let (mut tables, mut rosters) = (self.mesh.leases().table(), self.mesh.roster());
        // The leases that are there already may have changed hands just before a crash.
        let mut known_leases = BTreeMap::<String, (NodeId, u64)>::new();
        let (mut known_table, mut known_roster) =
            (tables.borrow().clone(), rosters.borrow().clone());
        let me = self.mesh.me().id();
        loop {
            let table = tables.borrow_and_update().clone();
            let roster = rosters.borrow_and_update().clone();
            let is_voter = table.voters().contains(&me) || known_table.voters().contains(&me);
            if is_voter && !Arc::ptr_eq(&roster, &known_roster) {
                self.note_members(&known_roster, &roster);
            }
            // The same set can come about twice, so the leader alone tells of it.
            if table.voters() != known_table.voters() && self.mesh.quorum().leader == Some(me) {
                self.note_voters(&table, &roster);
            }
            for (key, lease) in table.leases() {
                let before = known_leases.get(key).copied();
                if before.is_none_or(|(_, token)| token != lease.token) {
                    known_leases.insert(key.clone(), (lease.holder, lease.token));
                    if is_voter || lease.holder == me || lease.origin == Origin::HandedOverBy(me) {
                        self.note_lease(key, lease, before.map(|(holder, _)| holder));
                    }
                }
            }
            // A lease may be free for a moment, but most that are free were ended by a deployment.
            if known_leases.len() > 2 * table.leases().count() + 1024 {
                known_leases.retain(|key, _| table.lease(key).is_some());
            }
            (known_table, known_roster) = (table, roster);
            tokio::select! {
                biased;
                Ok(()) = tables.changed() => {}
                Ok(()) = rosters.changed() => {}
                else => return,
            }
        }
    }

    fn note_lease(&self, key: &str, lease: &Lease, last_holder: Option<NodeId>) {
        let roster = self.mesh.roster().borrow().clone();
        let mut knows_best = false;
        let (action, from, reason) = match (lease.origin, last_holder) {
            (Origin::TakenFrom(from), _) => {
                ("takeover", Some(from), "its support had lapsed".into())
            }
            (Origin::Free, Some(from)) if from != lease.holder => {
                ("takeover", Some(from), "it had released or lost the lease".into())
            }
            (Origin::Free, _) => ("lease-acquire", None, "the lease was free".into()),
            (Origin::HandedOverBy(from), _) if from == lease.holder => {
                ("lease-acquire", None, "it kept the lease when the group changed".into())
            }
            (Origin::HandedOverBy(from), _) => {
                let own = (from == self.mesh.me().id()).then(|| self.running.roles.parting(key));
                knows_best = own.as_ref().is_some_and(Option::is_some);
                let general = match roster.get(from).map(|member| member.duty) {
                    Some(Duty::Serving) => "it gave the lease up",
                    Some(Duty::Maintenance) => "the node is in maintenance",
                    Some(Duty::Leaving) | None => "the node is being removed",
                };
                ("handover", Some(from), own.flatten().unwrap_or(general.into()))
            }
        };
        let from = from.map(|node| format!(" from {}", roster.name(node))).unwrap_or_default();
        let (to, token) = (roster.name(lease.holder), lease.token);
        let detail = format!("{key}{from} to {to}, token {token}: {reason}");
        self.audit().note_once(&format!("lease/{token}"), Action::new(SYSTEM, action, detail));
        if knows_best {
            self.audit().hurry();
        }
    }

    fn note_members(&self, before: &Roster, now: &Roster) {
        let note = |action: &str, member: &Member| {
            let profile = &member.profile;
            let kind = if profile.is_witness { "witness" } else { "node" };
            let detail =
                format!("{kind} {} at {}, in cell {}", profile.name, profile.address, profile.cell);
            let id = format!("{action}/{}", member.id());
            self.audit().note_once(&id, Action::new(SYSTEM, action, detail));
        };
        for member in before.members().filter(|member| now.get(member.id()).is_none()) {
            note("member-removed", member);
        }
        for member in now.members().filter(|member| before.get(member.id()).is_none()) {
            note("member-joined", member);
        }
    }

    fn note_voters(&self, table: &LeaseTable, roster: &Roster) {
        let names: BTreeSet<String> = table.voters().iter().map(|id| roster.name(*id)).collect();
        let detail = format!("the voters are {}", Vec::from_iter(names).join(", "));
        self.audit().note(Action::new(SYSTEM, "voters-changed", detail));
    }

    async fn note_incidents(self, mut incidents: broadcast::Receiver<Incident>) {
        let audit = self.audit();
        loop {
            match incidents.recv().await {
                Ok(Incident::PeerRefused(text)) => {
                    audit.note_refusal(Action::new(STRANGER, "peer-refused", text));
                }
                Ok(Incident::JoinRefused { name, cause }) => {
                    let detail = format!("a node that calls itself {name}: {cause}");
                    audit.note_refusal(Action::new(STRANGER, "join-refused", detail));
                }
                Ok(Incident::Quarantined { node, text }) => {
                    let id = format!("quarantine/{node}/{text}");
                    audit.note_once(&id, Action::new(SYSTEM, "member-quarantined", text));
                }
                Err(RecvError::Lagged(count)) => {
                    let detail = format!("{count} more refusals of peers, too many to list");
                    audit.note(Action::new(STRANGER, "refusal-summary", detail));
                }
                Err(RecvError::Closed) => return,
            }
        }
    }

    /// Each straggler reports its own. It is running, since it has just handed them in.
    async fn note_lost_writes(self, mut seen: u64) {
        loop {
            let conflicts = self.mesh.store().conflicts_from(seen).await;
            for conflicts in conflicts.chunks(BATCH_EVENTS_MAX) {
                for (number, conflict) in conflicts {
                    seen = number + 1;
                    if conflict.node == self.mesh.me().profile.name {
                        for (part, detail) in describe(conflict).into_iter().enumerate() {
                            let id = format!("conflict/{number}/{}/{part}", conflict.key);
                            self.audit().note_once(&id, Action::new(SYSTEM, "kv-conflict", detail));
                        }
                    }
                }
                // The disk keeps the order of writes, so the count never gets there before these.
                let _ = self.audit().flush().await;
            }
            self.mesh.storage().put(CONFLICTS_SEEN_KEY, &seen);
        }
    }
}

/// One detail, or several if the value is long.
pub(super) fn describe(Conflict { key, value, .. }: &Conflict) -> Vec<String> {
    const LOST: &str = "missed a forced switch and was overtaken";
    let Some(value) = value else { return vec![format!("the deletion of {key} {LOST}")] };
    let (form, text) = match str::from_utf8(value) {
        Ok(text) => ("", text.to_owned()),
        Err(_) => (" in Base64", BASE64_STANDARD.encode(value)),
    };
    let (mut parts, mut rest) = (Vec::new(), text.as_str());
    while !rest.is_empty() || parts.is_empty() {
        let part;
        (part, rest) = rest.split_at(rest.floor_char_boundary(VALUE_PART_BYTES_MAX));
        parts.push(part);
    }
    let detail = |(index, part)| {
        let place = match parts.len() {
            1 => String::new(),
            count => format!(", part {} of {count}", index + 1),
        };
        format!("a write to {key} {LOST}; its value{form}{place}: {part}")
    };
    parts.iter().enumerate().map(detail).collect()
}
