//! How nodes tell one another which tokens they accept and refuse.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select_all;
use plantmesh_mesh::documents::{Entries, Serial, Shelf};
use plantmesh_mesh::{Member, NodeId};
use serde::{Deserialize, Serialize};

use super::table::Revoked;
use super::{REVOKED_KEY, Service};

const ENTRY: &str = "statement";
/// How long a node that gossip still hears has to confirm.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct Statement {
    /// The ids that the node accepts.
    pub valid: BTreeSet<String>,
    /// It is on the node's disk, unless that has failed.
    pub revoked: Revoked,
}

/// Each member's latest, with the run that made it. Its revocations are in the table already.
pub(super) type Statements = BTreeMap<NodeId, (u64, Statement)>;

fn shelf(node: NodeId) -> Shelf {
    Shelf { name: format!("tokens/{node}"), keep: 1, durable: false, owner: Some(node) }
}

impl Service {
    /// Each statement is a document of its own, so none has a history.
    pub(super) async fn save_and_state(self: Arc<Self>) {
        let (mesh, mut table) = (&self.mesh, self.table.subscribe());
        let mut saved = Revoked::new();
        for number in 0.. {
            let statement = {
                let table = table.borrow_and_update();
                let valid = table.valid().map(|record| record.token.id.clone()).collect();
                Statement { valid, revoked: table.revoked().clone() }
            };
            if saved != statement.revoked {
                saved.clone_from(&statement.revoked);
                // The others must hear of it even so, and will remind this node after a restart.
                let _ = mesh.storage().put(REVOKED_KEY, &saved).or_fault().await;
            }
            let text = serde_json::to_vec(&statement).expect("its map has text keys");
            let entries = Entries::from([(ENTRY.into(), text.into())]);
            let serial = Serial(mesh.boot(), number);
            if let Err(error) = mesh.documents().put(&shelf(mesh.me().id()), serial, entries) {
                tracing::warn!(%error, "cannot tell the other nodes which tokens are revoked");
            }
            if table.changed().await.is_err() {
                return;
            }
        }
    }

    pub(super) async fn follow_statements(self: Arc<Self>) {
        let (documents, mut roster) = (self.mesh.documents(), self.mesh.roster());
        loop {
            let members = Vec::from_iter(roster.borrow_and_update().members().map(Member::id));
            let mut news = Vec::from_iter(members.iter().map(|id| documents.watch(&shelf(*id))));
            let read = |id: &NodeId| {
                let (Serial(boot, _), entries) = documents.read(&shelf(*id)).pop()?;
                Some((*id, (boot, serde_json::from_slice(entries.get(ENTRY)?).ok()?)))
            };
            let statements: Statements = members.iter().filter_map(read).collect();
            self.table.send_if_modified(|table| {
                let revoked = statements.values().flat_map(|(_, statement)| &statement.revoked);
                revoked.filter(|(name, generation)| table.revoke(name, **generation)).count() > 0
            });
            self.statements.send_replace(statements);
            let any_news = async {
                select_all(news.iter_mut().map(|shelf| Box::pin(shelf.changed()))).await.0
            };
            tokio::select! {
                biased;
                Ok(()) = roster.changed() => {}
                Ok(()) = any_news, if !members.is_empty() => {}
                else => return,
            }
        }
    }

    /// A node that starts has an old copy. It goes by that only if no other node tells it better.
    pub(super) async fn catch_up(self: Arc<Self>) {
        // With strong keys, all nodes' copies may be behind until they have a leader.
        let _ = self.store.list(super::PREFIX).await;
        self.read_store();
        let is_known_here = |statement: &Statement| {
            let table = self.table.borrow();
            statement.valid.iter().all(|id| table.is_valid(id))
        };
        self.unconfirmed(is_known_here).await;
        self.has_caught_up.send_replace(true);
    }

    /// Waits until the present run of every live member has stated what `confirms` looks for.
    /// Returns the names of the members that have not.
    pub(super) async fn unconfirmed(&self, confirms: impl Fn(&Statement) -> bool) -> Vec<String> {
        let (mut statements, mut table) = (self.statements.subscribe(), self.table.subscribe());
        let (mut peers, mut roster) = (self.mesh.peers(), self.mesh.roster());
        let mut patience = self.mesh.host().clock.sleep(PATIENCE);
        let mut is_overdue = false;
        loop {
            {
                let (peers, roster) = (peers.borrow().clone(), roster.borrow().clone());
                let stated = statements.borrow();
                let has_confirmed = |id| {
                    let is_present = |boot: u64| peers.boot(id).is_none_or(|now| boot >= now);
                    stated.get(&id).is_some_and(|(boot, it)| is_present(*boot) && confirms(it))
                };
                let missing = Vec::from_iter(roster.members().filter(|m| !has_confirmed(m.id())));
                if is_overdue || missing.iter().all(|member| peers.is_dead(member.id())) {
                    let names = missing.iter().map(|member| member.profile.name.clone());
                    return Vec::from_iter(BTreeSet::from_iter(names));
                }
            }
            tokio::select! {
                biased;
                () = &mut patience => is_overdue = true,
                Ok(()) = statements.changed() => {}
                Ok(()) = table.changed() => {}
                Ok(()) = peers.changed() => {}
                Ok(()) = roster.changed() => {}
            }
        }
    }
}
