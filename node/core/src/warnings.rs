//! What operators are told about the mesh as a whole.

use plantmesh_mesh::Mesh;

pub(crate) fn too_few_nodes(mesh: &Mesh) -> Option<String> {
    let roster = mesh.roster().borrow().clone();
    let voters = Vec::from_iter(mesh.quorum().voters);
    match (voters.as_slice(), roster.members().count()) {
        ([voter], 2) => Some(format!(
            "Two nodes cannot fail over safely: {0} is the only voter, and nothing is published \
             while {0} is down. Join a third node; in a cell of its own it is a witness, which \
             votes and reads no PLC.",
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
         majority of the voters, and publishing resumes by itself."
    )
}
