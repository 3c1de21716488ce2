//! The built-in plant, and the changes that deployments make to any plant.

use std::collections::BTreeSet;
use std::time::Duration;

use plantmesh_core::plant::{Artifact, DEFAULT_CELL, Group, Plant, Publisher, compose};
use plantmesh_pubsub::PublisherId;

use crate::scenario::Change;

/// Short, so that a run sees deployments time out.
pub(crate) const DEADLINE: Duration = Duration::from_secs(4);
/// A host name that resolves everywhere but on the node whose index follows it.
pub(crate) const UNKNOWN_HOST: &str = "opc.udp://unknown-on-";

pub(crate) fn built_in(interval: Duration) -> Result<Artifact, String> {
    let interval = humantime::format_duration(interval);
    let text = format!(
        r#"
        [[source]]
        name = "press"
        endpoint = "opc.tcp://press:4840"
        security = "none"
        tags = [
          {{ name = "Count", node = "ns=2;s=Count", type = "Int64" }},
          {{ name = "Force", node = "ns=2;s=Force" }},
        ]

        [[publisher]]
        name = "live"
        url = "opc.udp://239.0.0.1:4840"
        publisher-id = 2234

        [[publisher.group]]
        name = "fast"
        id = 100
        interval = "{interval}"

        [[publisher.group.writer]]
        name = "press"
        id = 1
        tags = ["press/*"]
        "#
    );
    compose(&text, |_| Err(std::io::ErrorKind::NotFound.into()))
        .map_err(|errors| errors.render("the built-in plant"))
}

/// The cells that publish, of which there is always one.
pub fn cells(plant: &Artifact) -> Vec<String> {
    let cells = BTreeSet::from_iter(
        plant.plant().publishers.iter().map(|publisher| publisher.cell.clone()),
    );
    if cells.is_empty() { vec![DEFAULT_CELL.into()] } else { Vec::from_iter(cells) }
}

/// A plant, and the changes that are made to it at present.
pub(crate) struct Variants {
    base: Artifact,
    changes: Vec<Change>,
}

impl Variants {
    pub fn of(base: Artifact) -> Variants {
        Variants { base, changes: Vec::new() }
    }

    /// `None` if this plant cannot be changed in that way.
    pub fn next(&mut self, change: Change, refuser: usize) -> Option<Artifact> {
        let mut changes = self.changes.clone();
        match changes.iter().position(|made| *made == change) {
            Some(position) => drop(changes.remove(position)),
            None => changes.push(change),
        }
        let mut plant = self.base.plant().clone();
        for change in &changes {
            alter(&mut plant, self.base.plant(), *change, refuser)?;
        }
        let artifact = Artifact::from_plant(plant).ok()?;
        changes.retain(|change| *change != Change::Refused);
        self.changes = changes;
        Some(artifact)
    }
}

fn alter(plant: &mut Plant, base: &Plant, change: Change, refuser: usize) -> Option<()> {
    fn first_group(plant: &mut Plant) -> Option<&mut Group> {
        plant.publishers.first_mut()?.groups.first_mut()
    }
    let copy = |name: &str| {
        let mut publisher = base.publishers.first()?.clone();
        publisher.groups.truncate(1);
        let publisher_id = PublisherId::String(name.into());
        Some(Publisher { name: name.into(), publisher_id, ..publisher })
    };
    match change {
        Change::Nothing | Change::Draft => {}
        Change::Sampling => plant.sources.first_mut()?.sampling += Duration::from_millis(1),
        Change::Interval => {
            let group = first_group(plant)?;
            group.interval *= 2;
            group.keep_alive = group.keep_alive.max(group.interval);
        }
        Change::MoveWriters => {
            let group = first_group(plant)?;
            (group.name, group.id) = ("moved".into(), 0x7FFF);
        }
        Change::Publisher => plant.publishers.push(copy("added")?),
        Change::Refused => {
            let url = format!("{UNKNOWN_HOST}{refuser}:4840");
            plant.publishers.push(Publisher { url, ..copy("refused")? });
        }
    }
    Some(())
}
