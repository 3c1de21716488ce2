//! Replicated automerge documents: the eventual side of the mesh.
//!
//! A change is pushed to every member at once. Each node gossips a digest of what it holds, and
//! pulls what the push missed from peers whose digest differs. automerge cannot forget history, so
//! documents stand on a [`Shelf`] that keeps only its newest few; retiring one needs no agreement.

mod document;
mod library;
mod service;

use std::collections::BTreeMap;

use bytes::Bytes;
pub(crate) use library::{Batch, Summary};
use serde::{Deserialize, Serialize};
pub use service::Documents;

use crate::NodeId;

/// A series of documents, of which only those with the highest serials are kept.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Shelf {
    pub name: String,
    /// How many documents it holds.
    pub keep: u8,
    /// Whether its documents are written to disk.
    pub durable: bool,
    /// The one node that writes it, if there is one. The shelf goes when that node is removed.
    /// If it is durable, that node never takes changes to it from a peer.
    pub owner: Option<NodeId>,
}

/// Orders the documents of one shelf.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Serial(pub u64, pub u64);

/// How much of a shelf with one author has been written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Position {
    pub serial: Serial,
    pub changes: usize,
}

/// A document's contents. They are flat, because nested maps that are made at the same time on
/// two nodes hide one another.
pub type Entries = BTreeMap<String, Bytes>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DocumentError {
    #[error("newer documents have already taken its place")]
    Retired,
    #[error("it is past the limit on the size or number of documents")]
    TooLarge,
    #[error("the change is malformed")]
    Malformed,
}
