//! A writer group, resolved to the tags it reads, its metadata and the output it sends to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use plantmesh_pubsub::redundancy::Claim;
use plantmesh_pubsub::uadp::FieldEncoding;
use plantmesh_pubsub::{
    BuiltInType, CHUNKS_MAX, DATA_SET_BYTES_MAX, DataSetMetaData, FieldMetaData, Fields,
    GroupSecurity, GroupSettings, WriterSettings,
};

use super::Outlet;
use crate::deployment::Versions;
use crate::plant::{Field, Group, Publisher, datagram};
use crate::report::SourceState;
use crate::running::OpenSource;

/// How long the quorum may fail to commit is about half of this.
const RESERVED_TIME: Duration = Duration::from_secs(120);
/// A quarter of the widest jump that subscribers accept in a 16-bit number.
const BLOCK_MAX: u64 = 4096;
const BLOCK_MIN: u64 = 16;

type Sources = BTreeMap<String, Arc<OpenSource>>;

pub(crate) struct Plan {
    pub outlet: Arc<Outlet>,
    pub settings: GroupSettings,
    /// The group's own, then one for each writer.
    pub claims: Vec<Claim>,
    /// All fields, in order. The list is flat and small, since a send's time goes to cache misses.
    spans: Vec<Span>,
}

/// Fields of one writer that are neighbours in one source. The plant's limits keep the numbers small.
struct Span {
    source: Arc<OpenSource>,
    first: u32,
    count: u16,
    writer: u16,
}

impl Plan {
    /// `node` is this node's name.
    pub fn new(
        (publisher, group): (&Publisher, &Group),
        node: &str,
        versions: &Versions,
        outlet: Arc<Outlet>,
        sources: &Sources,
    ) -> Plan {
        let writers = group.writers.iter().map(|writer| WriterSettings {
            id: writer.id,
            encoding: writer.encoding,
            key_frame_count: writer.key_frame_count,
            metadata: DataSetMetaData {
                name: writer.name.clone(),
                version: versions.of(publisher, writer),
                fields: (writer.fields.iter())
                    .map(|field| describe(field, writer.encoding, sources))
                    .collect(),
                ..DataSetMetaData::default()
            },
        });
        let settings = GroupSettings {
            publisher_id: publisher.id_on(node),
            group_id: group.id,
            interval: group.interval,
            keep_alive: group.keep_alive,
            max_message_size: group.max_message_size,
            security: (group.security.as_ref())
                .map(|it| GroupSecurity { group: it.group.clone(), mode: it.mode }),
            writers: writers.collect(),
        };
        let mut spans = Vec::new();
        for (writer, fields) in group.writers.iter().map(|it| &it.fields).enumerate() {
            for run in fields.chunk_by(|a, b| a.source == b.source && a.tag + 1 == b.tag) {
                // An artifact's publishers use only sources of their own cell.
                let (source, first) = (sources[&run[0].source].clone(), run[0].tag as u32);
                spans.push(Span { source, first, count: run.len() as u16, writer: writer as u16 });
            }
        }
        Plan { outlet, claims: claims(group, &settings), settings, spans }
    }

    /// Whether every source has ended its first attempt. Before that, this node would send Bad
    /// fields where another could send values.
    pub fn is_ready(&self) -> bool {
        runs(&self.spans).all(|(source, _)| source.tags.status().state != SourceState::Connecting)
    }

    pub fn source_names(&self) -> BTreeSet<&str> {
        runs(&self.spans).map(|(open, _)| open.source.name.as_str()).collect()
    }

    pub fn fill(&self, writer: usize, fields: &mut Fields) {
        let start_of = |writer| self.spans.partition_point(|it| usize::from(it.writer) < writer);
        for (source, run) in runs(&self.spans[start_of(writer)..start_of(writer + 1)]) {
            let table = source.tags.read();
            for &Span { first, count, .. } in run {
                let tags = first as usize..first as usize + usize::from(count);
                tags.for_each(|tag| fields.push(table.get(tag)));
            }
        }
    }
}

/// Those that come from one source, and are read under one lock.
fn runs(spans: &[Span]) -> impl Iterator<Item = (&OpenSource, &[Span])> {
    spans.chunk_by(|a, b| Arc::ptr_eq(&a.source, &b.source)).map(|run| (&*run[0].source, run))
}

/// Nothing that a PLC has told this node goes in, or replicas could differ.
fn describe(field: &Field, encoding: FieldEncoding, sources: &Sources) -> FieldMetaData {
    let tag = &sources[&field.source].source.tags[field.tag];
    let name = format!("{}/{}", field.source, tag.name);
    let scalar = FieldMetaData::new(name, tag.data_type.unwrap_or(BuiltInType::Variant));
    match encoding {
        FieldEncoding::RawData => scalar,
        // A declared type also admits arrays of it.
        _ => FieldMetaData { value_rank: FieldMetaData::ANY_RANK, ..scalar },
    }
}

fn claims(group: &Group, settings: &GroupSettings) -> Vec<Claim> {
    let intervals = RESERVED_TIME.div_duration_f64(group.interval).ceil() as u64;
    let (id, block) = (&settings.publisher_id, |count: u64| count.clamp(BLOCK_MIN, BLOCK_MAX));
    // The group counts datagrams. Strings and arrays can make them many more than the plant tells,
    // and half a block must still be enough for a whole message.
    let room = datagram::room(id, group).unwrap_or(group.max_message_size);
    let sizes = settings.writers.iter().map(|writer| {
        let types = writer.metadata.fields.iter().map(|field| Some(field.built_in_type));
        let fields: usize = types.map(|it| datagram::field_bytes(writer.encoding, it)).sum();
        datagram::WRITER_HEADER_BYTES + fields
    });
    let usual = datagram::count(room, &Vec::from_iter(sizes)) as u64;
    let longest = datagram::count(room, &[DATA_SET_BYTES_MAX]).min(CHUNKS_MAX) as u64;
    let own = Claim::group(id, group.id, block((intervals * usual).max(2 * (longest + usual))));
    let writers = group.writers.iter().map(|writer| Claim::writer(id, writer.id, block(intervals)));
    std::iter::once(own).chain(writers).collect()
}
