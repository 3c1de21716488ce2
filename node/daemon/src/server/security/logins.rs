//! Checks users' passwords, and knows who is logged in over which secure channel.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use opcua::nodes::DefaultTypeTree;
use opcua::server::authenticator::{
    AuthManager, Password, UserToken, user_pass_security_policy_id,
};
use opcua::server::diagnostics::NamespaceMetadata;
use opcua::server::node_manager::{NodeManager, NodeManagerBuilder, RequestContext, ServerContext};
use opcua::server::{ANONYMOUS_USER_TOKEN_ID, ServerEndpoint};
use opcua::types::{
    Error, MessageSecurityMode, NodeId, StatusCode, UserTokenPolicy, UserTokenType,
};
use plantmesh_core::Node;
use plantmesh_core::audit::{Action, STRANGER};
use plantmesh_core::security_groups::KeyCaller;
use plantmesh_core::trust::{Account, Certificate, Trust};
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
    node: Node,
    waiting: Semaphore,
    queues: [Arc<Mutex<()>>; QUEUES],
    hasher: RandomState,
    hashing: Mutex<()>,
    channels: watch::Sender<BTreeMap<u32, Channel>>,
    sessions: parking_lot::Mutex<BTreeMap<u32, Session>>,
}

struct Session {
    alive: Weak<dyn Any + Send + Sync>,
    is_anonymous: bool,
}

/// One that is open, and has passed the gate with a certificate. The relay has it encrypted.
#[derive(Clone, Default)]
struct Channel {
    application_uri: Option<String>,
    /// Of the users who have logged in.
    tokens: BTreeSet<String>,
    is_barred: bool,
}

impl Logins {
    pub fn new(trust: Trust, node: Node) -> Logins {
        Logins(Arc::new(State {
            trust,
            node,
            waiting: Semaphore::new(WAITING_MAX),
            queues: std::array::from_fn(|_| Arc::default()),
            hasher: RandomState::new(),
            hashing: Mutex::default(),
            channels: watch::Sender::default(),
            sessions: parking_lot::Mutex::default(),
        }))
    }

    pub fn observer(&self) -> impl NodeManagerBuilder + use<> {
        let logins = self.clone();
        move |_: ServerContext| Observer(logins)
    }

    /// Returns false if it is open already.
    pub fn open_channel(&self, channel: u32, certificate: &Certificate) -> bool {
        let new = Channel { application_uri: certificate.uri.clone(), ..Channel::default() };
        self.0.channels.send_if_modified(|channels| {
            !channels.contains_key(&channel) && channels.insert(channel, new).is_none()
        })
    }

    pub fn close_channel(&self, channel: u32) {
        self.0.channels.send_modify(|channels| _ = channels.remove(&channel));
    }

    /// Completes, with the reason, once the channel must end.
    pub async fn revoked(&self, channel: u32) -> &'static str {
        let (mut users, mut channels) = (self.0.trust.changes(), self.0.channels.subscribe());
        loop {
            let open = channels.borrow_and_update().get(&channel).cloned().unwrap_or_default();
            if open.is_barred {
                return "a session with subscriptions cannot gain or lose its user; open a new one";
            }
            if open.tokens.iter().any(|held| self.account(held).is_none()) {
                return "the user is removed, or has a new password";
            }
            tokio::select! {
                () = users.next() => {}
                _ = channels.changed() => {}
            }
        }
    }

    /// It goes by the channel, since the library lets a session move to one without security.
    pub fn key_caller(&self, context: &RequestContext) -> KeyCaller {
        let channel = context.session.read_recursive().secure_channel_id();
        let channels = self.0.channels.borrow();
        let channel = channels.get(&channel).filter(|_| is_secured(context));
        KeyCaller {
            is_encrypted: channel.is_some(),
            application_uri: channel.and_then(|channel| channel.application_uri.clone()),
            user: self.account(&context.token.0).map(|account| account.user),
        }
    }

    /// Whether the session has subscriptions, and has just gained or lost its user. The library
    /// would go on delivering tags to one that has none, even after that user is removed.
    fn takes_subscriptions_across(&self, context: &RequestContext) -> bool {
        let (id, is_anonymous) = (context.session_id, context.token.is_anonymous());
        let mut sessions = self.0.sessions.lock();
        sessions.retain(|_, session| session.alive.strong_count() > 0);
        let has_changed = sessions.get(&id).is_some_and(|it| it.is_anonymous != is_anonymous);
        if has_changed && context.subscriptions.get_session_subscriptions(id).is_some() {
            return true;
        }
        let alive = Arc::downgrade(&context.session);
        sessions.insert(id, Session { alive, is_anonymous });
        false
    }

    /// `None` if the user is removed, or has another password by now.
    fn account(&self, held: &str) -> Option<Account> {
        let account = self.0.trust.account(held.split_once('/')?.0)?;
        (token(&account).0 == held).then_some(account)
    }

    /// The library does not say which client asks, so every trusted one is let in, to no tags.
    fn admits_anonymous(&self, endpoint: &ServerEndpoint) -> bool {
        is_open(endpoint) || self.0.node.security_groups().has_allowed_callers()
    }
}

/// A session with a certificate and no user is only for the key service.
pub fn check_may_read(context: &RequestContext) -> Result<(), StatusCode> {
    match context.token.is_anonymous() && is_secured(context) {
        true => Err(StatusCode::BadUserAccessDenied),
        false => Ok(()),
    }
}

/// As the session was created.
fn is_secured(context: &RequestContext) -> bool {
    context.session.read_recursive().message_security_mode() != MessageSecurityMode::None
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
        let user = (!is_open(endpoint)).then(|| UserTokenPolicy {
            policy_id: user_pass_security_policy_id(endpoint),
            token_type: UserTokenType::UserName,
            security_policy_uri: endpoint.security_policy().to_uri().into(),
            ..UserTokenPolicy::default()
        });
        let anonymous = self.admits_anonymous(endpoint).then(UserTokenPolicy::anonymous);
        user.into_iter().chain(anonymous).collect()
    }

    async fn authenticate_anonymous_token(&self, endpoint: &ServerEndpoint) -> Result<(), Error> {
        if self.admits_anonymous(endpoint) {
            return Ok(());
        }
        let detail = "a trusted client gave no user";
        self.0.node.audit().note_refusal(Action::new(STRANGER, "login-refused", detail));
        Err(Error::new(StatusCode::BadIdentityTokenRejected, detail))
    }

    async fn authenticate_username_identity_token(
        &self,
        _: &ServerEndpoint,
        name: &str,
        offered: &Password,
    ) -> Result<UserToken, Error> {
        let State { trust, node, waiting, queues, hasher, hashing, .. } = &*self.0;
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
        node.audit().note_refusal(Action::new(STRANGER, "login-refused", detail));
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
        let (channel, token) =
            (context.session.read_recursive().secure_channel_id(), &context.token);
        let is_barred = is_secured(context) && self.0.takes_subscriptions_across(context);
        self.0.0.channels.send_if_modified(|channels| {
            channels.get_mut(&channel).is_some_and(|open| {
                open.is_barred |= is_barred;
                is_barred || !token.is_anonymous() && open.tokens.insert(token.0.clone())
            })
        });
        Vec::new()
    }

    async fn init(&self, _: &mut DefaultTypeTree, _: ServerContext) {}
}
