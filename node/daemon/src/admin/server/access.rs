//! Who is calling, what each route lets them do, and the record of what they did.

use std::fmt::Display;
use std::sync::Arc;

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::extract::{DefaultBodyLimit, FromRequestParts, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::MethodRouter;
use futures_util::{StreamExt, stream};
use plantmesh_core::Node;
use plantmesh_core::audit::{Action, AuditError, STRANGER};
use plantmesh_core::tokens::{NAMELESS, Role, Token, Tokens};
use subtle::ConstantTimeEq;
use tokio::sync::Semaphore;

use super::{FATE_UNKNOWN, Refusal};
use crate::admin::USER_HEADER;

const NAME_BYTES_MAX: usize = 128;
/// Past this many changes under way, another waits for its turn.
const CHANGES_MAX: usize = 4096;

/// Routes that each state the role they need. There is no way to add one without.
pub(super) struct Routes<S>(Router<S>);

impl<S: Clone + Send + Sync + 'static> Routes<S> {
    pub(super) fn new() -> Self {
        Self(Router::new())
    }

    /// A path may be given again, with other methods and another role.
    pub(super) fn route(self, needed: Role, path: &str, methods: MethodRouter<S>) -> Self {
        let check = middleware::from_fn_with_state(needed, authorise);
        Self(self.0.route(path, methods.route_layer(check)))
    }

    pub(super) fn merge(self, other: Self) -> Self {
        Self(self.0.merge(other.0))
    }

    /// For the routes so far that have no limit of their own.
    pub(super) fn body_bytes_max(self, bytes: usize) -> Self {
        Self(self.0.layer(DefaultBodyLimit::max(bytes)))
    }

    pub(super) fn with_state<Outer>(self, state: S) -> Routes<Outer> {
        Routes(self.0.with_state(state))
    }

    /// Every request needs a credential, even to learn that its path does not exist.
    pub(super) fn guarded(self, node: Node, tokens: Tokens, own_token: &str) -> Router<S> {
        let changes = Arc::new(Semaphore::new(CHANGES_MAX));
        let gate = Arc::new(Gate { node, tokens, own_token: own_token.to_owned(), changes });
        let other_method = "this path takes another HTTP method";
        (self.0)
            .method_not_allowed_fallback(async move || {
                Refusal::new(StatusCode::METHOD_NOT_ALLOWED, other_method)
            })
            .fallback(async || {
                Refusal::new(StatusCode::NOT_FOUND, "the admin API has no such path")
            })
            .layer(middleware::from_fn_with_state(gate, authenticate))
    }
}

struct Gate {
    node: Node,
    tokens: Tokens,
    own_token: String,
    changes: Arc<Semaphore>,
}

/// Who sent a request. A handler takes it as an argument, before the body.
#[derive(Clone)]
pub(super) struct Caller {
    /// A mesh token's name or, with the node's own token, the user that the request names.
    pub name: String,
    pub role: Role,
    /// `None` for the node's own.
    token: Option<Arc<Token>>,
    gate: Arc<Gate>,
}

impl Caller {
    /// Records what the caller has done, and returns once the record is on disk.
    pub(super) async fn audit(&self, action: &str, detail: impl Display) -> Result<(), Refusal> {
        let action = Action::new(&self.name, action, detail.to_string());
        Ok(self.gate.node.audit().record(action).await?)
    }

    /// Passes the result of an attempt on, after auditing it unless it certainly changed nothing.
    pub(super) async fn audited<T>(
        &self,
        action: &str,
        detail: impl Display,
        result: Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        match &result {
            Ok(_) => self.audit(action, detail).await?,
            // The caller's first concern is the doubt, whatever becomes of the record.
            Err(Refusal { status: FATE_UNKNOWN, .. }) => {
                let _ = self.audit(action, format!("{detail} (may not have taken effect)")).await;
            }
            Err(_) => {}
        }
        result
    }

    /// As [`audit`](Caller::audit), for a write to the store. Fast writes are only counted.
    pub(super) async fn audit_write(&self, action: &str, key: &str) -> Result<(), Refusal> {
        let action = || Action::new(&self.name, action, key);
        Ok(self.gate.node.audit().record_write(&self.name, action).await?)
    }

    /// For a request whose content needs a higher role than its route does.
    pub(super) fn refuse_role(&self, fault: String) -> Refusal {
        self.gate.node.audit().note_refusal(Action::new(&self.name, "role-refused", &fault));
        Refusal::new(StatusCode::FORBIDDEN, fault)
    }

    /// Who to record as the author of a change, given the name that the request asks for.
    pub(super) fn author(&self, asked: Option<String>) -> Result<String, Refusal> {
        match asked.filter(|asked| *asked != self.name) {
            None => Ok(self.name.clone()),
            Some(asked) if self.token.is_none() => printable_name("author", asked.as_bytes()),
            Some(_) => Err(Refusal::bad_request(format!(
                "with the token {0}, the author is always {0}; leave the author out",
                self.name
            ))),
        }
    }
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        parts.extensions.get().cloned().ok_or_else(unknown_token)
    }
}

async fn authenticate(State(gate): State<Arc<Gate>>, mut request: Request, next: Next) -> Response {
    let caller = match identify(&gate, request.headers()).await {
        Ok(caller) => caller,
        Err(Unidentified::User(refusal)) => return refusal.into_response(),
        Err(Unidentified::Token(fault)) => {
            gate.note_refusal(STRANGER, "credential-refused", &request, fault);
            return ([(header::WWW_AUTHENTICATE, "Bearer")], unknown_token()).into_response();
        }
    };
    let token = caller.token.clone();
    request.extensions_mut().insert(caller);
    let Some(token) = token else { return next.run(request).await };
    // A request whose body is held back must not outlast its token either.
    let request = request.map(|body| match body.is_end_stream() {
        true => body,
        false => until_revoked(body, &gate.tokens, &token),
    });
    next.run(request).await.map(|body| match body.size_hint().exact() {
        Some(_) => body,
        None => until_revoked(body, &gate.tokens, &token),
    })
}

enum Unidentified {
    Token(&'static str),
    User(Refusal),
}

async fn identify(gate: &Arc<Gate>, headers: &HeaderMap) -> Result<Caller, Unidentified> {
    let (_, offered) = (headers.get(header::AUTHORIZATION))
        .and_then(|value| value.to_str().ok()?.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("Bearer"))
        .ok_or(Unidentified::Token("no token"))?;
    if offered.as_bytes().ct_eq(gate.own_token.as_bytes()).into() {
        let name = user(headers).map_err(Unidentified::User)?;
        return Ok(Caller { name, role: Role::Admin, token: None, gate: gate.clone() });
    }
    let token = gate.tokens.check(offered).await;
    let token = token.ok_or(Unidentified::Token("a wrong or revoked token"))?;
    let (name, role) = (token.name.clone(), token.role);
    Ok(Caller { name, role, token: Some(token), gate: gate.clone() })
}

/// No token's name has an `@`, so the audit log cannot confuse the two.
fn user(headers: &HeaderMap) -> Result<String, Refusal> {
    match headers.get(USER_HEADER).map(|user| user.as_bytes()) {
        None => Ok(NAMELESS.to_owned()),
        Some(user) if user.contains(&b'@') => printable_name("user", user),
        Some(_) => Err(Refusal::bad_request(format!("write {USER_HEADER} as USER@HOST"))),
    }
}

/// It then ends with an error, so that nobody takes the part for the whole.
fn until_revoked(body: Body, tokens: &Tokens, token: &Arc<Token>) -> Body {
    let start = Some((body.into_data_stream(), tokens.clone(), token.clone()));
    let chunks = stream::unfold(start, async |state| {
        let (mut chunks, tokens, token) = state?;
        tokio::select! {
            biased;
            () = tokens.revoked(&token) => {
                Some((Err(axum::Error::new("the token was revoked")), None))
            }
            chunk = chunks.next() => Some((chunk?, Some((chunks, tokens.clone(), token.clone())))),
        }
    });
    Body::from_stream(chunks.fuse())
}

async fn authorise(
    State(needed): State<Role>,
    Caller { name, role, gate, .. }: Caller,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    if role < needed {
        let fault =
            format!("this needs the role {needed}, and the token {name} has the role {role}");
        gate.note_refusal(&name, "role-refused", &request, &fault);
        let cure = format!("`plantmesh token create NAME --role {needed}`");
        let message = format!("{fault}; an admin makes another with {cure}");
        return Err(Refusal::new(StatusCode::FORBIDDEN, message));
    }
    if request.method().is_safe() {
        return Ok(next.run(request).await);
    }
    // In a task of its own, or a caller could hang up between a change and its audit event.
    let turn = gate.changes.clone().acquire_owned().await;
    let change = tokio::spawn(async move { (next.run(request).await, drop(turn)).0 });
    change.await.map_err(|panic| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, panic))
}

impl Gate {
    fn note_refusal(&self, actor: &str, action: &str, request: &Request, fault: &str) {
        // What follows `/api/NAME` is the caller's own text, and might be a token sent by mistake.
        let path = request.uri().path().strip_prefix("/api/").unwrap_or_default();
        let subject = path.split('/').next().filter(|it| it.len() < 16).unwrap_or_default();
        let verb = if request.method().is_safe() { "reading" } else { "changing" };
        let detail = format!("{verb} /api/{subject}: {fault}");
        self.node.audit().note_refusal(Action::new(actor, action, detail));
    }
}

impl From<AuditError> for Refusal {
    fn from(error: AuditError) -> Refusal {
        Refusal::new(FATE_UNKNOWN, error)
    }
}

fn printable_name(what: &str, name: &[u8]) -> Result<String, Refusal> {
    let name = str::from_utf8(name).unwrap_or_default();
    if !(1..=NAME_BYTES_MAX).contains(&name.len()) || name.contains(char::is_control) {
        return Err(Refusal::bad_request(format!(
            "the {what} must be 1 to {NAME_BYTES_MAX} bytes of printable text"
        )));
    }
    Ok(name.to_owned())
}

fn unknown_token() -> Refusal {
    Refusal::new(
        StatusCode::UNAUTHORIZED,
        "the admin token is missing, wrong or revoked; send `Authorization: Bearer TOKEN`, with \
         one from `plantmesh token create`, or the content of admin.token in this node's data \
         directory",
    )
}
