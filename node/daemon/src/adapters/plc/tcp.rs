//! The TCP connection under a session.
//!
//! The library's own tries only the first address of a name, waits for minutes on a host that does
//! not answer, and leaves Nagle's delay on.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use opcua::client::ConnectionSource;
use opcua::client::transport::{
    Connector, OutgoingMessage, SecureChannelState, StreamConnection, StreamConnector,
    TcpTransport, Transport, TransportConfiguration, TransportPollResult,
};
use opcua::core::comms::tcp_codec::TcpCodec;
use opcua::core::comms::url::hostname_port_from_url;
use opcua::core::constants::DEFAULT_OPC_UA_SERVER_PORT;
use opcua::crypto::SecurityPolicy;
use opcua::types::{
    ChannelSecurityToken, DateTime, DecodingOptions, EndpointDescription, Error, StatusCode,
};
use tokio::io::{ReadHalf, WriteHalf};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio_util::codec::FramedRead;

use super::dialer::OwnKey;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// The library's arithmetic overflows on a token that lasts for weeks.
const TOKEN_LIFETIME_MS_MAX: u32 = 3_600_000;

/// Always connects to this URL, whatever address the server advertises.
#[derive(Clone)]
pub struct Tcp {
    pub url: String,
    /// The library would look for it in a file.
    pub own: Option<Arc<OwnKey>>,
    /// Told by how many seconds the PLC's clock is ahead, at each opening and renewal.
    pub on_skew: Arc<dyn Fn(i64) + Send + Sync>,
}

impl ConnectionSource for Tcp {
    type Builder = Self;

    fn get_connector(&self, _advertised: &EndpointDescription) -> Result<Self, Error> {
        Ok(self.clone())
    }
}

impl Connector for Tcp {
    type Transport = OwnClockTransport;

    async fn connect(
        &self,
        channel: Arc<SecureChannelState>,
        outgoing: mpsc::Receiver<OutgoingMessage>,
        config: TransportConfiguration,
    ) -> Result<OwnClockTransport, Error> {
        if let Some(own) = &self.own {
            let mut secured = channel.secure_channel().write();
            secured.set_cert(Some(own.certificate.clone()));
            secured.set_private_key(Some(own.key.clone()));
        }
        let connector = StreamConnector::new(open, self.url.clone());
        let tcp = connector.connect(channel.clone(), outgoing, config).await?;
        Ok(OwnClockTransport { tcp, channel, dated: None, on_skew: self.on_skew.clone() })
    }

    fn default_endpoint(&self) -> EndpointDescription {
        self.url.as_str().into()
    }
}

/// Dates each token of the secure channel by this PC's clock, so that it is renewed on time however
/// wrong the PLC's clock is. The library's `ignore_clock_skew` would do that too, but it also
/// shifts every DateTime value that the PLC sends.
///
/// No request can come between a new token and its dating, since a session has only one thread.
pub struct OwnClockTransport {
    tcp: TcpTransport,
    channel: Arc<SecureChannelState>,
    dated: Option<DateTime>,
    on_skew: Arc<dyn Fn(i64) + Send + Sync>,
}

impl Transport for OwnClockTransport {
    async fn poll(&mut self) -> TransportPollResult {
        let polled = self.tcp.poll().await;
        let mut channel = self.channel.secure_channel().write();
        let (stated, now) = (channel.token_created_at(), DateTime::now());
        if channel.token_lifetime() > 0 && self.dated != Some(stated) {
            let token = ChannelSecurityToken {
                channel_id: channel.secure_channel_id(),
                token_id: channel.token_id(),
                created_at: *self.dated.insert(now),
                revised_lifetime: channel.token_lifetime().min(TOKEN_LIFETIME_MS_MAX),
            };
            channel.set_security_token(token);
            // The keys carry a date too. By a slow PLC's, they would be thrown away at the next
            // renewal, while the PLC still uses them.
            if channel.security_policy() != SecurityPolicy::None {
                channel.derive_keys();
            }
            if !stated.is_null() {
                (self.on_skew)(((stated - now).num_milliseconds() as f64 / 1e3).round() as i64);
            }
        }
        polled
    }

    fn connected_url(&self) -> &str {
        self.tcp.connected_url()
    }
}

async fn open(
    url: String,
    options: DecodingOptions,
) -> Result<StreamConnection<ReadHalf<TcpStream>, WriteHalf<TcpStream>>, Error> {
    let (host, port) = hostname_port_from_url(&url, DEFAULT_OPC_UA_SERVER_PORT)
        .map_err(|status| Error::new(status, "the URL is not valid"))?;
    let stream = (dial(format!("{host}:{port}")).await)
        .map_err(|error| Error::new(StatusCode::BadCommunicationError, error))?;
    let (reader, writer) = tokio::io::split(stream);
    Ok(StreamConnection::new(FramedRead::new(reader, TcpCodec::new(options)), writer, url))
}

async fn dial(address: String) -> io::Result<TcpStream> {
    let found = tokio::time::timeout(CONNECT_TIMEOUT, tokio::net::lookup_host(address)).await;
    let Ok(Ok(found)) = found.map(|found| found.map(Vec::from_iter)) else {
        return Err(io::Error::other("its host name does not resolve"));
    };
    let stream = tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(&found[..])).await??;
    stream.set_nodelay(true)?;
    Ok(stream)
}
