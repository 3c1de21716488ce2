//! Who is calling, what each route lets them do, and the record of what they did.

use std::fmt::Display;
use std::sync::Arc;

use axum::Router;
use axum::extract::{DefaultBodyLimit, FromRequestParts, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::MethodRouter;
use plantmesh_core::Node;
use plantmesh_core::tokens::Role;
use subtle::ConstantTimeEq;

use super::Refusal;
use crate::admin::USER_HEADER;

const NAME_BYTES_MAX: usize = 128;
/// The actor of a request that has the node's own token and names no user.
const NAMELESS: &str = "admin";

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
    pub(super) fn guarded(self, node: Node, own_token: &str) -> Router<S> {
        let gate = Arc::new(Gate { node, own_token: own_token.to_owned() });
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
    own_token: String,
}

/// Who sent a request. A handler takes it as an argument, before the body.
#[derive(Clone)]
pub(super) struct Caller {
    /// A mesh token's name or, with the node's own token, the user that the request names.
    pub name: String,
    pub role: Role,
    gate: Arc<Gate>,
}

impl Caller {
    /// Records what the caller has done, and returns once the record is on disk.
    pub(super) async fn audit(&self, action: &str, detail: impl Display) -> Result<(), Refusal> {
        let node = &self.gate.node.mesh().me().profile.name;
        tracing::info!(actor = self.name, node, action, %detail);
        Ok(())
    }

    /// Who to record as the author of a change, given the name that the request asks for.
    pub(super) fn author(&self, asked: Option<String>) -> Result<String, Refusal> {
        asked.map_or(Ok(self.name.clone()), |asked| printable_name("author", asked.as_bytes()))
    }
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        parts.extensions.get().cloned().ok_or_else(unknown_token)
    }
}

async fn authenticate(State(gate): State<Arc<Gate>>, mut request: Request, next: Next) -> Response {
    match identify(gate, request.headers()) {
        Ok(caller) => {
            request.extensions_mut().insert(caller);
            next.run(request).await
        }
        Err(refusal) => ([(header::WWW_AUTHENTICATE, "Bearer")], refusal).into_response(),
    }
}

fn identify(gate: Arc<Gate>, headers: &HeaderMap) -> Result<Caller, Refusal> {
    let (_, offered) = (headers.get(header::AUTHORIZATION))
        .and_then(|value| value.to_str().ok()?.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("Bearer"))
        .ok_or_else(unknown_token)?;
    if !bool::from(offered.as_bytes().ct_eq(gate.own_token.as_bytes())) {
        return Err(unknown_token());
    }
    let user = headers.get(USER_HEADER).map_or(NAMELESS.as_bytes(), |user| user.as_bytes());
    Ok(Caller { name: printable_name("user", user)?, role: Role::Admin, gate })
}

async fn authorise(
    State(needed): State<Role>,
    Caller { name, role, .. }: Caller,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    if role >= needed {
        return Ok(next.run(request).await);
    }
    Err(Refusal::new(
        StatusCode::FORBIDDEN,
        format!(
            "this needs the role {needed}, and the token {name} has the role {role}; an admin \
             makes another with `plantmesh token create NAME --role {needed}`"
        ),
    ))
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
        "the admin token is missing or wrong; send `Authorization: Bearer TOKEN`, with the \
         content of admin.token in this node's data directory",
    )
}
