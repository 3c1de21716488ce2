//! One session with a PLC, as secure as its source demands.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use opcua::client::transport::TransportPollResult;
use opcua::client::{Client, ClientBuilder, Session};
use opcua::types::{ByteString, EndpointDescription, MessageSecurityMode, NodeId};
use parking_lot::Mutex;
use plantmesh_core::plant::{Security, Source};
use plantmesh_core::report::describe_clock_skew;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::dialer::Dialer;
use super::handshake::{self, Handshake};
use super::tcp::Tcp;
use super::{offer, refusal};
use crate::adapters::NO_PKI_DIR;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
/// A small PLC takes seconds over one RSA operation.
const SECURE_STEP_TIMEOUT: Duration = Duration::from_secs(15);
const CLOSE_TIMEOUT: Duration = Duration::from_millis(500);

/// A response beyond these limits ends the connection. The library's defaults would end it on an
/// array of 1,001 items.
const MESSAGE_BYTES_MAX: usize = 16 << 20;
const ARRAY_LENGTH_MAX: usize = 1 << 20;
/// The smallest chunk that a server may choose.
const CHUNK_BYTES_MIN: usize = 8192;

/// Nothing is sent by itself: the PLC ends a session that makes no request for ten seconds.
pub struct Connection {
    pub session: Arc<Session>,
    token: NodeId,
    /// Dropping the set ends the task, and with it the socket.
    event_loop: JoinSet<()>,
}

impl Connection {
    /// Connects to `url`, one of the source's endpoints, with the source's security and user.
    ///
    /// An error names the cause and the cure, and may hold the PLC's text. Call it as often as you
    /// like: a password that the PLC has refused is not sent again for minutes.
    pub async fn open(dialer: &Dialer, source: &Source, url: &str) -> Result<Self> {
        let skew = Arc::new(Mutex::new(None));
        let on_skew = {
            let (skew, dialer, url) = (skew.clone(), dialer.clone(), url.to_owned());
            Arc::new(move |seconds| {
                *skew.lock() = Some(seconds);
                dialer.note_clock_skew(&url, seconds);
            })
        };
        let tcp = Tcp { url: url.to_owned(), own: None, on_skew };
        // The library panics on some malformed certificates.
        let opened = AssertUnwindSafe(Self::establish(dialer, source, tcp)).catch_unwind().await;
        let opened = opened.unwrap_or_else(|_| {
            Err(anyhow!("{url} sent a malformed message; check that it is an OPC UA server"))
        });
        opened.map_err(|error| match skew.lock().and_then(describe_clock_skew) {
            Some(skew) => anyhow!("{error:#} (note that {skew})"),
            None => error,
        })
    }

    async fn establish(dialer: &Dialer, source: &Source, tcp: Tcp) -> Result<Self> {
        let (client, url) = (client()?, &tcp.url.clone());
        let offered = discover(&client, &tcp).await?;
        let mut choice = offer::choose(url, &offered, source.security, source.user.is_some())?;
        let is_secured = !source.security.is_none();
        let presented = std::mem::take(&mut choice.endpoint.server_certificate);
        let judge = || dialer.judge(source, url, presented.as_ref());
        let (plc, withdrawn) =
            (is_secured || source.user.is_some()).then(judge).transpose()?.unzip();
        // From here on, the certificate that was judged is the only one in use.
        choice.endpoint.server_certificate =
            plc.as_ref().map_or(ByteString::null(), |plc| plc.as_byte_string());
        let login = dialer.login(source)?;
        let own = if is_secured { Some(dialer.own_key().await?) } else { None };
        let turn = dialer.turn_to_log_in(url, login.as_ref()).await?;

        let tcp = Tcp { own: own.clone(), ..tcp };
        let (session, _) = (client.session_builder())
            .with_connector(tcp.clone())
            .connect_to_endpoint_directly(choice.endpoint.clone())?
            .build(client.certificate_store().clone())?;
        let patience = patience(&choice.endpoint);
        let mut transport = (timeout(patience, session.channel().connect_no_retry(&tcp)).await)
            .map_err(|_| no_answer(url, patience))?
            .map_err(|error| refusal::of_channel(url, is_secured, error.status()))?;
        let mut event_loop = JoinSet::new();
        event_loop.spawn(async move {
            let carry = async {
                while !matches!(transport.poll().await, TransportPollResult::Closed(_)) {}
            };
            tokio::select! {
                () = carry => {}
                Some(()) = OptionFuture::from(withdrawn) => {}
            }
        });

        let handshake =
            Handshake { channel: session.channel(), choice: &choice, own: own.as_deref(), plc };
        let created = (handshake.create().await)
            .map_err(|error| refusal::of_session(url, is_secured, error.status()))?;
        let activated = handshake.activate(&created, login.as_ref()).await;
        let connection = Self { session, token: created.token, event_loop };
        let Err(status) = activated.map_err(|error| error.status()) else {
            turn.accepted();
            return Ok(connection);
        };
        let error = if refusal::is_of_login(status) {
            turn.refused(refusal::of_login(url, source, status))
        } else if login.is_some() && refusal::is_unanswered(status) {
            turn.unanswered(refusal::of_unanswered_login(url, status))
        } else {
            refusal::of_session(url, is_secured, status)
        };
        connection.close().await;
        Err(error)
    }

    /// Frees the PLC's session slot at once, if the PLC still answers.
    pub async fn close(mut self) {
        let channel = self.session.channel();
        let goodbye = async {
            handshake::close(channel, &self.token).await;
            channel.close_channel().await;
            self.event_loop.join_next().await
        };
        let _ = timeout(CLOSE_TIMEOUT, goodbye).await;
    }
}

/// The modes of a server's endpoints. It takes no session, and nothing vouches for the answer.
pub async fn offered_modes(url: &str) -> Result<Vec<Security>> {
    let tcp = Tcp { url: url.to_owned(), own: None, on_skew: Arc::new(|_| {}) };
    Ok(discover(&client()?, &tcp).await?.iter().filter_map(offer::mode).collect())
}

/// How long to wait for each step of connecting.
pub fn patience(endpoint: &EndpointDescription) -> Duration {
    match endpoint.security_mode {
        MessageSecurityMode::None => ANSWER_TIMEOUT,
        _ => SECURE_STEP_TIMEOUT,
    }
}

fn client() -> Result<Client> {
    ClientBuilder::new()
        .application_name("plantmesh")
        .application_uri(handshake::APPLICATION_URI)
        .pki_dir(NO_PKI_DIR)
        .session_retry_limit(0)
        .request_timeout(ANSWER_TIMEOUT)
        .max_message_size(MESSAGE_BYTES_MAX)
        .max_chunk_count(MESSAGE_BYTES_MAX / CHUNK_BYTES_MIN)
        .max_string_length(MESSAGE_BYTES_MAX)
        .max_byte_string_length(MESSAGE_BYTES_MAX)
        .max_array_length(ARRAY_LENGTH_MAX)
        .client()
        .map_err(|errors| anyhow!("cannot set up an OPC UA client: {}", errors.join("; ")))
}

async fn discover(client: &Client, tcp: &Tcp) -> Result<Vec<EndpointDescription>> {
    let url = &tcp.url;
    let asked = timeout(ANSWER_TIMEOUT, client.get_server_endpoints_from_url(tcp.clone())).await;
    asked.map_err(|_| no_answer(url, ANSWER_TIMEOUT))?.map_err(|error| {
        refusal::of_clock(url, error.status()).unwrap_or_else(|| {
            anyhow!("cannot reach {url} ({error}); check the address, and that the PLC is on")
        })
    })
}

fn no_answer(url: &str, patience: Duration) -> anyhow::Error {
    anyhow!("{url} did not answer within {patience:?}; check that its OPC UA server runs")
}
