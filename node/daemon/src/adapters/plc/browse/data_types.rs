//! The built-in type that a variable's values have on the wire.

use std::collections::HashMap;

use anyhow::Result;
use opcua::types::{BrowseDescription, BrowseDirection, DataTypeId, NodeId, ReferenceTypeId};
use plantmesh_pubsub::BuiltInType;

use super::pager::Pager;

/// Also ends a loop among a server's types.
const SUPERTYPES_MAX: usize = 16;

/// A type that is missing from the result is abstract, a structure or unknown.
pub async fn resolve(
    pager: &mut Pager<'_>,
    types: impl Iterator<Item = NodeId>,
) -> Result<HashMap<NodeId, BuiltInType>> {
    let mut resolved = HashMap::new();
    // Each type with the highest supertype found so far.
    let mut open: Vec<_> = types.map(|id| (id.clone(), id)).collect();
    for _ in 0..SUPERTYPES_MAX {
        open.retain(|(id, ancestor)| {
            let Some(known) = well_known(ancestor) else { return true };
            resolved.extend(known.map(|built_in| (id.clone(), built_in)));
            false
        });
        let mut listings = Vec::new();
        while listings.len() < open.len() {
            let asked = open[listings.len()..].iter().map(|(_, ancestor)| BrowseDescription {
                node_id: ancestor.clone(),
                browse_direction: BrowseDirection::Inverse,
                reference_type_id: ReferenceTypeId::HasSubtype.into(),
                ..Default::default()
            });
            listings.extend(pager.browse(asked).await?);
        }
        open = (open.into_iter().zip(listings))
            .filter_map(|((id, _), listing)| Some((id, listing.ok()?.pop()?.node_id.node_id)))
            .collect();
    }
    Ok(resolved)
}

/// `None` if only its supertype can tell.
fn well_known(id: &NodeId) -> Option<Option<BuiltInType>> {
    let number = id.as_u32().filter(|_| id.namespace == 0)?;
    if number == DataTypeId::Enumeration as u32 {
        return Some(Some(BuiltInType::Int32));
    }
    let built_in = BuiltInType::from_id(number.try_into().ok()?)?;
    let is_open = matches!(built_in, BuiltInType::Variant | BuiltInType::ExtensionObject);
    Some((!is_open).then_some(built_in))
}
