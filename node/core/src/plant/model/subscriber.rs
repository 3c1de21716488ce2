//! Subscribers, their groups and their readers.

use std::time::Duration;

use crate::plant::JsonVersion;
use plantmesh_pubsub::{BuiltInType, PublisherId};
use serde::{Deserialize, Serialize};

use super::{Group, LeaseScope, Protection, Security, Source, Tag};
use crate::plant::Redundancy;

/// One PubSub connection that listens.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Subscriber {
    pub name: String,
    /// `opc.udp://host:port`: a multicast group, an address of the node, or 0.0.0.0.
    pub url: String,
    pub cell: String,
    pub redundancy: Redundancy,
    /// The one node that runs it, in mode none.
    pub node: Option<String>,
    pub lease: LeaseScope,
    /// The network card to listen on.
    pub interface: Option<String>,
    pub groups: Vec<ReaderGroup>,
}

impl Subscriber {
    /// Whether this node runs it, as the active or as a standby.
    pub fn runs_on(&self, cell: &str, node: &str) -> bool {
        self.cell == cell && self.node.as_ref().is_none_or(|named| named == node)
    }
}

/// Readers that share their security and their receiver.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReaderGroup {
    pub name: String,
    /// The publisher's. After twice this much silence, any sequence number is accepted.
    pub keep_alive: Duration,
    /// The least that a message must have.
    pub security: Option<Protection>,
    /// `http://host:port/path`, always with the port and a path.
    pub dispatch_url: Option<String>,
    /// Of what is dispatched.
    pub json_version: JsonVersion,
    pub readers: Vec<Reader>,
}

/// The plant file's defaults, with no name or readers.
impl Default for ReaderGroup {
    fn default() -> Self {
        let (name, security, dispatch_url, json_version, readers) = Default::default();
        let keep_alive = Group::default().keep_alive;
        Self { name, keep_alive, security, dispatch_url, json_version, readers }
    }
}

/// A data set reader: it follows one writer of one publisher.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reader {
    pub name: String,
    pub publisher_id: PublisherId,
    /// The id is a number, kept as a `UInt64`, that matches whatever its type on the wire.
    pub is_any_width: bool,
    /// Without one, any writer group matches.
    pub group_id: Option<u16>,
    pub writer_id: u16,
    pub receive_timeout: Duration,
    /// In wire order.
    pub fields: Vec<ReaderField>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReaderField {
    pub name: String,
    pub data_type: Option<BuiltInType>,
}

/// A reader as the tag table, the catalog and the server know it.
#[derive(Clone, Debug, PartialEq)]
pub struct ReaderTags {
    /// It has the reader's name, the subscriber's URL and cell, and tags that are sorted by name
    /// and have no node id.
    pub source: Source,
    /// For each field in wire order, its index in the source's tags.
    pub tag_of_field: Vec<usize>,
}

impl Reader {
    pub fn tags(&self, subscriber: &Subscriber) -> ReaderTags {
        let tag_of_field = self.tag_of_field();
        let mut tags = vec![Tag::default(); self.fields.len()];
        for (ReaderField { name, data_type }, tag) in self.fields.iter().zip(&tag_of_field) {
            tags[*tag] = Tag { name: name.clone(), data_type: *data_type, ..Tag::default() };
        }
        let source = Source {
            name: self.name.clone(),
            endpoint: subscriber.url.clone(),
            cell: subscriber.cell.clone(),
            security: Security::None,
            tags,
            ..Source::default()
        };
        ReaderTags { source, tag_of_field }
    }

    pub(in crate::plant) fn tag_of_field(&self) -> Vec<usize> {
        let mut by_name = Vec::from_iter(0..self.fields.len());
        by_name.sort_by_key(|field| &self.fields[*field].name);
        let mut tags = vec![0; by_name.len()];
        by_name.into_iter().zip(0..).for_each(|(field, tag)| tags[field] = tag);
        tags
    }
}
