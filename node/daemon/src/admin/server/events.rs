//! The event stream, as server-sent events.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::response::sse::{self, KeepAlive, Sse};
use axum::routing::get;
use futures_util::{StreamExt, stream};
use plantmesh_core::tokens::Role::Viewer;
use tokio::sync::Semaphore;

use super::access::Routes;
use super::{Api, Refusal};
use crate::admin::{EVENTS, EVENTS_KEEP_ALIVE};

const LISTENERS_MAX: usize = 64;

pub(super) fn routes() -> Routes<Api> {
    let places = Arc::new(Semaphore::new(LISTENERS_MAX));
    Routes::new().route(Viewer, EVENTS, get(move |api| listen(api, places)))
}

async fn listen(
    State(api): State<Api>,
    places: Arc<Semaphore>,
) -> Result<impl IntoResponse, Refusal> {
    let place = places.try_acquire_owned().map_err(|_| {
        Refusal::new(
            StatusCode::TOO_MANY_REQUESTS,
            format!(
                "this node has its limit of {LISTENERS_MAX} listeners; end one, or use another"
            ),
        )
    })?;
    // Polled only when the connection can take more, so a slow listener skips to the newest state.
    let news = stream::unfold((api.node.listen(), place), async |(mut listener, place)| {
        Some((stream::iter(listener.next().await), (listener, place)))
    });
    let events =
        news.flatten().map(|event| sse::Event::default().event(event.name()).json_data(event));
    Ok(Sse::new(events).keep_alive(KeepAlive::new().interval(EVENTS_KEEP_ALIVE)))
}
