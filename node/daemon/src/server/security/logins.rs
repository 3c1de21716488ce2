//! Checks users' passwords, and knows who is logged in over which secure channel.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use opcua::nodes::DefaultTypeTree;
use opcua::server::authenticator::{
    AuthManager, Password, UserToken, user_pass_security_policy_id,
};
use opcua::server::diagnostics::NamespaceMetadata;
use opcua::server::node_manager::{NodeManager, NodeManagerBuilder, RequestContext, ServerContext};
use opcua::server::{ANONYMOUS_USER_TOKEN_ID, ServerEndpoint};
use opcua::types::{Error, NodeId, StatusCode, UserTokenPolicy, UserTokenType};
use plantmesh_core::audit::{Action, Audit, STRANGER};
use plantmesh_core::trust::{Account, Trust};
use tokio::sync::{Mutex, Semaphore, watch};

use crate::pki::password;

/// Further logins are refused as busy.
const WAITING_MAX: usize = 64;
/// After a wrong password, the next login with that name waits this long.
const FAILURE_PAUSE: Duration = Duration::from_secs(1);
/// Names share these, so that made-up names cost no memory.
const QUEUES: usize = 64;

#[derive(Clone)]
pub struct Logins(Arc<State>);

struct State {
    trust: Trust,
    audit: Audit,
    waiting: Semaphore,
    queues: [Arc<Mutex<()>>; QUEUES],
    hasher: RandomState,
    hashing: Mutex<()>,
    /// The tokens of the users who have logged in, for each open channel.
    channels: watch::Sender<BTreeMap<u32, BTreeSet<String>>>,
}

impl Logins {
    pub fn new(trust: Trust, audit: Audit) -> Logins {
        Logins(Arc::new(State {
            trust,
            audit,
            waiting: Semaphore::new(WAITING_MAX),
            queues: std::array::from_fn(|_| Arc::default()),
            hasher: RandomState::new(),
            hashing: Mutex::default(),
            channels: watch::Sender::default(),
        }))
    }

    pub fn observer(&self) -> impl NodeManagerBuilder + use<> {
        let logins = self.clone();
        move |_: ServerContext| Observer(logins)
    }

    /// Returns false if it is open already.
    pub fn open_channel(&self, channel: u32) -> bool {
        self.0.channels.send_if_modified(|channels| {
            !channels.contains_key(&channel) && channels.insert(channel, BTreeSet::new()).is_none()
        })
    }

    pub fn close_channel(&self, channel: u32) {
        self.0.channels.send_modify(|channels| _ = channels.remove(&channel));
    }

    /// Completes once a user of the channel is removed, or has another password.
    pub async fn revoked(&self, channel: u32) {
        let (mut users, mut channels) = (self.0.trust.changes(), self.0.channels.subscribe());
        let is_valid = |held: &String| {
            let account = held.split_once('/').and_then(|(name, _)| self.0.trust.account(name));
            account.is_some_and(|account| token(&account).0 == *held)
        };
        loop {
            let tokens = channels.borrow_and_update().get(&channel).cloned().unwrap_or_default();
            if !tokens.iter().all(is_valid) {
                return;
            }
            tokio::select! {
                () = users.next() => {}
                _ = channels.changed() => {}
            }
        }
    }
}

fn token(account: &Account) -> UserToken {
    UserToken(format!("{}/{}", account.user.name, hex::encode(account.salt)))
}

fn is_open(endpoint: &ServerEndpoint) -> bool {
    endpoint.user_token_ids.contains(ANONYMOUS_USER_TOKEN_ID)
}

#[async_trait]
impl AuthManager for Logins {
    fn user_token_policies(&self, endpoint: &ServerEndpoint) -> Vec<UserTokenPolicy> {
        if is_open(endpoint) {
            return vec![UserTokenPolicy::anonymous()];
        }
        vec![UserTokenPolicy {
            policy_id: user_pass_security_policy_id(endpoint),
            token_type: UserTokenType::UserName,
            security_policy_uri: endpoint.security_policy().to_uri().into(),
            ..UserTokenPolicy::default()
        }]
    }

    async fn authenticate_anonymous_token(&self, endpoint: &ServerEndpoint) -> Result<(), Error> {
        if is_open(endpoint) {
            return Ok(());
        }
        let detail = "a trusted client gave no user";
        self.0.audit.note_refusal(Action::new(STRANGER, "login-refused", detail));
        Err(Error::new(StatusCode::BadIdentityTokenRejected, detail))
    }

    async fn authenticate_username_identity_token(
        &self,
        _: &ServerEndpoint,
        name: &str,
        offered: &Password,
    ) -> Result<UserToken, Error> {
        let State { trust, audit, waiting, queues, hasher, hashing, .. } = &*self.0;
        let busy = |_| Error::new(StatusCode::BadServerTooBusy, "too many logins are waiting");
        let _place = waiting.try_acquire().map_err(busy)?;
        let turn = queues[hasher.hash_one(name) as usize % QUEUES].clone().lock_owned().await;
        let account = trust.account(name);
        let matches = {
            let (_alone, account, offered) =
                (hashing.lock().await, account.clone(), offered.clone());
            let check = move || password::matches(account.as_ref(), offered.get());
            tokio::task::spawn_blocking(check).await.unwrap_or(false)
        };
        let detail = match account {
            Some(account) if matches => return Ok(token(&account)),
            Some(_) => format!("a trusted client gave a wrong password for the user {name}"),
            // The name is left out, since it may be a password typed into the wrong field.
            None => "a trusted client named a user who does not exist".into(),
        };
        audit.note_refusal(Action::new(STRANGER, "login-refused", detail));
        tokio::spawn(async move { (tokio::time::sleep(FAILURE_PAUSE).await, drop(turn)) });
        Err(Error::new(StatusCode::BadUserAccessDenied, "wrong user or password"))
    }
}

/// It has no nodes. The library tells an authenticator nothing of the session, but asks every node
/// manager for its namespaces as soon as a session is activated.
struct Observer(Logins);

#[async_trait]
impl NodeManager for Observer {
    fn name(&self) -> &str {
        "logins"
    }

    fn owns_node(&self, _: &NodeId) -> bool {
        false
    }

    fn namespaces_for_user(&self, context: &RequestContext) -> Vec<NamespaceMetadata> {
        if !context.token.is_anonymous() {
            let channel = context.session.read_recursive().secure_channel_id();
            self.0.0.channels.send_if_modified(|channels| {
                channels.get_mut(&channel).is_some_and(|held| held.insert(context.token.0.clone()))
            });
        }
        Vec::new()
    }

    async fn init(&self, _: &mut DefaultTypeTree, _: ServerContext) {}
}
