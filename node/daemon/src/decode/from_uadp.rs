//! The report on a UADP message.

use anyhow::{Context, Result, bail, ensure};
use plantmesh_pubsub::redundancy::KeyStore;
use plantmesh_pubsub::security::{Policy, SIGNATURE_BYTES, SecurityMode};
use plantmesh_pubsub::uadp::{
    Announced, ChunkOf, Content, DataSetMessage, Envelope, MessageKind, Probe, SecurityHeader,
};

use super::raw::{self, Resolved};
use super::report::{self, DataSet, DataSetHeader, Field, Members, MetaData, Report, members};
use super::types::Types;
use crate::subscribe::Keys;

pub fn decode(datagram: &[u8], keys: &Keys, types: &Types) -> Result<Report> {
    let envelope = Envelope::read(datagram)?;
    let has_payload_header = envelope.writer_ids().next().is_some();
    let mut report = Report {
        encoding: "uadp",
        size: datagram.len(),
        network_message: report::network(&envelope.header, has_payload_header, None),
        ..Report::default()
    };
    let content = match envelope.security {
        None => Content::read(envelope.unverified()?, &[])?,
        Some(header) => {
            let Ok(key) = keys.key("", header.token_id) else {
                bail!(
                    "it is secured ({}) with the key of token {}; give that key with --key-data",
                    header.mode,
                    header.token_id
                );
            };
            let mut decrypted = Vec::new();
            key.verify(datagram).with_context(|| {
                format!("check that --key-data is the key of token {}", header.token_id)
            })?;
            let content = Content::read(envelope.open(&key, &mut decrypted)?, &[])?;
            let offset = envelope.payload_offset();
            report.security = Some(security(header, key.policy(), datagram, offset, &decrypted));
            content
        }
    };
    match content {
        Content::DataSets(messages) => {
            ensure!(
                !types.0.is_empty()
                    || messages.iter().all(|message| raw::body_of(message).is_none()),
                "it has raw fields, whose types are not on the wire; give them in order, such as \
                 --types Double,Int32"
            );
            report.dataset_messages =
                raw::resolve(messages, types)?.into_iter().map(data_set).collect();
        }
        Content::Chunk(chunk) => {
            let (of, writer_id) = match chunk.of {
                ChunkOf::DataSet(writer_id) => ("DataSetMessage", writer_id),
                ChunkOf::Announcement => ("Announcement", None),
            };
            report.chunk = Some(members! {
                "part_of": of,
                "writer_id": writer_id,
                "sequence_number": chunk.sequence_number,
                "offset": chunk.offset,
                "size": chunk.data.len(),
                "total_size": chunk.total_size,
                "data": hex::encode(&chunk.data),
            });
        }
        Content::Probe(Probe::MetaData(writer_ids)) => {
            report.probe = Some(members! { "type": "MetaData", "writer_ids": writer_ids });
        }
        Content::Probe(Probe::Other(body)) => {
            report.probe = Some(members! { "type": "Other", "body": hex::encode(body) });
        }
        Content::Announcement(announcement) => {
            let mut members = match announcement.content {
                Announced::MetaData { writer_id, meta_data, status } => {
                    report.metadata = Some(MetaData::new(Some(writer_id), *meta_data));
                    members! { "type": "MetaData", "status_code": status.0 }
                }
                Announced::Other { kind, body } => {
                    members! { "type": "Other", "type_id": kind, "body": hex::encode(body) }
                }
            };
            members.0.push(("sequence_number", announcement.sequence_number.into()));
            report.announcement = Some(members);
        }
    }
    Ok(report)
}

/// No part of the key is shown, so that a report can be passed on.
fn security(
    header: SecurityHeader,
    policy: Policy,
    datagram: &[u8],
    payload_offset: usize,
    decrypted: &[u8],
) -> Members {
    let (signed, signature) = datagram.split_at(datagram.len() - SIGNATURE_BYTES);
    let payload = match header.mode {
        SecurityMode::Sign => &signed[payload_offset..],
        SecurityMode::SignAndEncrypt => decrypted,
    };
    members! {
        "policy": policy.uri().rsplit('#').next(),
        "policy_uri": policy.uri(),
        "mode": format!("{:?}", header.mode),
        "token_id": header.token_id,
        "signing_key": (),
        "encrypting_key": (),
        "key_nonce": (),
        "message_nonce": hex::encode(header.nonce.to_bytes()),
        "first_counter_block": (),
        "payload_offset": payload_offset,
        "plaintext_payload": hex::encode(payload),
        "signature": hex::encode(signature),
    }
}

/// Subscribers skip a message whose first bit is clear, but its content may tell why it is.
fn read_as_valid(invalid: &DataSetMessage) -> Option<DataSetMessage> {
    let mut bytes = invalid.undecoded.clone()?;
    *bytes.first_mut()? |= 1;
    DataSetMessage::decode(invalid.writer_id, &bytes, None).ok()
}

fn data_set(Resolved { message, types, configured_size }: Resolved) -> DataSet {
    let is_valid = message.header.kind != MessageKind::Invalid;
    let message = if is_valid { message } else { read_as_valid(&message).unwrap_or(message) };
    let header = message.header;
    let fields = message.fields.into_iter().enumerate().map(|(place, field)| Field {
        index: Some(field.index.into()),
        name: None,
        max_string_length: types.get(place).map(|it| it.max_string_length).filter(|&it| it != 0),
        encoding: header.encoding,
        data: field.data,
    });
    let members = Members::from(DataSetHeader {
        writer_id: message.writer_id,
        is_valid,
        kind: header.kind,
        encoding: header.encoding,
        sequence_number: header.sequence_number.map(u32::from),
        timestamp: header.timestamp,
        picoseconds: header.picoseconds,
        status: header.status,
        major_version: header.major_version,
        minor_version: header.minor_version,
        configured_size,
    });
    DataSet { header: members, fields: fields.collect() }
}
