//! Lets a client send its certificate with those of its issuers, which the library cannot read.

use opcua::core::comms::message_chunk::{MessageChunk, MessageChunkHeader};
use opcua::core::comms::secure_channel::SecureChannel;
use opcua::core::comms::security_header::AsymmetricSecurityHeader;
use opcua::crypto::{KeySize, PrivateKey, SecurityPolicy, X509};
use opcua::types::{
    ByteString, ContextOwned, CreateSessionRequest, Error, ObjectId, SimpleBinaryDecodable,
    StatusCode,
};

use crate::pki::x509;
use crate::server::body;

/// Each costs an RSA operation, before the sender has proved anything. A handshake needs four.
const BLOCKS_MAX: usize = 8;

/// Decrypts and verifies an OpenSecureChannel, and gives the channel its policy and certificate.
/// The chunk keeps its padding.
pub fn open(
    channel: &mut SecureChannel,
    own_key: &PrivateKey,
    frame: &[u8],
) -> Result<MessageChunk, Error> {
    let (mut encrypted, options) = (frame, channel.decoding_options());
    MessageChunkHeader::decode(&mut encrypted, &options)?;
    let header = AsymmetricSecurityHeader::decode(&mut encrypted, &options)?;
    let policy = SecurityPolicy::from_uri(header.security_policy_uri.as_ref());
    let refusal = |cause: &str| Error::new(StatusCode::BadSecurityChecksFailed, cause);
    match policy {
        SecurityPolicy::None => return channel.verify_and_remove_security(frame.to_vec().into()),
        SecurityPolicy::Unknown => return Err(refusal("the security policy is unknown")),
        _ => {}
    }
    let sender = first(&header.sender_certificate).ok_or_else(|| refusal("no certificate"))?;
    let sender = X509::from_byte_string(&sender)?;
    let sender_key = sender.public_key()?;

    let stale = || refusal("it is not encrypted for this server's present certificate");
    let block = own_key.size();
    if !encrypted.len().is_multiple_of(block) || encrypted.len() > BLOCKS_MAX * block {
        return Err(stale());
    }
    let (mut data, start) = (frame.to_vec(), frame.len() - encrypted.len());
    let length =
        policy.asymmetric_decrypt(own_key, encrypted, &mut data[start..]).map_err(|_| stale())?;
    let signed = length.checked_sub(sender_key.size()).ok_or_else(|| refusal("no signature"))?;
    data.truncate(start + length);
    let signature = data.split_off(start + signed);
    policy.asymmetric_verify_signature(&sender_key, &data, &signature)?;

    channel.set_security_policy(policy);
    channel.set_remote_cert(Some(sender));
    Ok(MessageChunk { data: data.into() })
}

/// If the request is a CreateSession, the same without the issuers.
pub fn shorten(request: &[u8], context: &ContextOwned) -> Option<Vec<u8>> {
    let type_id = ObjectId::CreateSessionRequest_Encoding_DefaultBinary;
    let mut request: CreateSessionRequest = body::decode(request, type_id, context)?;
    request.client_certificate = first(&request.client_certificate)?;
    body::encode(&request, context).ok()
}

fn first(chain: &ByteString) -> Option<ByteString> {
    x509::parse(chain.as_ref()).ok().map(|certificate| certificate.der.into())
}
