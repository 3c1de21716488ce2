//! One client's secure channel, opened up so that the relay can revise what passes.
//!
//! The handshake is passed on under the server's own certificate, with the client's nonce. So
//! client, relay and library all derive the same keys, and most responses pass untouched.

use std::sync::Arc;

use opcua::core::comms::chunker::Chunker;
use opcua::core::comms::message_chunk::{MessageChunk, MessageChunkType, MessageIsFinalType};
use opcua::core::comms::secure_channel::{Role, SecureChannel};
use opcua::core::comms::sequence_number::SequenceNumberHandle;
use opcua::crypto::{CertificateStore, SecurityPolicy};
use opcua::server::ServerInfo;
use opcua::types::{
    ContextOwned, Error, MessageSecurityMode, NamespaceMap, ObjectId, OpenSecureChannelRequest,
    OpenSecureChannelResponse, StatusCode,
};
use parking_lot::RwLock;

use super::chain;
use crate::server::body;
use crate::server::limits::{TOKEN_LIFETIME_MS_MAX, TOKEN_LIFETIME_MS_OF_LIBRARY};

/// Enough for the padding and signature of any chunk, with keys of 4,096 bits.
const SECURITY_BYTES_MAX: usize = 4096;
/// The headers and a signature. The library panics on a secured chunk that has less.
const SECURED_BYTES_MIN: usize = 64;

pub struct Channel {
    client: SecureChannel,
    library: SecureChannel,
    received: SequenceNumberHandle,
    sent: SequenceNumberHandle,
    info: Arc<ServerInfo>,
    /// What has come of a request in several chunks.
    partial: Option<Request>,
    /// What the client asked for in the handshake that is under way.
    lifetime_ms: u32,
}

pub struct Request {
    pub kind: MessageChunkType,
    pub id: u32,
    pub body: Vec<u8>,
}

impl Channel {
    pub fn new(info: Arc<ServerInfo>) -> Self {
        let store = Arc::new(RwLock::new(CertificateStore::new(&info.config.pki_dir)));
        let context = ContextOwned::new_default(NamespaceMap::new(), info.decoding_options());
        let context = Arc::new(RwLock::new(context));
        let client = SecureChannel::new(store.clone(), Role::Server, context.clone());
        let mut library = SecureChannel::new(store, Role::Client, context);
        library.set_remote_cert(library.cert());
        Self {
            client,
            library,
            received: SequenceNumberHandle::new(true),
            sent: SequenceNumberHandle::new(true),
            info,
            partial: None,
            lifetime_ms: 0,
        }
    }

    pub fn context(&self) -> ContextOwned {
        ContextOwned::new_default(NamespaceMap::new(), self.client.decoding_options())
    }

    /// Takes a chunk from the client, and returns the request that it completes.
    pub fn receive(&mut self, frame: &[u8]) -> Result<Option<Request>, Error> {
        if self.is_secured() && frame.len() < SECURED_BYTES_MIN {
            return Err(Error::decoding("a chunk is too short for its signature"));
        }
        let chunk = if frame.starts_with(b"OPN") {
            let keyless = || Error::new(StatusCode::BadInternalError, "the server has no key");
            chain::open(
                &mut self.client,
                self.info.server_pkey.as_ref().ok_or_else(keyless)?,
                frame,
            )?
        } else {
            self.client.verify_and_remove_security(frame.to_vec().into())?
        };
        Chunker::validate_chunks(&self.client, std::slice::from_ref(&chunk))?;
        let info = chunk.chunk_info(&self.client)?;
        self.received.validate_and_increment(info.sequence_header.sequence_number)?;
        let (kind, id) = (info.message_header.message_type, info.sequence_header.request_id);
        let mut request = self.partial.take().unwrap_or(Request { kind, id, body: Vec::new() });
        if (request.kind, request.id) != (kind, id) {
            return Err(Error::decoding("the chunks of two requests are mixed"));
        }
        request.body.extend_from_slice(&chunk.data[info.body_offset..]);
        if request.body.len() > self.client.decoding_options().max_message_size {
            return Err(Error::new(StatusCode::BadRequestTooLarge, "the request is too large"));
        }
        match info.message_header.is_final {
            MessageIsFinalType::Final => {}
            MessageIsFinalType::FinalError => return Ok(None),
            MessageIsFinalType::Intermediate if kind == MessageChunkType::Message => {
                self.partial = Some(request);
                return Ok(None);
            }
            // Strangers may send these too, and must not make us hold much.
            MessageIsFinalType::Intermediate => {
                return Err(Error::decoding("a channel is opened or closed with one chunk"));
            }
        }
        if kind == MessageChunkType::OpenSecureChannel {
            request.body = self.begin_handshake(&request.body)?;
        }
        Ok(Some(request))
    }

    /// The frames that carry it to the library.
    pub fn forward(&mut self, Request { kind, id, body }: &Request) -> Result<Vec<u8>, Error> {
        let bytes_max = self.info.config.limits.receive_buffer_size;
        let room = MessageChunk::body_size_from_message_size(*kind, &self.library, bytes_max)?;
        let (mut frames, mut parts) = (Vec::new(), body.chunks(room).peekable());
        while let Some(part) = parts.next() {
            let is_final = match parts.peek() {
                Some(_) => MessageIsFinalType::Intermediate,
                None => MessageIsFinalType::Final,
            };
            let number = self.sent.current();
            self.sent.increment(1);
            let chunk = MessageChunk::new(number, *id, *kind, is_final, &self.library, part)?;
            frames.extend(secure(&self.library, &chunk)?);
        }
        Ok(frames)
    }

    /// Takes the library's answer to OpenSecureChannel, and returns the one for the client.
    pub fn end_handshake(&mut self, frame: &[u8]) -> Result<Vec<u8>, Error> {
        let chunk = self.library.verify_and_remove_security(frame.to_vec().into())?;
        let (info, context) = (chunk.chunk_info(&self.library)?, self.context());
        let type_id = ObjectId::OpenSecureChannelResponse_Encoding_DefaultBinary;
        let mut response: OpenSecureChannelResponse =
            body::decode(&chunk.data[info.body_offset..], type_id, &context).ok_or_else(|| {
                Error::new(StatusCode::BadSecurityChecksFailed, "the channel is refused")
            })?;
        response.security_token.revised_lifetime = self.lifetime_ms;
        self.client.set_local_nonce(response.server_nonce.as_ref());
        self.library.set_remote_nonce(response.server_nonce.as_ref());
        let is_secured = self.is_secured();
        for side in [&mut self.client, &mut self.library] {
            side.set_security_token(response.security_token.clone());
            if is_secured {
                side.derive_keys();
            }
        }
        let chunk = MessageChunk::new(
            info.sequence_header.sequence_number,
            info.sequence_header.request_id,
            MessageChunkType::OpenSecureChannel,
            MessageIsFinalType::Final,
            &self.client,
            &body::encode(&response, &context)?,
        )?;
        secure(&self.client, &chunk)
    }

    /// Lets `revise` see one of the library's chunks in clear, and put another in its place.
    pub fn revise_response(
        &self,
        frame: &[u8],
        revise: impl FnOnce(&[u8]) -> Option<Vec<u8>>,
    ) -> Result<Option<Vec<u8>>, Error> {
        let chunk = self.library.verify_and_remove_security(frame.to_vec().into())?;
        let revised = revise(&chunk.data).map(|data| MessageChunk { data: data.into() });
        revised.map(|chunk| secure(&self.client, &chunk)).transpose()
    }

    fn begin_handshake(&mut self, request: &[u8]) -> Result<Vec<u8>, Error> {
        let type_id = ObjectId::OpenSecureChannelRequest_Encoding_DefaultBinary;
        let context = self.context();
        let mut request: OpenSecureChannelRequest = body::decode(request, type_id, &context)
            .ok_or_else(|| Error::decoding("a malformed OpenSecureChannel"))?;
        let mode = match self.is_secured() {
            true => MessageSecurityMode::SignAndEncrypt,
            false => MessageSecurityMode::None,
        };
        if request.security_mode != mode {
            let cure = format!("this security policy needs the mode {mode:?}");
            return Err(Error::new(StatusCode::BadSecurityModeRejected, cure));
        }
        self.client.validate_secure_channel_nonce_length(&request.client_nonce)?;
        self.client.set_security_mode(mode);
        self.client.set_remote_nonce(request.client_nonce.as_ref());
        self.library.set_security_policy(self.client.security_policy());
        self.library.set_security_mode(mode);
        self.library.set_local_nonce(request.client_nonce.as_ref());
        self.lifetime_ms = match request.requested_lifetime {
            asked @ 1..TOKEN_LIFETIME_MS_MAX => asked,
            _ => TOKEN_LIFETIME_MS_MAX,
        };
        request.requested_lifetime = TOKEN_LIFETIME_MS_OF_LIBRARY;
        body::encode(&request, &context)
    }

    fn is_secured(&self) -> bool {
        self.client.security_policy() != SecurityPolicy::None
    }
}

fn secure(side: &SecureChannel, chunk: &MessageChunk) -> Result<Vec<u8>, Error> {
    let mut frame = vec![0; chunk.data.len() + SECURITY_BYTES_MAX];
    let length = (side.apply_security(chunk, &mut frame))
        .map_err(|status| Error::new(status, "cannot secure a chunk"))?;
    frame.truncate(length);
    Ok(frame)
}
