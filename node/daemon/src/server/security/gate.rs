//! Judges the certificate of each secure channel, from the headers that travel in clear.
//!
//! The library opens a channel for any certificate, and checks only the one that CreateSession
//! names. The relay's channel verifies that the sender holds the key of the certificate in the header.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::{Arc, Weak};

use opcua::core::comms::message_chunk::{MessageChunkHeader, MessageChunkType, MessageIsFinalType};
use opcua::core::comms::security_header::AsymmetricSecurityHeader;
use opcua::crypto::SecurityPolicy;
use opcua::types::{
    BinaryDecodable, ContextOwned, DecodingOptions, NodeId, ObjectId, SimpleBinaryDecodable,
    StatusCode,
};
use parking_lot::Mutex;
use plantmesh_core::trust::{Certificate, Kind, Peer, Reason, Trust};

use super::POLICIES;
use super::logins::Logins;
use crate::pki::{Folder, x509};

/// Between a chunk's header and its body: the token id, sequence number and request id.
const SYMMETRIC_HEADERS_BYTES: usize = 12;
const DISCOVERY: [ObjectId; 3] = [
    ObjectId::GetEndpointsRequest_Encoding_DefaultBinary,
    ObjectId::FindServersRequest_Encoding_DefaultBinary,
    ObjectId::FindServersOnNetworkRequest_Encoding_DefaultBinary,
];

/// What to tell the client before its connection is closed.
pub type Refusal = (StatusCode, String);

pub struct Gate {
    trust: Trust,
    logins: Logins,
    folder: Folder,
    is_insecure: bool,
    /// By thumbprint.
    pins: Mutex<BTreeMap<String, Weak<Pin>>>,
}

/// The library trusts a certificate only while a connection that passed the gate shows it.
struct Pin {
    gate: Arc<Gate>,
    certificate: Certificate,
}

/// Watches over one connection.
pub struct Guard {
    gate: Arc<Gate>,
    address: IpAddr,
    /// The header of its first OpenSecureChannel.
    opening: Option<AsymmetricSecurityHeader>,
    /// `None` for an unsecured channel.
    pin: Option<Arc<Pin>>,
    channel: Option<u32>,
}

impl Gate {
    pub fn new(trust: Trust, logins: Logins, folder: Folder, is_insecure: bool) -> Arc<Gate> {
        Arc::new(Gate { trust, logins, folder, is_insecure, pins: Mutex::default() })
    }

    /// Call it once the server is built.
    pub fn seal(&self) -> anyhow::Result<()> {
        self.folder.seal()
    }

    pub fn guard(self: &Arc<Self>, address: IpAddr) -> Guard {
        let address = address.to_canonical();
        Guard { gate: self.clone(), address, opening: None, pin: None, channel: None }
    }

    fn admit(self: &Arc<Self>, address: IpAddr, sent: &[u8]) -> Result<Arc<Pin>, Refusal> {
        let certificate = x509::parse(sent).map_err(|error| {
            (StatusCode::BadCertificateInvalid, format!("the client's certificate: {error:#}"))
        })?;
        self.trust.judge(&Peer::Client { address }, &certificate).map_err(|distrust| {
            let status = match distrust.reason {
                Reason::Unknown | Reason::Rejected => StatusCode::BadCertificateUntrusted,
                Reason::Dates => StatusCode::BadCertificateTimeInvalid,
            };
            (status, distrust.to_string())
        })?;
        let mut pins = self.pins.lock();
        if let Some(pin) = pins.get(&certificate.thumbprint).and_then(Weak::upgrade) {
            return Ok(pin);
        }
        self.folder.pin(&certificate).map_err(|error| {
            tracing::error!("cannot admit an OPC UA client: {error:#}");
            (StatusCode::BadInternalError, "the node cannot write to its disk".to_owned())
        })?;
        let pin = Arc::new(Pin { gate: self.clone(), certificate });
        pins.insert(pin.certificate.thumbprint.clone(), Arc::downgrade(&pin));
        Ok(pin)
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        self.gate.pins.lock().remove(&self.certificate.thumbprint);
        self.gate.folder.unpin(&self.certificate);
    }
}

impl Guard {
    /// Call it with each whole frame from the client, before the library gets that.
    pub fn inspect(&mut self, mut frame: &[u8]) -> Result<(), Refusal> {
        if frame.starts_with(b"HEL") {
            return Ok(());
        }
        let options = DecodingOptions::default();
        let malformed = |_| (StatusCode::BadDecodingError, "a malformed header".to_owned());
        let header: MessageChunkHeader =
            SimpleBinaryDecodable::decode(&mut frame, &options).map_err(malformed)?;
        match header.message_type {
            MessageChunkType::OpenSecureChannel => {
                self.open(SimpleBinaryDecodable::decode(&mut frame, &options).map_err(malformed)?)
            }
            MessageChunkType::Message => self.pass(&header, frame),
            MessageChunkType::CloseSecureChannel => Ok(()),
        }
    }

    /// Completes when the connection must end, by what has been inspected so far. Safe to cancel.
    pub async fn revoked(&self) -> Refusal {
        let Some(pin) = &self.pin else { return std::future::pending().await };
        let user_revoked = async {
            match self.channel {
                Some(channel) => self.gate.logins.revoked(channel).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            () = self.gate.trust.withdrawn(Kind::Client, &pin.certificate) => {
                (StatusCode::BadCertificateUntrusted, "the certificate is trusted no more".into())
            }
            reason = user_revoked => (StatusCode::BadUserAccessDenied, reason.into()),
        }
    }

    fn open(&mut self, header: AsymmetricSecurityHeader) -> Result<(), Refusal> {
        // The library would take whatever a renewal says, even that there is no security any more.
        if let Some(first) = &self.opening {
            let is_same = first.security_policy_uri == header.security_policy_uri
                && (self.pin.is_none() || first.sender_certificate == header.sender_certificate);
            let fault = "a channel cannot change its certificate or its policy";
            return is_same
                .then_some(())
                .ok_or((StatusCode::BadSecurityChecksFailed, fault.into()));
        }
        match SecurityPolicy::from_uri(header.security_policy_uri.as_ref()) {
            SecurityPolicy::None => {}
            policy if POLICIES.contains(&policy) => {
                self.pin = Some(self.gate.admit(self.address, header.sender_certificate.as_ref())?);
            }
            _ => return Err(needs_security()),
        }
        self.opening = Some(header);
        Ok(())
    }

    fn pass(&mut self, header: &MessageChunkHeader, rest: &[u8]) -> Result<(), Refusal> {
        let channel = header.secure_channel_id;
        if self.opening.is_none() || self.channel.is_some_and(|first| first != channel) {
            let fault = "a connection carries one secure channel";
            return Err((StatusCode::BadSecureChannelIdInvalid, fault.into()));
        }
        let Some(pin) = &self.pin else {
            // Otherwise strangers could take up all sessions, without ever activating one.
            let is_allowed = self.gate.is_insecure || is_discovery(header, rest);
            return is_allowed.then_some(()).ok_or_else(needs_security);
        };
        if self.channel.is_none() {
            // Another connection's channel would have its users forgotten when this one ends.
            if !self.gate.logins.open_channel(channel, &pin.certificate) {
                return Err((
                    StatusCode::BadSecureChannelIdInvalid,
                    "the channel is in use".into(),
                ));
            }
            self.channel = Some(channel);
        }
        Ok(())
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        if let Some(channel) = self.channel {
            self.gate.logins.close_channel(channel);
        }
    }
}

fn is_discovery(header: &MessageChunkHeader, rest: &[u8]) -> bool {
    let mut body = rest.get(SYMMETRIC_HEADERS_BYTES..).unwrap_or_default();
    let request =
        <NodeId as BinaryDecodable>::decode(&mut body, &ContextOwned::default().context());
    header.is_final == MessageIsFinalType::Final
        && request.is_ok_and(|request| DISCOVERY.iter().any(|id| request == *id))
}

fn needs_security() -> Refusal {
    let policies = POLICIES.map(|policy| policy.to_str()).join(", ");
    let cure = format!("this server needs SignAndEncrypt with one of {policies}, and a user");
    (StatusCode::BadSecurityPolicyRejected, cure)
}
