//! The metadata version of each data set. A deployment stamps them, so that all replicas send the
//! same ones.

use std::collections::BTreeMap;

use bytes::Bytes;
use plantmesh_mesh::Mesh;
use plantmesh_pubsub::uadp::FieldEncoding;
use plantmesh_pubsub::{BuiltInType, ConfigurationVersion, PublisherId};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::Date;
use crate::plant::{Plant, Publisher, Writer};

/// In the year 2127. A clock that says more still leaves versions room to rise.
const TIME_MAX: u32 = u32::MAX - (1 << 28);

/// By the publisher id as the plant has it, and the writer id.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Versions(BTreeMap<PublisherId, BTreeMap<u16, Stamp>>);

/// A version, and enough of its data set to tell a later one from it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Stamp {
    major: u32,
    minor: u32,
    field_count: usize,
    digest: [u8; 16],
}

impl Versions {
    /// Those of `plant`, if it follows the plant that has these. What has changed gets `fresh`.
    pub fn next(&self, plant: &Plant, fresh: u32) -> Versions {
        let (tags, mut next) = (plant.tag_types(), Versions::default());
        for (publisher, group) in plant.writer_groups() {
            let stamps = next.0.entry(publisher.publisher_id.clone()).or_default();
            for writer in &group.writers {
                let fields = writer.fields.iter();
                let fields =
                    fields.map(|it| (it.source.as_str(), tags[it.source.as_str()][it.tag]));
                let digest_of_first = |count| digest(writer, fields.clone().take(count));
                let field_count = writer.fields.len();
                let digest = digest_of_first(field_count);
                let (major, minor) = match self.stamp(publisher, writer) {
                    Some(old) if old.digest == digest => (old.major, old.minor),
                    Some(old) if old.digest == digest_of_first(old.field_count) => {
                        (old.major, fresh)
                    }
                    _ => (fresh, fresh),
                };
                stamps.insert(writer.id, Stamp { major, minor, field_count, digest });
            }
        }
        next
    }

    /// For a writer of the plant that these were stamped for.
    pub fn of(&self, publisher: &Publisher, writer: &Writer) -> ConfigurationVersion {
        let (major, minor) = self.stamp(publisher, writer).map_or((0, 0), |s| (s.major, s.minor));
        ConfigurationVersion { major, minor }
    }

    /// The highest of them, or 0.
    pub fn highest(&self) -> u32 {
        self.0.values().flat_map(BTreeMap::values).map(|stamp| stamp.minor).max().unwrap_or(0)
    }

    fn stamp(&self, publisher: &Publisher, writer: &Writer) -> Option<&Stamp> {
        self.0.get(&publisher.publisher_id)?.get(&writer.id)
    }

    pub fn to_bytes(&self) -> Bytes {
        postcard::to_stdvec(self).expect("it writes to memory").into()
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Versions, String> {
        postcard::from_bytes(bytes)
            .map_err(|error| format!("its metadata versions are damaged ({error})"))
    }
}

fn digest<'p>(
    writer: &Writer,
    fields: impl Iterator<Item = (&'p str, (&'p str, Option<BuiltInType>))>,
) -> [u8; 16] {
    // No name holds a control character.
    let mut hash = Sha256::new_with_prefix(&writer.name);
    // Raw fields are announced as scalars, and the others as of any rank.
    hash.update([u8::from(writer.encoding == FieldEncoding::RawData)]);
    for (source, (tag, data_type)) in fields {
        let type_id = [data_type.map_or(0, |kind| kind as u8)];
        let parts: [&[u8]; 6] = [b"\0", source.as_bytes(), b"\0", tag.as_bytes(), b"\0", &type_id];
        parts.iter().for_each(|part| hash.update(part));
    }
    let hash = hash.finalize();
    std::array::from_fn(|index| hash[index])
}

/// The version for what a deployment of this node changes now. It is above `highest`.
pub(super) fn fresh(mesh: &Mesh, highest: u32) -> u32 {
    let (roster, me) = (mesh.roster().borrow().clone(), mesh.me().id());
    let others = || roster.members().filter(|member| member.id() != me);
    let place = others().filter(|member| member.id() < me).count();
    fresh_at(mesh.host().clock.wall().into(), highest, place as u32, others().count() as u32 + 1)
}

/// Each node has every `node_count`th number to itself, so that two that deploy unaware of each
/// other never give different data sets the same version.
fn fresh_at(now: Date, highest: u32, place: u32, node_count: u32) -> u32 {
    let time = now.since_1970().saturating_sub(Date::YEAR_2000.since_1970()).as_secs();
    let least =
        u32::try_from(time).unwrap_or(u32::MAX).min(TIME_MAX).max(highest.saturating_add(1));
    least.saturating_add((place + node_count - least % node_count) % node_count)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::plant::{Artifact, compose};

    const PLANT: &str = r#"
        source = [{ name = "s", endpoint = "opc.tcp://plc", tags = [
            { name = "a", node = "i=1" }, { name = "b", node = "i=2", type = "Byte" },
            { name = "c", node = "i=3", type = "Double" },
        ] }]
        publisher = [{ name = "p", url = "opc.udp://hmi", publisher-id = 1, group = [
            { name = "g", id = 1, interval = "1s", writer = [
                { name = "w", id = 7, tags = ["s/b", "s/c"] },
            ] },
        ] }]"#;

    fn artifact(text: &str) -> Artifact {
        compose(text, |_| unreachable!()).unwrap()
    }

    #[test]
    fn a_version_changes_only_with_its_data_set() {
        let first = Versions::default().next(artifact(PLANT).plant(), 10);
        let first = Versions::from_bytes(&first.to_bytes()).unwrap();
        for (from, to, expected) in [
            ("id = 7", r#"id = 7, fields = "raw""#, (20, 20)),
            ("1s", "2s", (10, 10)),
            ("i=2", "i=9", (10, 10)),
            (r#""a""#, r#""z""#, (10, 10)),
            (r#""g", id = 1"#, r#""h", id = 2"#, (10, 10)),
            ("id = 7", r#"id = 7, fields = "data-value""#, (10, 10)),
            (r#""s/c"]"#, r#""s/c", "s/a"]"#, (10, 20)),
            (r#"["s/b""#, r#"["s/a", "s/b""#, (20, 20)),
            (r#", "s/c""#, "", (20, 20)),
            (r#""s/b", "s/c""#, r#""s/c", "s/b""#, (20, 20)),
            (r#"b""#, r#"bb""#, (20, 20)),
            ("Byte", "Int32", (20, 20)),
            (r#""w""#, r#""v""#, (20, 20)),
            ("id = 7", "id = 8", (20, 20)),
            ("publisher-id = 1", "publisher-id = 2", (20, 20)),
        ] {
            assert!(PLANT.contains(from), "{from}");
            let next = artifact(&PLANT.replace(from, to));
            let (publisher, group) = next.plant().writer_groups().next().unwrap();
            let version = first.next(next.plant(), 20).of(publisher, &group.writers[0]);
            assert_eq!((version.major, version.minor), expected, "{to}");
        }
    }

    #[test]
    fn fresh_versions_rise_and_differ_between_nodes_whatever_the_clock_says() {
        let year = |year| Date::try_from(format!("{year}-01-01T00:00:00Z")).unwrap();
        assert_eq!(fresh_at(year(2001), 0, 0, 1), 366 * 24 * 3600);
        let mut highest = 0;
        for now in [1970, 2027, 2027, 1970, 2099, 9999, 9999, 2027].map(year) {
            let all = BTreeSet::from_iter((0..3).map(|place| fresh_at(now, highest, place, 3)));
            assert!(all.len() == 3 && all.iter().all(|fresh| *fresh > highest), "{now}: {all:?}");
            highest = *all.last().unwrap();
        }
    }
}
