//! Which of the reader groups at one address a datagram may concern, so that its cost does not grow
//! with their number.

use std::collections::{BTreeMap, BTreeSet};

use plantmesh_pubsub::uadp::Envelope;

use crate::plant::Reader;

#[derive(Default)]
pub(super) struct Routes {
    groups: Vec<String>,
    /// Places in `groups`, by writer id. A publisher goes by its id as text, since a reader may take
    /// a number in any width.
    by_publisher: BTreeMap<String, BTreeMap<u16, Vec<usize>>>,
}

impl Routes {
    pub fn add(&mut self, group: &str, readers: &[Reader]) {
        for reader in readers {
            let writers = self.by_publisher.entry(reader.publisher_id.to_string()).or_default();
            writers.entry(reader.writer_id).or_default().push(self.groups.len());
        }
        self.groups.push(group.to_owned());
    }

    /// Each comes once. One that cannot be read goes to all, which count it.
    pub fn groups_for(&self, datagram: &[u8]) -> impl Iterator<Item = &str> {
        let places = match Envelope::read(datagram) {
            Ok(envelope) => self.places_for(&envelope).unwrap_or_default(),
            Err(_) => (0..self.groups.len()).collect(),
        };
        places.into_iter().map(|place| self.groups[place].as_str())
    }

    fn places_for(&self, envelope: &Envelope) -> Option<BTreeSet<usize>> {
        let writers = self.by_publisher.get(&envelope.header.publisher_id.as_ref()?.to_string())?;
        let named = envelope.writer_ids().filter_map(|id| writers.get(&id));
        Some(match envelope.writer_ids().next() {
            Some(_) => named.flatten().copied().collect(),
            None => writers.values().flatten().copied().collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use plantmesh_pubsub::PublisherId;
    use plantmesh_pubsub::uadp::{DataSetMessage, NetworkMessage};

    use super::*;
    use crate::plant::compose;

    #[test]
    fn a_datagram_goes_only_to_the_groups_of_its_writers() {
        let group = |(name, publisher, writer): (&str, u8, u8)| {
            let reader =
                format!("publisher-id = {publisher}, writer-id = {writer}, fields = ['x']");
            format!("{{ name = '{name}', reader = [{{ name = '{name}', {reader} }}] }}")
        };
        let groups = [("a", 7, 1), ("b", 7, 2), ("c", 8, 1)].map(group).join(", ");
        let text =
            format!("[[subscriber]]\nname = 's'\nurl = 'opc.udp://127.0.0.1'\ngroup = [{groups}]");
        let artifact = compose(&text, |_| unreachable!()).unwrap();
        let mut routes = Routes::default();
        artifact.plant().reader_groups().for_each(|(_, it)| routes.add(&it.name, &it.readers));

        let route = |publisher, writers: &[Option<u16>]| {
            let mut message = NetworkMessage::default();
            message.header.publisher_id = Some(publisher);
            let data_set = |&writer_id| DataSetMessage { writer_id, ..Default::default() };
            message.data_sets.extend(writers.iter().map(data_set));
            String::from_iter(routes.groups_for(&message.encode().unwrap()))
        };
        assert_eq!(route(PublisherId::Byte(7), &[Some(2), Some(2), Some(3)]), "b");
        assert_eq!(route(PublisherId::UInt32(7), &[Some(2), Some(1)]), "ab");
        assert_eq!(route(PublisherId::Byte(8), &[None]), "c");
        assert_eq!(route(PublisherId::Byte(9), &[Some(1)]), "");
        assert_eq!(String::from_iter(routes.groups_for(&[0xF1])), "abc");
    }
}
