//! The OPC UA client that keeps one source's tags up to date.
//!
//! Nothing is repaired: after any fault the session and its subscription are built afresh, which
//! also resolves the namespaces again and brings every value anew.

mod browse;
mod connection;
mod convert;
mod dialer;
mod handshake;
mod lockout;
mod offer;
mod refusal;
mod subscription;
mod tcp;
#[cfg(test)]
mod tests;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use opcua::client::Session;
use plantmesh_core::diagnostic::printable;
use plantmesh_core::plant::Source;
use plantmesh_core::tags::SourceTags;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};

pub use browse::{Progress, browse};
use connection::Connection;
pub use dialer::Dialer;

const BACK_OFF_MIN: Duration = Duration::from_millis(50);
const BACK_OFF_MAX: Duration = Duration::from_secs(1);

/// How soon to start over when the PLC refused every tag, as one that is still booting may.
const ALL_REFUSED_RETRY: Duration = Duration::from_secs(5);

/// Reads until the sender of `stop` is dropped, then closes the session.
pub async fn read(
    dialer: Dialer,
    source: Source,
    tags: Arc<SourceTags>,
    stop: oneshot::Receiver<Infallible>,
) {
    let mut connection = None;
    tokio::select! {
        () = read_for_ever(&dialer, &source, &tags, &mut connection) => {}
        _ = stop => {}
    }
    if let Some(connection) = connection {
        connection.close().await;
    }
}

/// The open connection is kept in `slot`, so that it can be closed when this is cancelled.
async fn read_for_ever(
    dialer: &Dialer,
    source: &Source,
    tags: &SourceTags,
    slot: &mut Option<Connection>,
) {
    let mut back_off = BACK_OFF_MIN;
    loop {
        let started = Instant::now();
        let ended = match Connection::open(dialer, source, &source.endpoint).await {
            Ok(connection) => follow(&slot.insert(connection).session, source, tags).await,
            Err(error) => Err(error),
        };
        if let Err(error) = ended {
            // The text may come from the PLC.
            tags.down(printable(&format!("{error:#}")));
        }
        if let Some(connection) = slot.take() {
            connection.close().await;
        }
        if started.elapsed() > BACK_OFF_MAX {
            back_off = BACK_OFF_MIN;
        }
        // The jitter keeps the nodes of a cell from all calling a starting PLC at once.
        sleep(back_off.mul_f64(rand::random_range(0.75..1.0))).await;
        back_off = BACK_OFF_MAX.min(back_off * 2);
    }
}

/// Subscribes and receives until a fault, or until it is time to ask for refused tags again.
async fn follow(session: &Session, source: &Source, tags: &SourceTags) -> Result<()> {
    let (subscription_id, granted) = subscription::create(session, source).await?;
    let all_refused = !source.tags.is_empty() && granted.refused.len() == source.tags.len();
    tags.connected(granted);
    let receiving = subscription::receive(session, subscription_id, tags);
    if all_refused {
        timeout(ALL_REFUSED_RETRY, receiving).await.unwrap_or(Ok(()))
    } else {
        receiving.await
    }
}
