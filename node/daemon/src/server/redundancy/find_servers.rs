//! Puts the whole redundant set into the library's answers to FindServers, and into those and the
//! answers to GetEndpoints the URL by which the caller has reached this server.
//!
//! That is possible only on a channel without security, which is the kind that discovery uses.

use std::collections::BTreeMap;

use opcua::crypto::SecurityPolicy;
use opcua::types::{
    ApplicationDescription, ApplicationType, BinaryDecodable, BinaryEncodable, ContextOwned,
    FindServersRequest, FindServersResponse, GetEndpointsResponse, MessageInfo, NodeId, ObjectId,
    UAString,
};
use plantmesh_core::ServerAddress;

use crate::server::{PRODUCT_URI, application_name};

/// Past this many unanswered requests on one connection, the oldest gets the library's answer.
const REQUESTS_MAX: usize = 16;

// Offsets in a frame (Part 6).
const LENGTH: usize = 4;
const HELLO_URL: usize = 28;
const OPEN_POLICY: usize = 12;
const ACKNOWLEDGED_SEND_BUFFER: usize = 16;
const MESSAGE_REQUEST_ID: usize = 20;
const MESSAGE_BODY: usize = 24;

/// What has passed on one connection.
#[derive(Default)]
pub struct Exchange {
    is_unsecured: bool,
    frame_bytes_max: usize,
    /// The library answers only if this differs from its own in no more than host and port.
    caller_url: UAString,
    /// The application URIs asked for, by request id. None stands for all.
    asked: BTreeMap<u32, Vec<UAString>>,
}

impl Exchange {
    pub fn note_request(&mut self, frame: &[u8]) {
        if frame.starts_with(b"HEL") {
            self.caller_url =
                frame.get(HELLO_URL..).and_then(|mut url| decode(&mut url)).unwrap_or_default();
        } else if frame.starts_with(b"OPN") {
            let policy = decode::<UAString>(&mut frame.get(OPEN_POLICY..).unwrap_or_default());
            self.is_unsecured = policy.is_some_and(|uri| uri == SecurityPolicy::None.to_uri());
        } else if self.is_unsecured
            && let Some((id, request)) = message::<FindServersRequest>(
                frame,
                ObjectId::FindServersRequest_Encoding_DefaultBinary,
            )
        {
            if self.asked.len() == REQUESTS_MAX {
                self.asked.pop_first();
            }
            self.asked.insert(id, request.server_uris.unwrap_or_default());
        }
    }

    /// The frame to send in this one's place, if any.
    pub fn complete_response(
        &mut self,
        frame: &[u8],
        servers: impl FnOnce() -> Vec<ServerAddress>,
    ) -> Option<Vec<u8>> {
        if frame.starts_with(b"ACK") {
            self.frame_bytes_max = number_at(frame, ACKNOWLEDGED_SEND_BUFFER)? as usize;
        }
        if !self.is_unsecured {
            return None;
        }
        if let Some((_, mut response)) = message::<GetEndpointsResponse>(
            frame,
            ObjectId::GetEndpointsResponse_Encoding_DefaultBinary,
        ) {
            for endpoint in response.endpoints.iter_mut().flatten() {
                endpoint.endpoint_url = self.caller_url.clone();
                endpoint.server.discovery_urls = Some(vec![self.caller_url.clone()]);
            }
            return self.with_body(frame, &response);
        }
        let (id, mut response) = message::<FindServersResponse>(
            frame,
            ObjectId::FindServersResponse_Encoding_DefaultBinary,
        )?;
        let (asked, context) = (self.asked.remove(&id)?, ContextOwned::default());
        let listed = response.servers.get_or_insert_default();
        for own in listed.iter_mut() {
            own.discovery_urls = Some(vec![self.caller_url.clone()]);
        }
        let mut length = frame.len() + self.caller_url.as_ref().len();
        // The server's own entry stays first, where clients look for it.
        for server in servers().into_iter().map(describe) {
            let uri = &server.application_uri;
            let is_new = listed.iter().all(|other| other.application_uri != *uri);
            let longer = length + server.byte_len(&context.context());
            if is_new && (asked.is_empty() || asked.contains(uri)) && longer <= self.frame_bytes_max
            {
                listed.push(server);
                length = longer;
            }
        }
        self.with_body(frame, &response)
    }

    fn with_body(
        &self,
        frame: &[u8],
        response: &(impl BinaryEncodable + MessageInfo),
    ) -> Option<Vec<u8>> {
        let (mut completed, context) = (frame[..MESSAGE_BODY].to_vec(), ContextOwned::default());
        NodeId::from(response.type_id()).encode(&mut completed, &context.context()).ok()?;
        response.encode(&mut completed, &context.context()).ok()?;
        let length = u32::try_from(completed.len()).ok()?.to_le_bytes();
        completed[LENGTH..][..length.len()].copy_from_slice(&length);
        Some(completed).filter(|frame| frame.len() <= self.frame_bytes_max)
    }
}

fn describe(server: ServerAddress) -> ApplicationDescription {
    ApplicationDescription {
        application_uri: server.application_uri.into(),
        product_uri: PRODUCT_URI.into(),
        application_name: application_name(&server.node).into(),
        application_type: ApplicationType::Server,
        discovery_urls: Some(vec![server.url.into()]),
        ..ApplicationDescription::default()
    }
}

/// The request id and the message, if the frame holds a whole one of this type.
fn message<T: BinaryDecodable>(frame: &[u8], type_id: ObjectId) -> Option<(u32, T)> {
    let body = &mut frame.get(MESSAGE_BODY..).filter(|_| frame.starts_with(b"MSGF"))?;
    decode::<NodeId>(body).filter(|id| *id == type_id)?;
    Some((number_at(frame, MESSAGE_REQUEST_ID)?, decode(body)?))
}

fn decode<T: BinaryDecodable>(bytes: &mut &[u8]) -> Option<T> {
    T::decode(bytes, &ContextOwned::default().context()).ok()
}

fn number_at(frame: &[u8], offset: usize) -> Option<u32> {
    frame.get(offset..)?.first_chunk().copied().map(u32::from_le_bytes)
}
