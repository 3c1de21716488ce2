//! Lists a server's variables.
//!
//! The walk is breadth first, so a node that has several paths is named by a shortest one.

mod data_types;
mod pager;

use std::collections::{HashSet, VecDeque};

use anyhow::{Context, Result, anyhow, ensure};
use opcua::client::Session;
use opcua::types::{
    AttributeId, BrowseDescription, BrowseDirection, BrowseResultMask, NodeClass, NodeId, ObjectId,
    ReadValueId, ReferenceTypeId, VariableId, Variant,
};
use plantmesh_core::diagnostic::quoted;
use plantmesh_core::plant::catalogue::{self, Catalogue, Request, VARIABLES_MAX};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use self::pager::Pager;
use super::connection::Connection;
use super::{Dialer, convert};

const DEPTH_MAX: usize = 64;
const VARIABLES_PER_STEP: usize = 1000;
const ACCESS_CURRENT_READ: u8 = 1;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Progress {
    /// Counted once for each path.
    pub nodes: usize,
    pub variables: usize,
    /// How many of the variables have had their type read.
    pub typed: usize,
}

pub type Meter = watch::Sender<Progress>;

struct Found {
    id: NodeId,
    path: String,
}

/// Ends early, and frees the session, when nobody watches the meter any more.
pub async fn browse(dialer: &Dialer, request: &Request, meter: Meter) -> Result<Catalogue> {
    let connection = Connection::open(dialer, &request.source(), &request.endpoint).await?;
    let listed = tokio::select! {
        listed = list(&connection.session, request, &meter) => listed,
        () = meter.closed() => Err(anyhow!("the browse was abandoned")),
    };
    connection.close().await;
    listed.with_context(|| request.endpoint.clone())
}

async fn list(session: &Session, request: &Request, meter: &Meter) -> Result<Catalogue> {
    let mut pager = Pager::new(session, meter).await?;
    let namespaces = pager.read(&[NodeId::from(VariableId::Server_NamespaceArray).into()]).await?;
    let namespaces: Vec<String> = (namespaces.into_iter().next())
        .and_then(|data| data.value?.try_cast_to().ok())
        .context("the server does not tell its namespaces; check the user's rights on it")?;
    let mut catalogue = Catalogue::default();
    let root = match &request.root {
        Some(text) => find_root(&mut pager, text, &namespaces).await?,
        None => Found { id: ObjectId::ObjectsFolder.into(), path: String::new() },
    };
    let variables = walk(&mut pager, root, request.properties, meter, &mut catalogue).await?;

    let mut readable = Vec::new();
    for step in variables.chunks(VARIABLES_PER_STEP) {
        let attributes = [AttributeId::DataType, AttributeId::UserAccessLevel];
        let asked =
            step.iter().flat_map(|it| attributes.map(|a| ReadValueId::new(it.id.clone(), a)));
        let read = pager.read(&Vec::from_iter(asked)).await?;
        for (variable, [data_type, access]) in step.iter().zip(read.as_chunks().0) {
            match (&data_type.value, &access.value) {
                (_, Some(Variant::Byte(access))) if access & ACCESS_CURRENT_READ == 0 => {
                    catalogue.skip("this user may not read the value", &variable.path);
                }
                (Some(Variant::NodeId(id)), _) => readable.push((variable, (**id).clone())),
                _ => {
                    let reason = format!("the server tells no data type ({})", data_type.status());
                    catalogue.skip(&reason, &variable.path);
                }
            }
        }
        meter.send_modify(|progress| progress.typed += step.len());
    }
    let types: HashSet<_> = readable.iter().map(|(_, data_type)| data_type.clone()).collect();
    let types = data_types::resolve(&mut pager, types.into_iter()).await?;
    for (Found { id, path }, data_type) in readable {
        catalogue.add(path, node_text(id, &namespaces), types.get(&data_type).copied());
    }
    Ok(catalogue.finish())
}

/// It has a path only if it is a variable, and so a tag itself.
async fn find_root(pager: &mut Pager<'_>, text: &str, namespaces: &[String]) -> Result<Found> {
    let missing = |why| {
        anyhow!("the server has no node {}: {why}; check --root, or leave it out", quoted(text))
    };
    let id = convert::node_id(text, namespaces).map_err(missing)?;
    let asked = [AttributeId::NodeClass, AttributeId::BrowseName];
    let read = pager.read(&asked.map(|attribute| ReadValueId::new(id.clone(), attribute))).await?;
    let path = match (&read[0].value, &read[1].value) {
        _ if read[0].status().is_bad() => return Err(missing(read[0].status().to_string())),
        (Some(Variant::Int32(class)), Some(Variant::QualifiedName(name)))
            if *class == NodeClass::Variable as i32 =>
        {
            catalogue::path("", name.name.as_ref())
        }
        _ => String::new(),
    };
    Ok(Found { id, path })
}

async fn walk(
    pager: &mut Pager<'_>,
    root: Found,
    with_properties: bool,
    meter: &Meter,
    catalogue: &mut Catalogue,
) -> Result<Vec<Found>> {
    let mut seen = HashSet::from([root.id.clone(), ObjectId::Server.into()]);
    let mut variables = Vec::new();
    let root_class = if root.path.is_empty() { NodeClass::Object } else { NodeClass::Variable };
    let mut queue = VecDeque::from([(root, root_class, 0)]);
    while !queue.is_empty() {
        for listing in pager.browse(queue.iter().map(|(node, ..)| children_of(node))).await? {
            let Some((parent, class, depth)) = queue.pop_front() else { break };
            let references = listing.unwrap_or_else(|status| {
                let reason = format!("the server does not list what is below ({status})");
                catalogue.skip(&reason, &parent.path);
                Vec::new()
            });
            for reference in references {
                let (target, class) = (reference.node_id, reference.node_class);
                let is_data = matches!(class, NodeClass::Object | NodeClass::Variable);
                let is_local = target.server_index == 0 && target.namespace_uri.is_empty();
                if !is_data || (is_local && seen.contains(&target.node_id)) {
                    continue;
                }
                let path = catalogue::path(&parent.path, reference.browse_name.name.as_ref());
                if !is_local {
                    catalogue.skip("the node is on another server", &path);
                } else if reference.reference_type_id == ReferenceTypeId::HasProperty
                    && !with_properties
                {
                    catalogue.skip("properties are listed only with --properties", &path);
                } else if depth == DEPTH_MAX {
                    catalogue.skip(&format!("over {DEPTH_MAX} levels deep; use --root"), &path);
                } else {
                    seen.insert(target.node_id.clone());
                    queue.push_back((Found { id: target.node_id, path }, class, depth + 1));
                    if class == NodeClass::Variable {
                        meter.send_modify(|progress| progress.variables += 1);
                    }
                }
            }
            if class == NodeClass::Variable {
                variables.push(parent);
            }
            ensure!(
                meter.borrow().variables <= VARIABLES_MAX,
                "the server has over {VARIABLES_MAX} variables; browse a part of it with --root"
            );
        }
    }
    meter.send_modify(|progress| progress.variables = variables.len());
    Ok(variables)
}

fn children_of(node: &Found) -> BrowseDescription {
    BrowseDescription {
        node_id: node.id.clone(),
        browse_direction: BrowseDirection::Forward,
        reference_type_id: ReferenceTypeId::HierarchicalReferences.into(),
        include_subtypes: true,
        node_class_mask: NodeClass::Object as u32 | NodeClass::Variable as u32,
        result_mask: BrowseResultMask::ReferenceTypeId as u32
            | BrowseResultMask::NodeClass as u32
            | BrowseResultMask::BrowseName as u32,
    }
}

/// By the namespace's URI, which outlasts its index.
fn node_text(id: &NodeId, namespaces: &[String]) -> String {
    let uri = namespaces.get(usize::from(id.namespace));
    match uri.filter(|uri| id.namespace != 0 && !uri.is_empty() && uri.trim() == *uri) {
        Some(uri) => {
            format!("nsu={};{}", uri.replace('%', "%25").replace(';', "%3B"), id.identifier)
        }
        None => id.to_string(),
    }
}
