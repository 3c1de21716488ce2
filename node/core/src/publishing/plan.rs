//! A writer group, resolved to the tags it reads and the output it sends to.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use plantmesh_mesh::lease::Claim;
use plantmesh_pubsub::{EncodeError, Fields, GroupWriter, PublisherId};
use tokio::sync::OnceCell;

use crate::plant::{Group, Publisher};
use crate::ports::{Destination, Output, Ports};
use crate::report::SourceState;
use crate::running::OpenSource;

/// How long the quorum may fail to commit is about half of this.
const RESERVED_TIME: Duration = Duration::from_secs(120);
/// A quarter of the widest jump that subscribers accept in a 16-bit number.
const BLOCK_MAX: u64 = 4096;
const BLOCK_MIN: u64 = 16;

/// An output that the groups sending to one URL share, opened when first needed.
pub(crate) struct Outlet {
    ports: Arc<dyn Ports>,
    pub url: String,
    output: OnceCell<Arc<dyn Output>>,
}

impl Outlet {
    pub fn new(ports: Arc<dyn Ports>, url: String) -> Outlet {
        Outlet { ports, url, output: OnceCell::new() }
    }

    pub async fn open(&self) -> io::Result<Arc<dyn Output>> {
        let to = Destination { url: self.url.clone(), ..Destination::default() };
        let open = || async { self.ports.open_output(&to).await.map(Arc::from) };
        self.output.get_or_try_init(open).await.cloned()
    }
}

pub(crate) struct Plan {
    pub outlet: Arc<Outlet>,
    pub interval: Duration,
    pub keep_alive: Duration,
    /// The group's own, then one for each writer.
    pub claims: Vec<Claim>,
    publisher_id: PublisherId,
    group_id: u16,
    writer_ids: Vec<u16>,
    /// For each writer, its fields in runs that come from one source and are read under one lock.
    writers: Vec<Vec<(Arc<OpenSource>, Vec<usize>)>>,
}

impl Plan {
    pub fn new(
        publisher: &Publisher,
        group: &Group,
        outlet: Arc<Outlet>,
        sources: &BTreeMap<String, Arc<OpenSource>>,
    ) -> Plan {
        let writers = group.writers.iter().map(|writer| {
            let runs = writer.fields.chunk_by(|a, b| a.source == b.source).map(|run| {
                // An artifact's publishers use only sources of their own cell.
                (sources[&run[0].source].clone(), run.iter().map(|field| field.tag).collect())
            });
            runs.collect()
        });
        let writer_ids: Vec<u16> = group.writers.iter().map(|writer| writer.id).collect();
        let messages = RESERVED_TIME.div_duration_f64(group.interval).ceil() as u64;
        let block = messages.clamp(BLOCK_MIN, BLOCK_MAX);
        let publisher_id = publisher.publisher_id.clone();
        let sender = wire_identity(&publisher_id);
        let claim = |kind, id| Claim { name: format!("{kind}/{id}/{sender}"), block };
        let writer_claims = writer_ids.iter().map(|id| claim("writer", *id));
        Plan {
            outlet,
            interval: group.interval,
            keep_alive: group.keep_alive,
            claims: std::iter::once(claim("group", group.id)).chain(writer_claims).collect(),
            publisher_id,
            group_id: group.id,
            writer_ids,
            writers: writers.collect(),
        }
    }

    /// Whether every source has ended its first attempt. Before that, this node would send Bad
    /// fields where another could send values.
    pub fn is_ready(&self) -> bool {
        let mut sources = self.writers.iter().flatten().map(|(source, _)| source);
        sources.all(|source| source.tags.status().state != SourceState::Connecting)
    }

    pub fn source_names(&self) -> BTreeSet<&str> {
        self.writers.iter().flatten().map(|(open, _)| open.source.name.as_str()).collect()
    }

    pub fn encoder(&self) -> Result<GroupWriter, EncodeError> {
        GroupWriter::new(self.publisher_id.clone(), self.group_id, self.writer_ids.clone())
    }

    pub fn fill(&self, writer: usize, fields: &mut Fields) {
        for (source, tags) in &self.writers[writer] {
            let table = source.tags.read();
            tags.iter().for_each(|tag| fields.push(table.get(*tag)));
        }
    }
}

/// Part of the names that ceilings are stored under, so it must never change.
fn wire_identity(id: &PublisherId) -> String {
    let kind = match id {
        PublisherId::Byte(_) => "u8",
        PublisherId::UInt16(_) => "u16",
        PublisherId::UInt32(_) => "u32",
        PublisherId::UInt64(_) => "u64",
        PublisherId::String(_) => "text",
    };
    format!("{kind}:{id}")
}
