//! The report on a JSON message.

use anyhow::Result;
use plantmesh_pubsub::json::{DataSetMessage, Message, NetworkHeader};
use plantmesh_pubsub::uadp::{self, MessageKind};
use plantmesh_pubsub::{DataSetMetaData, PublisherId};

use super::report::{self, DataSet, DataSetHeader, Field, Members, MetaData, Report};
use super::report::{members, ticks};
use super::types::Types;

pub fn decode(text: &[u8], types: &Types) -> Result<Report> {
    let described = |fields: &Vec<_>| DataSetMetaData { fields: fields.clone(), ..<_>::default() };
    let described: Vec<_> = types.0.iter().map(described).collect();
    let mut in_turn = described.iter().cycle();
    // Types go by place, which the fields of a delta frame do not keep.
    let message = Message::decode_with(text, |_, header| {
        in_turn.next().filter(|_| header.kind != MessageKind::DeltaFrame)
    })?;
    let mut report = Report { encoding: "json", size: text.len(), ..Report::default() };
    match message {
        Message::Data(mut message) => {
            if let Some(first) = message.data_sets.first() {
                let outer = &mut message.header;
                outer.publisher_id =
                    outer.publisher_id.take().or(first.header.publisher_id.clone());
            }
            report.network_message = network(&message.header);
            report.dataset_messages = message.data_sets.into_iter().map(data_set).collect();
        }
        Message::MetaData(message) => {
            report.network_message = network(&message.header);
            let mut metadata = MetaData::new(message.writer_id, message.meta_data);
            let own = members! {
                "writer_name": message.writer_name,
                "timestamp": ticks(message.timestamp),
            };
            metadata.header.0.extend(own.0);
            report.metadata = Some(metadata);
        }
        Message::Status(message) => {
            report.network_message = network(&message.header);
            report.status = Some(members! {
                "state": message.state.to_string(),
                "is_cyclic": message.is_cyclic,
                "timestamp": ticks(message.timestamp),
                "next_report_timestamp": ticks(message.next_report_time),
            });
        }
    }
    Ok(report)
}

fn network(header: &NetworkHeader) -> Members {
    let as_uadp = uadp::NetworkHeader {
        publisher_id: header.publisher_id.as_deref().map(narrowest_id),
        data_set_class_id: header.data_set_class_id,
        ..uadp::NetworkHeader::default()
    };
    let mut network = report::network(&as_uadp, false, header.message_id.as_deref());
    network.0.extend(where_present(members! { "writer_group_name": header.writer_group_name }));
    network
}

/// For the members that UADP has no place for.
fn where_present(members: Members) -> impl Iterator<Item = (&'static str, serde_json::Value)> {
    members.0.into_iter().filter(|(_, value)| !value.is_null())
}

/// JSON writes a numeric id as its digits, and drops its width.
fn narrowest_id(text: &str) -> PublisherId {
    match text.parse::<u64>().ok().filter(|id| id.to_string() == text) {
        Some(id) if let Ok(id) = id.try_into() => PublisherId::Byte(id),
        Some(id) if let Ok(id) = id.try_into() => PublisherId::UInt16(id),
        Some(id) if let Ok(id) = id.try_into() => PublisherId::UInt32(id),
        Some(id) => PublisherId::UInt64(id),
        None => PublisherId::String(text.to_owned()),
    }
}

fn data_set(DataSetMessage { header, fields }: DataSetMessage) -> DataSet {
    let mut members = Members::from(DataSetHeader {
        writer_id: header.writer_id,
        is_valid: header.kind != MessageKind::Invalid,
        kind: header.kind,
        encoding: header.encoding,
        sequence_number: header.sequence_number,
        timestamp: header.timestamp,
        picoseconds: None,
        status: header.status.map(|status| (status.0 >> 16) as u16),
        major_version: header.major_version,
        minor_version: header.minor_version,
        configured_size: None,
    });
    members.0.extend(where_present(members! {
        "writer_name": header.writer_name,
        "writer_group_name": header.writer_group_name,
        "publisher_id": header.publisher_id,
    }));
    let fields = fields.into_iter().enumerate().map(|(place, field)| Field {
        index: (header.kind != MessageKind::DeltaFrame).then_some(place),
        name: Some(field.name),
        max_string_length: None,
        encoding: header.encoding,
        data: field.data,
    });
    DataSet { header: members, fields: fields.collect() }
}
