//! Mutual TLS with raw public keys. TLS proves that each side owns its key, without any dates;
//! whether that key is welcome is decided next, in the handshake, where a refusal can say why.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn::{Connection, TransportConfig, VarInt};
use rustls::client::AlwaysResolvesClientRawPublicKeys;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{AlwaysResolvesServerRawPublicKeys, NoServerSessionStorage};
use rustls::{DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};

use super::Identity;
use crate::PublicKey;

/// Both the application protocol and the server name.
pub(super) const PROTOCOL: &str = "plantmesh";
/// How an Ed25519 SubjectPublicKeyInfo begins (RFC 8410).
const ED25519_PREFIX: [u8; 12] = [0x30, 0x2a, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 3, 0x21, 0];
/// QUIC's retries back off for as long as a link is cut, so after a longer cut a new connection
/// is quicker than the old one.
const IDLE_TIMEOUT_MS: u32 = 3000;

/// An endpoint that dials, and accepts too if it is to `listen`.
pub(super) fn endpoint(
    identity: &Identity,
    address: SocketAddr,
    listen: bool,
) -> io::Result<quinn::Endpoint> {
    let (mut server, mut client) = configs(identity).map_err(io::Error::other)?;
    let mut transport = TransportConfig::default();
    transport
        .max_idle_timeout(Some(VarInt::from_u32(IDLE_TIMEOUT_MS).into()))
        .keep_alive_interval((!listen).then_some(Duration::from_secs(1)))
        .initial_rtt(Duration::from_millis(10))
        .max_concurrent_bidi_streams(1u32.into())
        // A stranger gets room for its hello and no more; see `open_up`.
        .max_concurrent_uni_streams(0u32.into())
        .receive_window((16u32 << 10).into())
        .datagram_receive_buffer_size(Some(32 << 10))
        // Heartbeats are worthless once late: when this is full the oldest is dropped.
        .datagram_send_buffer_size(4096);
    let transport = Arc::new(transport);
    server.transport_config(transport.clone());
    client.transport_config(transport);
    let mut endpoint = match listen {
        true => quinn::Endpoint::server(server, address)?,
        false => quinn::Endpoint::client(address)?,
    };
    endpoint.set_default_client_config(client);
    Ok(endpoint)
}

fn configs(identity: &Identity) -> anyhow::Result<(quinn::ServerConfig, quinn::ClientConfig)> {
    // ring lacks post-quantum key exchange, but needs no C toolchain beyond a compiler.
    #[allow(deprecated)]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let verifier = Arc::new(AnyKey(provider.signature_verification_algorithms));
    let own = || identity.credential.clone();
    let mut server = rustls::ServerConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_client_cert_verifier(verifier.clone())
        .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(own())));
    server.alpn_protocols = vec![PROTOCOL.into()];
    server.session_storage = Arc::new(NoServerSessionStorage {});
    server.send_tls13_tickets = 0;
    let mut client = rustls::ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .dangerous()
        .with_custom_certificate_verifier(verifier)
        .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(own())));
    client.alpn_protocols = vec![PROTOCOL.into()];
    Ok((
        quinn::ServerConfig::with_crypto(Arc::new(QuicServerConfig::try_from(server)?)),
        quinn::ClientConfig::new(Arc::new(QuicClientConfig::try_from(client)?)),
    ))
}

/// Gives a member room for its messages.
pub(super) fn open_up(connection: &Connection) {
    connection.set_max_concurrent_uni_streams(512u32.into());
    connection.set_receive_window((8u32 << 20).into());
}

/// The key that the other side has proved it owns.
pub(super) fn peer_key(connection: &Connection) -> Option<PublicKey> {
    let chain = connection.peer_identity()?.downcast::<Vec<CertificateDer>>().ok()?;
    Some(PublicKey(chain.first()?.strip_prefix(&ED25519_PREFIX)?.try_into().ok()?))
}

#[derive(Debug)]
struct AnyKey(WebPkiSupportedAlgorithms);

/// The part that the two verifier traits share.
macro_rules! verifies_raw_key_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(rustls::PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            key: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let key = SubjectPublicKeyInfoDer::from(key.as_ref());
            verify_tls13_signature_with_raw_key(message, &key, signature, &self.0)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for AnyKey {
    verifies_raw_key_signatures!();

    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }
}

impl ClientCertVerifier for AnyKey {
    verifies_raw_key_signatures!();

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }
}
