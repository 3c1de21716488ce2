//! The built-in plant, and the changes that deployments make to any plant.

use std::collections::BTreeSet;
use std::time::Duration;

use plantmesh_core::plant::{
    Artifact, DEFAULT_CELL, Group, LeaseScope, Plant, Protection, Publisher, Redundancy, Security,
    Spelled, compose,
};
use plantmesh_pubsub::PublisherId;
use plantmesh_pubsub::security::SecurityMode;

use crate::scenario::{Change, PubSub, Scenario};

/// Short, so that a run sees deployments time out.
pub(crate) const DEADLINE: Duration = Duration::from_secs(4);
/// A host name that resolves everywhere but on the node whose index follows it.
pub(crate) const UNKNOWN_HOST: &str = "opc.udp://unknown-on-";

/// One stream by default. With any PubSub setting it has a second group, which sends deltas and
/// chunks.
pub(crate) fn built_in(scenario: &Scenario) -> Result<Artifact, String> {
    let PubSub { redundancy, lease, security, has_subscriber } = scenario.pubsub;
    let interval = humantime::format_duration(scenario.interval);
    let (id, sharing) = match redundancy {
        Redundancy::None => ("'line-{node}'", "redundancy = 'none'".into()),
        _ => (
            "2234",
            format!("redundancy = '{}'\nlease = '{}'", redundancy.spelling(), lease.spelling()),
        ),
    };
    let secured_by = |group| match security {
        Security::None => String::new(),
        mode => format!("security-group = '{group}'\nsecurity-mode = '{}'", mode.name()),
    };
    let (own_keys, outside_keys) = (secured_by("line"), secured_by("ovens"));
    let is_plain = scenario.pubsub == PubSub::default();
    let spares = (0..if is_plain { 0 } else { 40 })
        .map(|n| format!("{{ name = 'S{n}', node = 'ns=2;i={n}' }},"));
    let spares = String::from_iter(spares);
    let mut text = format!(
        r#"
        [[source]]
        name = "press"
        endpoint = "opc.tcp://press:4840"
        security = "none"
        tags = [
          {{ name = "Count", node = "ns=2;s=Count", type = "Int64" }},
          {{ name = "Force", node = "ns=2;s=Force" }},
          {spares}
        ]

        [[publisher]]
        name = "live"
        url = "opc.udp://239.0.0.1:4840"
        publisher-id = {id}
        {sharing}
        {own_keys}

        [[publisher.group]]
        name = "fast"
        id = 100
        interval = "{interval}"
        writer = [{{ name = "press", id = 1, tags = ["press/Count", "press/Force"] }}]
        "#
    );
    if !is_plain {
        text += r#"
        [[publisher.group]]
        name = "slow"
        id = 101
        interval = "200ms"
        max-message-size = 300
        writer = [
          { name = "all", id = 2, tags = ["press/*"], fields = "data-value", key-frame-count = 10 },
          { name = "still", id = 3, tags = ["press/S9"], key-frame-count = 100 },
        ]

        [[security-group]]
        name = "line"
        key-lifetime = "8s"
        "#;
    }
    if has_subscriber {
        let node = scenario.nodes.first().filter(|_| redundancy == Redundancy::None);
        let node = node.map(|name| format!("node = '{name}'")).unwrap_or_default();
        text += &format!(
            r#"
        [[security-group]]
        name = "ovens"
        key-service = "opc.tcp://keys:4840"

        [[subscriber]]
        name = "upstream"
        url = "opc.udp://239.0.0.2:4840"
        {sharing}
        {node}
        {outside_keys}

        [[subscriber.group]]
        name = "ovens"
        dispatch-url = "http://application/ovens"
        reader = [{{ name = "oven", publisher-id = 7, writer-id = 1, fields = ["Temperature"] }}]
        "#
        );
    }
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
        let publisher_id = PublisherId::String(match publisher.has_id_per_node() {
            true => format!("{name}-{{node}}"),
            false => name.into(),
        });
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
        Change::Lease => {
            let lease = &mut plant.publishers.first_mut()?.lease;
            let is_whole = *lease == LeaseScope::Connection;
            *lease = if is_whole { LeaseScope::Group } else { LeaseScope::Connection };
        }
        Change::Security => {
            let group = base.security_groups.first()?.name.clone();
            let security = &mut first_group(plant)?.security;
            *security = security
                .is_none()
                .then_some(Protection { group, mode: SecurityMode::SignAndEncrypt });
        }
        Change::Fields => first_group(plant)?.writers.first_mut()?.fields.reverse(),
        Change::Publisher => plant.publishers.push(copy("added")?),
        Change::Refused => {
            let url = format!("{UNKNOWN_HOST}{refuser}:4840");
            plant.publishers.push(Publisher { url, ..copy("refused")? });
        }
    }
    Some(())
}
