//! One anonymous, unsecured session with a PLC.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use opcua::client::{Client, ClientBuilder, Session};
use opcua::types::{EndpointDescription, MessageSecurityMode, StatusCode, UserTokenType};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::tcp::Tcp;
use crate::adapters::NO_PKI_DIR;

/// How long a PLC keeps the session of a node that died. PLCs have few session slots.
const SESSION_TIMEOUT_MS: u32 = 10_000;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
const CLOSE_TIMEOUT: Duration = Duration::from_millis(500);

/// A response beyond these limits ends the connection. The library's defaults would end it on an
/// array of 1,001 items.
const MESSAGE_BYTES_MAX: usize = 16 << 20;
const ARRAY_LENGTH_MAX: usize = 1 << 20;
/// The smallest chunk that a server may choose.
const CHUNK_BYTES_MIN: usize = 8192;

pub struct Connection {
    pub session: Arc<Session>,
    /// Dropping the set ends the task, and with it the socket.
    event_loop: JoinSet<StatusCode>,
}

impl Connection {
    pub async fn open(url: &str) -> Result<Self> {
        let client = client()?;
        let (session, events) = (client.session_builder())
            .with_connector(Tcp(url.to_owned()))
            .connect_to_endpoint_directly(find_endpoint(&client, url).await?)?
            .build(client.certificate_store().clone())?;
        session.disable_reconnects();
        let mut event_loop = JoinSet::new();
        event_loop.spawn(events.run());
        tokio::select! {
            Some(ended) = event_loop.join_next() => bail!("{url} refused a session: {}", ended?),
            opened = timeout(ANSWER_TIMEOUT, session.wait_for_connection()) => {
                opened.map_err(|_| no_answer(url))?;
            }
        }
        Ok(Self { session, event_loop })
    }

    /// Frees the PLC's session slot at once, if the PLC still answers.
    pub async fn close(mut self) {
        tokio::select! {
            _ = self.event_loop.join_next() => {}
            _ = timeout(CLOSE_TIMEOUT, self.session.disconnect()) => {}
        }
    }
}

fn client() -> Result<Client> {
    ClientBuilder::new()
        .application_name("plantmesh")
        .application_uri("urn:plantmesh:client")
        .product_uri("urn:plantmesh")
        .session_name("plantmesh")
        .pki_dir(NO_PKI_DIR)
        .session_retry_limit(0)
        .session_timeout(SESSION_TIMEOUT_MS)
        .request_timeout(ANSWER_TIMEOUT)
        .max_message_size(MESSAGE_BYTES_MAX)
        .max_chunk_count(MESSAGE_BYTES_MAX / CHUNK_BYTES_MIN)
        .max_string_length(MESSAGE_BYTES_MAX)
        .max_byte_string_length(MESSAGE_BYTES_MAX)
        .max_array_length(ARRAY_LENGTH_MAX)
        .client()
        .map_err(|errors| anyhow!("cannot set up an OPC UA client: {}", errors.join("; ")))
}

async fn find_endpoint(client: &Client, url: &str) -> Result<EndpointDescription> {
    let asked = timeout(ANSWER_TIMEOUT, client.get_server_endpoints_from_url(Tcp(url.to_owned())));
    let offered = asked.await.map_err(|_| no_answer(url))?.map_err(|error| {
        anyhow!("cannot reach {url} ({error}); check the address, and that the PLC is on")
    })?;
    let is_open = |endpoint: &EndpointDescription| {
        endpoint.security_mode == MessageSecurityMode::None
            && endpoint.find_policy(UserTokenType::Anonymous).is_some()
    };
    let endpoint = offered.into_iter().find(is_open).with_context(|| {
        format!("{url} demands security or a user; allow security None and anonymous access on it")
    })?;
    Ok(EndpointDescription { endpoint_url: url.into(), ..endpoint })
}

fn no_answer(url: &str) -> anyhow::Error {
    anyhow!("{url} did not answer within {ANSWER_TIMEOUT:?}; check that its OPC UA server runs")
}
