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
    TcpTransport, TransportConfiguration,
};
use opcua::core::comms::tcp_codec::TcpCodec;
use opcua::core::comms::url::hostname_port_from_url;
use opcua::core::constants::DEFAULT_OPC_UA_SERVER_PORT;
use opcua::types::{DecodingOptions, EndpointDescription, Error, StatusCode};
use tokio::io::{ReadHalf, WriteHalf};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio_util::codec::FramedRead;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// Always connects to this URL, whatever address the server advertises.
#[derive(Clone)]
pub struct Tcp(pub String);

impl ConnectionSource for Tcp {
    type Builder = Self;

    fn get_connector(&self, _advertised: &EndpointDescription) -> Result<Self, Error> {
        Ok(self.clone())
    }
}

impl Connector for Tcp {
    type Transport = TcpTransport;

    async fn connect(
        &self,
        channel: Arc<SecureChannelState>,
        outgoing: mpsc::Receiver<OutgoingMessage>,
        config: TransportConfiguration,
    ) -> Result<TcpTransport, Error> {
        StreamConnector::new(open, self.0.clone()).connect(channel, outgoing, config).await
    }

    fn default_endpoint(&self) -> EndpointDescription {
        self.0.as_str().into()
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
    let stream = tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await??;
    stream.set_nodelay(true)?;
    Ok(stream)
}
