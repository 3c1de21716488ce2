//! Browse, BrowseNext and TranslateBrowsePathsToNodeIds.

use opcua::nodes::{DefaultTypeTree, TypeTree};
use opcua::server::node_manager::{AddReferenceResult, BrowseNode, BrowsePathItem};
use opcua::types::{NodeId, ReferenceTypeId, RelativePathElement, StatusCode};
use plantmesh_core::catalog::Catalog;

use super::NAMESPACE;
use super::place::Place;
use crate::server::limits::CHILDREN_PER_BROWSE_MAX;

/// The reference to go on with. It names a child, and so outlasts a deployment.
#[derive(PartialEq, PartialOrd)]
enum Next {
    Parent,
    TypeDefinition,
    Child(String),
    Nothing,
}

/// Every node manager is asked about every node.
pub fn browse(catalog: &Catalog, types: &DefaultTypeTree, nodes: &mut [BrowseNode]) {
    let mut budget = CHILDREN_PER_BROWSE_MAX;
    for node in nodes {
        let place = Place::find_start(catalog, node.node_id());
        // A continuation point begins as BadNodeIdUnknown, even after the node's owner is done.
        if node.node_id().namespace <= NAMESPACE && !node.node_id().is_null() {
            let is_known = place.is_some() || node.node_id().namespace != NAMESPACE;
            node.set_status(if is_known { StatusCode::Good } else { StatusCode::BadNodeIdUnknown });
        }
        let Some(place) = place else { continue };
        let from = node.take_continuation_point().map_or(Next::Parent, |next| *next);
        let next = fill(catalog, types, node, place, from, &mut budget);
        // After a full page the library would go on with another manager, which lacks the node.
        if let Some(next) = next.or((node.remaining() == 0).then_some(Next::Nothing)) {
            node.set_next_continuation_point(Box::new(next));
        }
    }
}

/// Returns the first reference that did not fit.
fn fill(
    catalog: &Catalog,
    types: &DefaultTypeTree,
    node: &mut BrowseNode,
    place: Place,
    from: Next,
    budget: &mut usize,
) -> Option<Next> {
    let is_full = |node: &mut BrowseNode, reference| {
        matches!(node.add(types, reference), AddReferenceResult::Full(_))
    };
    if let Some(parent) = place.parent() {
        let up = parent.metadata().into_ref_desc(false, ReferenceTypeId::Organizes);
        if from == Next::Parent && node.allows_inverse() && is_full(node, up) {
            return Some(Next::Parent);
        }
        let kind = place.type_metadata().into_ref_desc(true, ReferenceTypeId::HasTypeDefinition);
        if from <= Next::TypeDefinition && node.allows_forward() && is_full(node, kind) {
            return Some(Next::TypeDefinition);
        }
    }
    let first = match &from {
        Next::Parent | Next::TypeDefinition => "",
        Next::Child(name) => name,
        Next::Nothing => return None,
    };
    for child in place.children(catalog, first) {
        // Siblings are alike, so a filter that rejects one rejects them all.
        let down = child.metadata().into_ref_desc(true, ReferenceTypeId::Organizes);
        if !node.allows_forward() || !node.matches_filter(types, &down) {
            break;
        }
        if *budget == 0 || is_full(node, down) {
            return Some(Next::Child(child.name().to_owned()));
        }
        *budget -= 1;
    }
    None
}

/// Reports every step, so that other node managers can go on from it.
pub fn translate(catalog: &Catalog, types: &DefaultTypeTree, path: &mut BrowsePathItem) {
    if path.unmatched_browse_name().is_some() {
        return;
    }
    let Some(mut place) = Place::find_start(catalog, path.node_id()) else {
        if path.node_id().namespace == NAMESPACE {
            path.set_status(StatusCode::BadNodeIdUnknown);
        }
        return;
    };
    for (step, depth) in path.path().iter().zip(1..) {
        let kind = place.type_metadata();
        if follows(step, ReferenceTypeId::HasTypeDefinition, types)
            && place.parent().is_some()
            && !step.is_inverse
            && kind.browse_name == step.target_name
        {
            return path.add_element(kind.node_id.node_id, depth, None);
        }
        let next = match step.is_inverse {
            true => place.parent(),
            false => place.children(catalog, step.target_name.name.as_ref()).next(),
        };
        let Some(next) = next.filter(|next| {
            next.browse_name() == step.target_name
                && follows(step, ReferenceTypeId::Organizes, types)
        }) else {
            return;
        };
        path.add_element(next.id(), depth, None);
        place = next;
    }
}

fn follows(step: &RelativePathElement, kind: ReferenceTypeId, types: &DefaultTypeTree) -> bool {
    let (kind, wanted) = (NodeId::from(kind), &step.reference_type_id);
    wanted.is_null()
        || kind == *wanted
        || step.include_subtypes && types.is_subtype_of(&kind, wanted)
}
