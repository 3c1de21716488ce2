//! Creating and activating a session on an open channel.
//!
//! The library's own way reads the private key and the trust list from files, leaves a session
//! that failed to activate in one of the PLC's few slots, and, on a channel without security,
//! encrypts the password to whichever certificate comes last.

use opcua::client::AsyncSecureChannel;
use opcua::core::{RequestMessage, ResponseMessage};
use opcua::crypto::{
    SecurityPolicy, X509, create_signature_data, legacy_encrypt_secret, random,
    verify_signature_data,
};
use opcua::types::{
    ActivateSessionRequest, AnonymousIdentityToken, ApplicationDescription, ApplicationType,
    ByteString, CloseSessionRequest, CreateSessionRequest, DateTime, Error, ExtensionObject,
    NodeId, RequestHeader, SignatureData, StatusCode, UserNameIdentityToken,
};

use super::connection::patience;
use super::dialer::{Login, OwnKey};
use super::offer::Choice;

/// How long a PLC keeps the session of a node that died. PLCs have few session slots.
pub const SESSION_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(10);
const NONCE_BYTES: usize = 32;
/// Where there is no certificate to take it from.
pub const APPLICATION_URI: &str = "urn:plantmesh:client";

pub struct Handshake<'a> {
    pub channel: &'a AsyncSecureChannel,
    pub choice: &'a Choice,
    /// There unless the channel is without security.
    pub own: Option<&'a OwnKey>,
    /// The PLC's trusted certificate. There unless nothing is signed or encrypted to it.
    pub plc: Option<X509>,
}

pub struct Created {
    pub token: NodeId,
    nonce: ByteString,
}

impl Handshake<'_> {
    pub async fn create(&self) -> Result<Created, Error> {
        let nonce = random::byte_string(NONCE_BYTES);
        let request = CreateSessionRequest {
            request_header: header(self.channel, &NodeId::null()),
            client_description: ApplicationDescription {
                application_uri: self.own.map_or(APPLICATION_URI, |own| &own.uri).into(),
                product_uri: "urn:plantmesh".into(),
                application_name: "plantmesh".into(),
                application_type: ApplicationType::Client,
                ..Default::default()
            },
            endpoint_url: self.choice.endpoint.endpoint_url.clone(),
            session_name: "plantmesh".into(),
            client_nonce: nonce.clone(),
            client_certificate: (self.own.map(|own| own.certificate.as_byte_string()))
                .unwrap_or_default(),
            requested_session_timeout: SESSION_TIMEOUT.as_secs_f64() * 1e3,
            ..Default::default()
        };
        let ResponseMessage::CreateSession(created) = ask(self.channel, request).await? else {
            return Err(unexpected());
        };
        if let (Some(own), Some(plc)) = (self.own, &self.plc) {
            let (signature, policy) = (&created.server_signature, self.choice.policy);
            verify_signature_data(signature, policy, plc, &own.certificate, nonce.as_ref())
                .map_err(|error| Error::new(StatusCode::BadApplicationSignatureInvalid, error))?;
        }
        self.channel.set_auth_token(created.authentication_token.clone());
        Ok(Created { token: created.authentication_token, nonce: created.server_nonce })
    }

    pub async fn activate(&self, created: &Created, login: Option<&Login>) -> Result<(), Error> {
        let client_signature = match (self.own, &self.plc) {
            (Some(own), Some(plc)) => {
                let certificate = plc.as_byte_string();
                create_signature_data(&own.key, self.choice.policy, &certificate, &created.nonce)?
            }
            _ => SignatureData::null(),
        };
        let request = ActivateSessionRequest {
            request_header: header(self.channel, &created.token),
            client_signature,
            user_identity_token: self.identity(created, login)?,
            ..Default::default()
        };
        match ask(self.channel, request).await? {
            ResponseMessage::ActivateSession(_) => Ok(()),
            _ => Err(unexpected()),
        }
    }

    fn identity(&self, created: &Created, login: Option<&Login>) -> Result<ExtensionObject, Error> {
        let Choice { endpoint, policy, login: terms } = self.choice;
        let policy_id = terms.policy_id.clone();
        let Some(Login { user, password }) = login else {
            return Ok(ExtensionObject::from_message(AnonymousIdentityToken { policy_id }));
        };
        let nonce = created.nonce.as_ref();
        // Without a nonce, whoever recorded the encrypted password could use it again.
        if *policy == SecurityPolicy::None && nonce.is_empty() {
            return Err(Error::new(StatusCode::BadNonceInvalid, "the PLC sent no nonce"));
        }
        let mode = endpoint.security_mode;
        let sealed =
            legacy_encrypt_secret(*policy, mode, terms, nonce, &self.plc, password.expose())?;
        Ok(ExtensionObject::from_message(UserNameIdentityToken {
            policy_id,
            user_name: user.as_str().into(),
            password: sealed.secret,
            encryption_algorithm: sealed.encryption_algorithm,
        }))
    }
}

/// Ends a session, activated or not.
pub async fn close(channel: &AsyncSecureChannel, token: &NodeId) {
    let request_header = header(channel, token);
    let _ = ask(channel, CloseSessionRequest { request_header, delete_subscriptions: true }).await;
}

fn header(channel: &AsyncSecureChannel, token: &NodeId) -> RequestHeader {
    RequestHeader::new(token, &DateTime::now(), channel.request_handle())
}

async fn ask(
    channel: &AsyncSecureChannel,
    request: impl Into<RequestMessage>,
) -> Result<ResponseMessage, Error> {
    let response = channel.send(request, patience(&channel.endpoint_info().endpoint)).await?;
    match response.response_header().service_result {
        status if status.is_bad() => Err(Error::new(status, "the PLC refused")),
        _ => Ok(response),
    }
}

fn unexpected() -> Error {
    Error::new(StatusCode::BadUnknownResponse, "the PLC answered another request")
}
