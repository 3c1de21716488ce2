//! A publisher for all tags, in groups that each fit into a datagram.

use std::time::Duration;

use humantime::format_duration;
use plantmesh_pubsub::PublisherId;

use super::NoteKind;
use super::listing::Notes;
use crate::diagnostic::Problem;
use crate::plant::{Field, Group, Publisher, Source, Writer, url};

/// Leaves 65 bytes to a field, as the size of strings and arrays is not known beforehand.
const GROUP_FIELDS_MAX: usize = 1000;
/// Every message holds all its fields, changed or not. This is about 4 Mbit/s of Doubles.
const FIELDS_PER_SECOND_MAX: u64 = 50_000;
const INTERVAL_MIN: Duration = Duration::from_millis(100);
/// Even slow tags are repeated this often, so that a subscriber soon has them.
const REPEAT: Duration = Duration::from_secs(1);

pub fn of(sources: &[Source], url: &str, notes: &mut Notes) -> Result<Publisher, Problem> {
    let url = url::canonical_destination(url)
        .map_err(|problem| Problem::new(format!("--publish: {}", problem.cause), problem.cure))?;
    let fields: usize = sources.iter().map(|source| source.tags.len()).sum();
    let affordable =
        Duration::from_millis((fields as u64 * 10).div_ceil(FIELDS_PER_SECOND_MAX) * 100);
    let mut groups = Vec::new();
    for source in sources {
        let interval = source.sampling.clamp(INTERVAL_MIN, REPEAT).max(affordable);
        let (tags, first) = (Vec::from_iter(0..source.tags.len()), groups.len() + 1);
        for part in tags.chunks(GROUP_FIELDS_MAX) {
            let id = u16::try_from(groups.len() + 1).unwrap_or(u16::MAX);
            let name = format!("group-{id}");
            let fields = part.iter().map(|tag| Field { source: source.name.clone(), tag: *tag });
            let writer = Writer {
                name: source.name.clone(),
                id,
                fields: fields.collect(),
                ..Writer::default()
            };
            let keep_alive = interval.max(REPEAT);
            groups.push(Group {
                name,
                id,
                interval,
                keep_alive,
                writers: vec![writer],
                ..Group::default()
            });
        }
        let ids = match groups.len() {
            last if last == first => format!("group and writer {first}"),
            last => format!("groups and writers {first} to {last}"),
        };
        let cause = format!(
            "publisher 1 sends its tags to {url} every {}, as {ids}, with at most \
             {GROUP_FIELDS_MAX} in a datagram",
            format_duration(interval)
        );
        notes.add(NoteKind::Added, &format!("source `{}`", source.name), cause);
    }
    let (cell, publisher_id) = (sources[0].cell.clone(), PublisherId::UInt16(1));
    Ok(Publisher { name: "stream".into(), url, cell, publisher_id, groups, ..Publisher::default() })
}

/// A comment for the end of a plant file that has no publisher.
pub fn advice(source: &Source) -> String {
    let tags = if source.tags.len() > GROUP_FIELDS_MAX { &source.tags[0].name } else { "*" };
    format!(
        r#"
# Nothing is published yet. Import again with `--publish opc.udp://HOST:4840` to publish every tag,
# or add a publisher like this one:
#
# [[publisher]]
# name = "stream"
# url = "opc.udp://192.168.0.20:4840"
# publisher-id = 1
#
# [[publisher.group]]
# name = "group-1"
# id = 1
# interval = "1s"
# writer = [{{ name = "{name}", id = 1, tags = [{tags}] }}]
"#,
        name = source.name,
        tags = toml::Value::from(format!("{}/{tags}", source.name))
    )
}
