//! Admin tokens: who may use the admin API, and in which role.
//!
//! A token is a record in the shared store, written once and deleted by its revocation. The
//! deletion alone would miss a token of the same name made beyond a partition, and would not tell
//! who has heard of it. So each node also saves what it knows to be revoked, states that to the
//! others, and adopts all that they state. Revocations only add up, so no merge takes one back.

mod role;
mod spread;
mod table;

use std::sync::Arc;
use std::time::Duration;

use plantmesh_mesh::host::Lane;
use plantmesh_mesh::store::{Store, StoreError};
use plantmesh_mesh::{Mesh, StorageError};
pub use role::Role;
use serde::{Deserialize, Serialize};
use spread::{Statement, Statements};
use table::{Record, Table};
use tokio::sync::{Mutex, watch};

use crate::diagnostic::quoted;
use crate::{Date, audit};

/// The actor of a request that has a node's own token, and names no user.
pub const NAMELESS: &str = "admin.token";
/// Revoked ones count, since every node remembers them for good.
const NAMES_MAX: usize = 1000;
const NAME_BYTES_MAX: usize = 64;
/// In the store, before a token's id.
const PREFIX: &str = "system/tokens/";
/// In this node's own storage.
const REVOKED_KEY: &str = "tokens/revoked";

/// All that may be shown of a token.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Token {
    /// Tells two tokens of one name apart. It is no secret.
    pub id: String,
    pub name: String,
    pub role: Role,
    pub creator: String,
    /// RFC 3339, by the clock of the node that made it.
    pub created: String,
}

#[derive(Debug, thiserror::Error)]
pub enum TokenError {
    #[error(
        "a token's name has 1 to {NAME_BYTES_MAX} letters (A to Z), digits, `-`, `_` and `.`, and \
         starts with a letter or digit"
    )]
    Name,
    #[error("the audit log uses the name {0} for another actor; choose a different one")]
    Reserved(String),
    #[error(
        "there is a token {0} already; choose another name, or first `plantmesh token revoke {0}`"
    )]
    Exists(String),
    #[error("this node knows no token {}; `plantmesh token list` shows all", quoted(.0))]
    Absent(String),
    #[error(
        "tokens have had {NAMES_MAX} different names, which is the limit; use the name of a \
         revoked one again{}",
        .0.as_ref().map(|name| format!(", such as {name}")).unwrap_or_default()
    )]
    Full(Option<String>),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// This node's copy of the mesh's tokens.
#[derive(Clone)]
pub struct Tokens(Arc<Service>);

struct Service {
    mesh: Mesh,
    store: Store,
    table: watch::Sender<Table>,
    statements: watch::Sender<Statements>,
    has_caught_up: watch::Sender<bool>,
    /// Held from the look at a name until its record is written.
    changing: Mutex<()>,
}

impl Tokens {
    pub fn start(mesh: &Mesh) -> Result<Tokens, StorageError> {
        let revoked = mesh.storage().take(REVOKED_KEY)?.unwrap_or_default();
        let service = Arc::new(Service {
            mesh: mesh.clone(),
            store: mesh.store().with_system_keys(),
            table: watch::Sender::new(Table::remembering(revoked)),
            statements: watch::Sender::default(),
            has_caught_up: watch::Sender::new(false),
            changing: Mutex::default(),
        });
        service.read_store();
        let host = mesh.host();
        host.spawn(Lane::Background, service.clone().follow_store());
        host.spawn(Lane::Background, service.clone().follow_statements());
        host.spawn(Lane::Background, service.clone().save_and_state());
        host.spawn(Lane::Background, service.clone().delete_revoked_records());
        host.spawn(Lane::Background, service.clone().catch_up());
        Ok(Tokens(service))
    }

    /// The valid token that `offered` is, by this node's copy. It waits only just after a start,
    /// until the live nodes have told this one what it missed.
    pub async fn check(&self, offered: &str) -> Option<Arc<Token>> {
        let (id, hash) = table::parse(offered)?;
        self.0.caught_up().await;
        self.0.table.borrow().check(id, &hash)
    }

    /// Completes once this node refuses the token.
    pub async fn revoked(&self, token: &Token) {
        let _ = self.0.table.subscribe().wait_for(|table| !table.is_valid(&token.id)).await;
    }

    /// The valid tokens in this node's copy, by name.
    pub async fn list(&self) -> Vec<Token> {
        self.0.caught_up().await;
        let table = self.0.table.borrow();
        let mut tokens = Vec::from_iter(table.valid().map(|record| Token::clone(&record.token)));
        tokens.sort_by(|a, b| a.name.cmp(&b.name));
        tokens
    }

    /// Also returns the text that its holder sends, which is stored nowhere.
    pub async fn create(
        &self,
        name: &str,
        role: Role,
        creator: &str,
    ) -> Result<(Token, String), TokenError> {
        check_name(name)?;
        let _turn = self.0.changing.lock().await;
        self.0.freshen().await?;
        let generation = self.0.table.borrow().next_generation(name)?;
        let host = self.0.mesh.host();
        let (id, hash, text) = table::mint(host.random_bytes(), host.random_bytes());
        let token = Token {
            id,
            name: name.into(),
            role,
            creator: creator.into(),
            created: Date::from(host.clock.wall()).into(),
        };
        let record = Record { token: Arc::new(token.clone()), generation, hash };
        let record = serde_json::to_vec(&record).expect("it has no map");
        self.0.store.put(&format!("{PREFIX}{}", token.id), record.into()).await?;
        self.0.read_store();
        Ok((token, text))
    }

    /// Waits for the live nodes to accept the token, and names the nodes that may not yet.
    pub async fn confirm_creation(&self, token: &Token) -> Vec<String> {
        self.0.unconfirmed(|statement| statement.valid.contains(&token.id)).await
    }

    /// Revokes every token of that name, and returns how many this node knew: none if the name
    /// was revoked before.
    pub async fn revoke(&self, name: &str) -> Result<usize, TokenError> {
        let _turn = self.0.changing.lock().await;
        self.0.freshen().await?;
        let (records, was_revoked) = {
            let table = self.0.table.borrow();
            let named = table.valid().filter(|record| record.token.name == name);
            (Vec::from_iter(named.cloned()), table.revoked().contains_key(name))
        };
        let Some(newest) = records.iter().max_by_key(|record| record.generation) else {
            return if was_revoked { Ok(0) } else { Err(TokenError::Absent(name.into())) };
        };
        for record in &records {
            let deleted = self.0.store.delete(&format!("{PREFIX}{}", record.token.id)).await;
            // A deletion that only this node has would leave it no token to revoke again.
            if deleted.as_ref().err().is_none_or(StoreError::is_fate_unknown) {
                self.0.table.send_if_modified(|table| table.revoke(name, newest.generation));
            }
            deleted?;
        }
        Ok(records.len())
    }

    /// Waits for the live nodes to refuse the name for good, and names the nodes that may not yet.
    pub async fn confirm_revocation(&self, name: &str) -> Vec<String> {
        let generation = self.0.table.borrow().revoked().get(name).copied();
        let refuses = |statement: &Statement| statement.revoked.get(name).copied() >= generation;
        self.0.unconfirmed(refuses).await
    }
}

impl Service {
    async fn caught_up(&self) {
        if !*self.has_caught_up.borrow() {
            let _ = self.has_caught_up.subscribe().wait_for(|has| *has).await;
        }
    }

    /// Needs the quorum if tokens are strong keys.
    async fn freshen(&self) -> Result<(), StoreError> {
        self.caught_up().await;
        self.store.list(PREFIX).await?;
        self.read_store();
        Ok(())
    }

    fn read_store(&self) {
        // Read under the table's lock, so that an older reading never replaces a newer one.
        self.table.send_if_modified(|table| {
            let values = self.store.list_local(PREFIX).into_values();
            table.set_records(values.filter_map(|value| serde_json::from_slice(&value).ok()))
        });
    }

    async fn follow_store(self: Arc<Self>) {
        let mut changes = self.store.watch(PREFIX);
        loop {
            self.read_store();
            changes.next().await;
            while futures_util::FutureExt::now_or_never(changes.next()).is_some() {}
        }
    }

    /// For the records that the revoking node could not see. A backup then holds them no longer.
    async fn delete_revoked_records(self: Arc<Self>) {
        const RETRY_PAUSE: Duration = Duration::from_secs(2);
        let mut table = self.table.subscribe();
        while table.wait_for(|table| table.revoked_ids().next().is_some()).await.is_ok() {
            // The revoking node's own deletion is usually on its way.
            self.mesh.host().clock.sleep(RETRY_PAUSE).await;
            let ids = Vec::from_iter(table.borrow().revoked_ids().cloned());
            for id in ids {
                if self.store.delete(&format!("{PREFIX}{id}")).await.is_err() {
                    break;
                }
            }
        }
    }
}

fn check_name(name: &str) -> Result<(), TokenError> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.');
    if name.len() > NAME_BYTES_MAX
        || !name.starts_with(|c: char| c.is_ascii_alphanumeric())
        || !name.chars().all(is_allowed)
    {
        return Err(TokenError::Name);
    }
    let taken = [NAMELESS, audit::SYSTEM, audit::STRANGER];
    match taken.iter().any(|taken| taken.eq_ignore_ascii_case(name)) {
        true => Err(TokenError::Reserved(name.into())),
        false => Ok(()),
    }
}
