//! What members send each other, and the one encoding used on the wire and on disk.

use std::sync::Arc;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::documents::{Batch, Summary};
use crate::lease::SupportMessage;
use crate::quorum::{QuorumRequest, QuorumResponse};
use crate::{Roster, Vitals};

#[derive(Serialize, Deserialize)]
pub(crate) enum Message {
    Support(SupportMessage),
    Gossip(Bytes),
    Changes(Batch),
    Request {
        id: u64,
        body: Request,
    },
    Response {
        id: u64,
        body: Response,
    },
    /// Goes ahead of a large batch of changes, so that its receiver asks nobody else for them.
    ChangesUnderWay {
        bytes: u32,
    },
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    Quorum(QuorumRequest),
    /// Asks for the document changes that the summary lacks.
    Pull(Summary),
    Roster,
    Vitals,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Response {
    Quorum(QuorumResponse),
    Changes(Batch),
    Roster(Arc<Roster>),
    Vitals(Vitals),
}

pub(crate) fn encode(value: &impl Serialize) -> Bytes {
    postcard::to_extend(value, Vec::with_capacity(128)).expect("our types all serialise").into()
}

pub(crate) fn size_of(value: &impl Serialize) -> usize {
    postcard::serialize_with_flavor(value, postcard::ser_flavors::Size::default()).unwrap_or(0)
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, postcard::Error> {
    postcard::from_bytes(bytes)
}
