//! What operators are told about the mesh as a whole.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use plantmesh_mesh::{Duty, Member, Mesh};

use crate::diagnostic::quoted;
use crate::plant::{Artifact, Plant, Redundancy, url};

/// How many nodes may read one PLC before it is worth a warning.
const READERS_MAX: usize = 3;
const NAMES_SHOWN_MAX: usize = 5;

pub(crate) fn too_few_nodes(mesh: &Mesh) -> Option<String> {
    let roster = mesh.roster().borrow().clone();
    let voters = Vec::from_iter(mesh.quorum().voters);
    match (voters.as_slice(), roster.members().count()) {
        ([voter], 2) => Some(format!(
            "Two nodes cannot fail over safely: {0} is the only voter, and nothing is published \
             while {0} is down. Add a witness, any third PC, with `plantmesh join TOKEN --witness`.",
            roster.name(*voter)
        )),
        ([voter], 3..) => Some(format!(
            "{0} is still the only voter, and nothing is published while {0} is down. Two more \
             nodes become voters as soon as they are running.",
            roster.name(*voter)
        )),
        _ => None,
    }
}

pub(crate) fn disk_fault(mesh: &Mesh) -> Option<String> {
    let fault = mesh.storage().fault()?;
    Some(format!(
        "This node cannot write to its disk ({fault}). Free some space, or repair the disk."
    ))
}

/// Why this node has no quorum, and the cure.
pub(crate) fn no_quorum(mesh: &Mesh) -> String {
    let roster = mesh.roster().borrow().clone();
    let peers = mesh.peers().borrow().clone();
    let voters = mesh.quorum().voters;
    let silent = voters.iter().filter(|id| **id != mesh.me().id() && peers.boot(**id).is_none());
    let mut silent: Vec<String> = silent.map(|voter| roster.name(*voter)).collect();
    silent.sort();
    let cause = match silent.as_slice() {
        [] => "a majority of the voters did not answer in time".to_owned(),
        [voter] => format!("voter {voter} is not answering"),
        voters => format!("voters {} are not answering", voters.join(" and ")),
    };
    format!(
        "No quorum: {cause}. This node publishes nothing without one. Start or reconnect a \
         majority of the voters, and publishing resumes by itself. If they are gone for good, use \
         `plantmesh recover`."
    )
}

/// What an earlier command has left for the operator to do or to know.
pub(crate) fn unfinished_business(mesh: &Mesh) -> Vec<String> {
    let consistency = mesh.store().consistency();
    let roster = mesh.roster().borrow().clone();
    let mut warnings = Vec::new();
    if roster.timing() != mesh.timing() {
        warnings.push(format!(
            "The mesh's timing is {} now, and this node still runs with {}. Restart the nodes, one \
             at a time.",
            roster.timing(),
            mesh.timing()
        ));
    }
    warnings.extend(consistency.stragglers.iter().map(|name| {
        format!("A forced switch went ahead without {name}. Its writes are merged when it returns.")
    }));
    let leaving = roster.members().filter(|member| member.duty == Duty::Leaving);
    warnings.extend(leaving.map(|member| {
        let name = &member.profile.name;
        format!("Node {name} is being removed, once other nodes have its leases and its vote.")
    }));
    warnings
}

pub(crate) fn before_deploying(mesh: &Mesh, artifact: &Artifact) -> Vec<String> {
    too_few_nodes(mesh).into_iter().chain(of_plant(mesh, artifact.plant())).collect()
}

/// What is unwise about running this plant on today's nodes.
pub(crate) fn of_plant(mesh: &Mesh, plant: &Plant) -> Vec<String> {
    let roster = mesh.roster().borrow().clone();
    let mut cells: BTreeMap<&str, Vec<&Member>> = BTreeMap::new();
    for member in roster.members().filter(|member| !member.profile.is_witness) {
        cells.entry(&member.profile.cell).or_default().push(member);
    }
    let members = |cell: &str| cells.get(cell).into_iter().flatten();

    // A node in maintenance still reads. Paths under one host and port lead to one server.
    let mut readers: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
    for source in &plant.sources {
        let address = source.endpoint.split('/').nth(2).unwrap_or_default();
        let names = members(&source.cell).map(|member| member.profile.name.as_str());
        readers.entry(address).or_default().extend(names);
    }
    let mut crowded: BTreeMap<BTreeSet<&str>, Vec<&str>> = BTreeMap::new();
    for (address, nodes) in readers.into_iter().filter(|(_, nodes)| nodes.len() > READERS_MAX) {
        crowded.entry(nodes).or_default().push(address);
    }
    let mut warnings = Vec::from_iter(crowded.into_iter().map(|(nodes, addresses)| {
        format!(
            "{} nodes ({}) would read the PLC at {}, and many PLCs allow only a few sessions. \
             Read a PLC in one cell of at most {READERS_MAX} nodes; move a node to another with \
             `plantmesh config set cell NAME`.",
            nodes.len(),
            some_of(nodes),
            some_of(addresses)
        )
    }));

    let sources = plant.sources.iter().map(|source| source.cell.as_str());
    let publishers = plant.publishers.iter().map(|p| &*p.cell);
    let subscribers = plant.subscribers.iter().map(|s| &*s.cell);
    let used: BTreeSet<&str> = sources.chain(publishers).chain(subscribers).collect();
    let mut empty = Vec::new();
    for cell in used {
        match Vec::from_iter(members(cell).filter(|member| member.is_working()))[..] {
            [] => empty.push(cell),
            [only] => warnings.push(format!(
                "Cell {cell} has no standby: its work stops while {} is down. Add a node with \
                 `plantmesh join TOKEN --cell {cell}`, or resume one that is drained.",
                only.profile.name
            )),
            _ => {}
        }
    }
    if !empty.is_empty() {
        warnings.push(format!(
            "No node works in cell {}, so nothing is published there. Correct `cell` in the plant \
             file, add a node with `plantmesh join TOKEN --cell NAME`, or resume one that is \
             drained.",
            some_of(empty)
        ));
    }
    let names = |cell: &str| Vec::from_iter(members(cell).map(|it| it.profile.name.as_str()));
    warnings.extend(absent_nodes(plant, names));
    warnings.extend(colliding_ids(plant, names));
    warnings.extend(unicast_subscribers(plant));
    warnings
}

fn absent_nodes<'a>(plant: &Plant, members: impl Fn(&str) -> Vec<&'a str>) -> Vec<String> {
    let publishers = plant.publishers.iter().map(|p| (&p.name, &p.cell, &p.node));
    let subscribers = plant.subscribers.iter().map(|s| (&s.name, &s.cell, &s.node));
    let mut absent: BTreeMap<_, Vec<&str>> = BTreeMap::new();
    for (name, cell, node) in publishers.chain(subscribers) {
        if let Some(node) = node.as_deref().filter(|node| !members(cell).contains(node)) {
            absent.entry((cell, node)).or_default().push(name);
        }
    }
    let warning = |((cell, node), names)| {
        format!(
            "Cell {cell} has no node {node}, so {} will not run. Correct `node` in the plant file, \
             or add the node with `plantmesh join TOKEN --name {node} --cell {cell}`.",
            some_of(names)
        )
    };
    absent.into_iter().take(NAMES_SHOWN_MAX).map(warning).collect()
}

/// The rules cannot see this, since they do not know the names of the nodes.
fn colliding_ids<'a>(plant: &Plant, members: impl Fn(&str) -> Vec<&'a str>) -> Option<String> {
    let mut senders = BTreeMap::new();
    for publisher in &plant.publishers {
        let nodes = if publisher.has_id_per_node() { members(&publisher.cell) } else { vec![""] };
        for id in nodes.into_iter().map(|node| publisher.id_on(node)) {
            let first = *senders.entry(id.clone()).or_insert(publisher);
            if first.publisher_id != publisher.publisher_id {
                return Some(format!(
                    "With `{{node}}` filled in, publishers {} and {} both have the publisher id \
                     {}, and subscribers may mix them up. Give one of them another.",
                    first.name,
                    publisher.name,
                    quoted(&id.to_string())
                ));
            }
        }
    }
    None
}

fn unicast_subscribers(plant: &Plant) -> Option<String> {
    // A subnet's broadcast address mostly ends in 255.
    let is_shared =
        |ip: IpAddr| ip.is_multicast() || matches!(ip, IpAddr::V4(ip) if ip.octets()[3] == u8::MAX);
    let unicast = plant.subscribers.iter().filter(|subscriber| {
        subscriber.redundancy != Redundancy::None
            && !url::ip_address(&subscriber.url).is_some_and(is_shared)
    });
    let names = Vec::from_iter(unicast.map(|subscriber| subscriber.name.as_str()));
    (!names.is_empty()).then(|| {
        format!(
            "Subscriber {} is redundant, but listens on a unicast address, and only one PC hears \
             what is sent there. Have the publisher send to a multicast address such as 239.0.0.1, \
             or write redundancy = \"none\" and name a `node`.",
            some_of(names)
        )
    })
}

fn some_of<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut names = names.into_iter();
    let shown = Vec::from_iter(names.by_ref().take(NAMES_SHOWN_MAX)).join(", ");
    match names.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
