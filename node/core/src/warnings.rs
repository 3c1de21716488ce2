//! What operators are told about the mesh as a whole.

use plantmesh_mesh::{Duty, Mesh};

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

/// Why this node has no quorum, and the cure.
pub(crate) fn no_quorum(mesh: &Mesh) -> String {
    let (roster, peers) = (mesh.roster().borrow().clone(), mesh.peers().borrow().clone());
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
    let (roster, consistency) = (mesh.roster().borrow().clone(), mesh.store().consistency());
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
