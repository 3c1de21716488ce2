//! Puts the whole redundant set into the library's answers to FindServers, and into those and the
//! answers to GetEndpoints the URL by which the caller has reached this server.

use std::collections::BTreeMap;

use opcua::types::{
    ApplicationDescription, ApplicationType, BinaryDecodable, BinaryEncodable, ContextOwned,
    FindServersRequest, FindServersResponse, GetEndpointsRequest, GetEndpointsResponse,
    MessageInfo, ObjectId, UAString,
};
use plantmesh_core::ServerAddress;

use crate::server::{PRODUCT_URI, application_name, body};

/// Past this many unanswered requests on one connection, the oldest gets the library's answer.
const REQUESTS_MAX: usize = 16;
/// What padding and a signature add to a chunk, at most.
const SECURITY_BYTES: usize = 64;

// Offsets in a frame (Part 6).
const LENGTH: usize = 4;
const HELLO_URL: usize = 28;
const ACKNOWLEDGED_SEND_BUFFER: usize = 16;
const MESSAGE_REQUEST_ID: usize = 20;
const MESSAGE_BODY: usize = 24;

/// What has passed on one connection.
#[derive(Default)]
pub struct Exchange {
    frame_bytes_max: usize,
    /// The library answers only if this differs from its own in no more than host and port.
    caller_url: UAString,
    /// The application URIs asked for, by request id. None stands for all.
    asked: BTreeMap<u32, Vec<UAString>>,
}

impl Exchange {
    pub fn note_hello(&mut self, frame: &[u8]) {
        let (mut url, context) =
            (frame.get(HELLO_URL..).unwrap_or_default(), ContextOwned::default());
        self.caller_url = UAString::decode(&mut url, &context.context()).unwrap_or_default();
    }

    pub fn note_acknowledgement(&mut self, frame: &[u8]) {
        let buffer_bytes = number_at(frame, ACKNOWLEDGED_SEND_BUFFER).unwrap_or_default() as usize;
        self.frame_bytes_max = buffer_bytes.saturating_sub(SECURITY_BYTES);
    }

    pub fn note_request(&mut self, id: u32, request: &[u8], context: &ContextOwned) {
        let servers = ObjectId::FindServersRequest_Encoding_DefaultBinary;
        let endpoints = ObjectId::GetEndpointsRequest_Encoding_DefaultBinary;
        if let Some(request) = body::decode::<FindServersRequest>(request, servers, context) {
            self.asked.insert(id, request.server_uris.unwrap_or_default());
        } else if body::decode::<GetEndpointsRequest>(request, endpoints, context).is_some() {
            self.asked.insert(id, Vec::new());
        }
        if self.asked.len() > REQUESTS_MAX {
            self.asked.pop_first();
        }
    }

    pub fn awaits_response(&self) -> bool {
        !self.asked.is_empty()
    }

    /// Takes a chunk in clear, and returns the one to send in its place, if any.
    pub fn complete_response(
        &mut self,
        frame: &[u8],
        servers: impl FnOnce() -> Vec<ServerAddress>,
    ) -> Option<Vec<u8>> {
        let asked = self.asked.remove(&number_at(frame, MESSAGE_REQUEST_ID)?)?;
        let whole = frame.get(MESSAGE_BODY..).filter(|_| frame.starts_with(b"MSGF"))?;
        let context = ContextOwned::default();
        let endpoints = ObjectId::GetEndpointsResponse_Encoding_DefaultBinary;
        if let Some(mut response) = body::decode::<GetEndpointsResponse>(whole, endpoints, &context)
        {
            for endpoint in response.endpoints.iter_mut().flatten() {
                endpoint.endpoint_url = self.caller_url.clone();
                endpoint.server.discovery_urls = Some(vec![self.caller_url.clone()]);
            }
            return self.with_body(frame, &response);
        }
        let type_id = ObjectId::FindServersResponse_Encoding_DefaultBinary;
        let mut response: FindServersResponse = body::decode(whole, type_id, &context)?;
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
        let mut completed = frame[..MESSAGE_BODY].to_vec();
        completed.extend(body::encode(response, &ContextOwned::default()).ok()?);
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

fn number_at(frame: &[u8], offset: usize) -> Option<u32> {
    frame.get(offset..)?.first_chunk().copied().map(u32::from_le_bytes)
}
