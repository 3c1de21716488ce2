//! The PLCs' structured and enumerated types, as DataType nodes below the standard ones.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use async_trait::async_trait;
use opcua::nodes::DefaultTypeTree;
use opcua::server::ServerBuilder;
use opcua::server::diagnostics::NamespaceMetadata;
use opcua::server::node_manager::{
    AddReferenceResult, BrowseNode, BrowsePathItem, NodeManager, ReadNode, RequestContext,
    ServerContext, WriteNode, impl_translate_browse_paths_using_browse,
};
use opcua::types::{
    self as ua, AttributeId, DataTypeDefinition, NodeClass, QualifiedName, ReferenceDescription,
    ReferenceTypeId, StatusCode, StructureType, TimestampsToReturn, Variant,
};
use plantmesh_core::catalog::Catalog;
use plantmesh_core::types::{self, DataType, Definition, Field, Member, NAMESPACE, SourceTypes};
use plantmesh_pubsub::NodeId;
use tokio::sync::watch;

use super::Setup;
use super::security::check_may_read;
use crate::adapters::plc::convert::{our_node_id, their_node_id};

const DEFAULT_BINARY: &str = "Default Binary";

/// Must come right after the tags' node manager, for the sake of the namespace's index.
pub fn configure(builder: ServerBuilder, setup: &Setup) -> ServerBuilder {
    let catalog = setup.node.catalog();
    builder.with_node_manager(|context: ServerContext| {
        let index = context.type_tree.write().namespaces_mut().add_namespace(types::NAMESPACE_URI);
        assert_eq!(index, NAMESPACE, "the values in the tag table hold this index");
        Types { catalog }
    })
}

struct Types {
    catalog: watch::Receiver<Arc<Catalog>>,
}

/// The references of one node that did not fit the last page.
struct Rest(VecDeque<ReferenceDescription>);

impl Types {
    /// Looks at the types of the source that has this node.
    fn with_owner<T>(&self, id: &NodeId, look: impl FnOnce(&SourceTypes) -> T) -> Option<T> {
        let catalog = self.catalog.borrow().clone();
        let mut all = catalog.entry(types::source_of(id)?)?.tables().map(|table| table.types());
        let owner = all.find(|types| types.get(id).is_some() || types.of_encoding(id).is_some())?;
        Some(look(&owner))
    }

    /// `None` if the node is not known here.
    fn references(&self, id: &ua::NodeId) -> Option<VecDeque<ReferenceDescription>> {
        let ours = our_node_id(id);
        if standard_type(id).is_none() {
            return self.with_owner(&ours, |types| own_references(types, &ours).into());
        }
        let catalog = self.catalog.borrow().clone();
        let (mut found, mut seen) = (VecDeque::new(), BTreeSet::new());
        for table in catalog.entries().iter().flat_map(|entry| entry.tables()) {
            let types = table.types();
            let subtypes = types.subtypes(&ours).filter(|id| seen.insert((*id).clone()));
            found.extend(subtypes.map(|id| to(&types, ReferenceTypeId::HasSubtype, true, id)));
        }
        Some(found)
    }
}

#[async_trait]
impl NodeManager for Types {
    fn owns_node(&self, id: &ua::NodeId) -> bool {
        id.namespace == NAMESPACE
    }

    fn name(&self) -> &str {
        "types"
    }

    fn namespaces_for_user(&self, _: &RequestContext) -> Vec<NamespaceMetadata> {
        let namespace_uri = types::NAMESPACE_URI.into();
        vec![NamespaceMetadata { namespace_uri, namespace_index: NAMESPACE, ..Default::default() }]
    }

    async fn init(&self, _: &mut DefaultTypeTree, _: ServerContext) {}

    async fn read(
        &self,
        context: &RequestContext,
        _max_age: f64,
        _: TimestampsToReturn,
        reads: &mut [&mut ReadNode],
    ) -> Result<(), StatusCode> {
        check_may_read(context)?;
        for read in reads {
            let (id, wanted) = (our_node_id(&read.node().node_id), read.node().attribute_id);
            match self.with_owner(&id, |types| attribute(types, &id, wanted)) {
                Some(Some(value)) => read.set_result(ua::DataValue::value_only(value)),
                Some(None) => read.set_error(StatusCode::BadAttributeIdInvalid),
                None => read.set_error(StatusCode::BadNodeIdUnknown),
            }
        }
        Ok(())
    }

    async fn write(&self, _: &RequestContext, _: &mut [&mut WriteNode]) -> Result<(), StatusCode> {
        Err(StatusCode::BadNotWritable)
    }

    async fn browse(
        &self,
        context: &RequestContext,
        nodes: &mut [BrowseNode],
    ) -> Result<(), StatusCode> {
        check_may_read(context)?;
        let type_tree = context.type_tree.read();
        for node in nodes {
            let rest = node.continuation_point_mut::<Rest>().map(|it| std::mem::take(&mut it.0));
            let Some(mut rest) = rest.or_else(|| self.references(node.node_id())) else { continue };
            if self.owns_node(node.node_id()) || !rest.is_empty() {
                node.set_status(StatusCode::Good);
            }
            rest.retain(
                |it| if it.is_forward { node.allows_forward() } else { node.allows_inverse() },
            );
            while let Some(reference) = rest.front() {
                if let AddReferenceResult::Full(_) = node.add(&*type_tree, reference.clone()) {
                    node.set_next_continuation_point(Box::new(Rest(rest)));
                    break;
                }
                rest.pop_front();
            }
        }
        Ok(())
    }

    async fn translate_browse_paths_to_node_ids(
        &self,
        context: &RequestContext,
        paths: &mut [&mut BrowsePathItem],
    ) -> Result<(), StatusCode> {
        if check_may_read(context).is_err() {
            return Ok(());
        }
        // The library's helper follows only one of several paths that start at the same node.
        for path in paths.chunks_mut(1) {
            impl_translate_browse_paths_using_browse(self, context, path).await?;
        }
        Ok(())
    }
}

fn standard_type(id: &ua::NodeId) -> Option<ua::DataTypeId> {
    id.as_data_type_id().ok()
}

/// Of a type or of an encoding.
fn own_references(types: &SourceTypes, id: &NodeId) -> Vec<ReferenceDescription> {
    use ReferenceTypeId::{HasEncoding, HasSubtype, HasTypeDefinition};
    let Some(data_type) = types.get(id) else {
        let owner = types.of_encoding(id).map(|owner| to(types, HasEncoding, false, owner));
        let definition = ReferenceDescription {
            reference_type_id: HasTypeDefinition.into(),
            is_forward: true,
            node_id: ua::ObjectTypeId::DataTypeEncodingType.into(),
            browse_name: "DataTypeEncodingType".into(),
            display_name: "DataTypeEncodingType".into(),
            node_class: NodeClass::ObjectType,
            type_definition: ua::ExpandedNodeId::null(),
        };
        return owner.into_iter().chain([definition]).collect();
    };
    let mut references = vec![to(types, HasSubtype, false, &data_type.parent)];
    references.extend(data_type.encoding.iter().map(|it| to(types, HasEncoding, true, it)));
    references.extend(types.subtypes(id).map(|it| to(types, HasSubtype, true, it)));
    references
}

fn to(
    types: &SourceTypes,
    kind: ReferenceTypeId,
    is_forward: bool,
    target: &NodeId,
) -> ReferenceDescription {
    let (node_class, browse_name) = identify(types, target);
    ReferenceDescription {
        reference_type_id: kind.into(),
        is_forward,
        node_id: their_node_id(target).into(),
        display_name: browse_name.name.as_ref().into(),
        browse_name,
        node_class,
        type_definition: match node_class {
            NodeClass::Object => ua::ObjectTypeId::DataTypeEncodingType.into(),
            _ => ua::ExpandedNodeId::null(),
        },
    }
}

fn identify(types: &SourceTypes, id: &NodeId) -> (NodeClass, QualifiedName) {
    if let Some(data_type) = types.get(id) {
        (NodeClass::DataType, QualifiedName::new(NAMESPACE, &data_type.name))
    } else if id.namespace == NAMESPACE {
        (NodeClass::Object, DEFAULT_BINARY.into())
    } else {
        let name = standard_type(&their_node_id(id)).map(|standard| format!("{standard:?}"));
        (NodeClass::DataType, QualifiedName::new(0, name.unwrap_or_else(|| id.to_string())))
    }
}

fn attribute(types: &SourceTypes, id: &NodeId, wanted: AttributeId) -> Option<Variant> {
    let (node_class, browse_name) = identify(types, id);
    Some(match (wanted, types.get(id)) {
        (AttributeId::NodeId, _) => their_node_id(id).into(),
        (AttributeId::NodeClass, _) => (node_class as i32).into(),
        (AttributeId::BrowseName, _) => browse_name.into(),
        (AttributeId::DisplayName, _) => ua::LocalizedText::from(browse_name.name.as_ref()).into(),
        (AttributeId::WriteMask | AttributeId::UserWriteMask, _) => 0_u32.into(),
        (AttributeId::EventNotifier, None) => 0_u8.into(),
        (AttributeId::IsAbstract, Some(data_type)) => data_type.is_abstract.into(),
        (AttributeId::DataTypeDefinition, Some(data_type)) => definition(data_type)?.into(),
        _ => return None,
    })
}

fn definition(data_type: &DataType) -> Option<DataTypeDefinition> {
    Some(match data_type.definition.as_ref()? {
        Definition::Structure { kind, fields } => ua::StructureDefinition {
            default_encoding_id: data_type.encoding.as_ref().map(their_node_id).unwrap_or_default(),
            base_data_type: their_node_id(&data_type.parent),
            structure_type: StructureType::try_from(*kind).ok()?,
            fields: Some(fields.iter().map(field).collect()),
        }
        .into(),
        Definition::Enumeration(members) => {
            ua::EnumDefinition { fields: Some(members.iter().map(member).collect()) }.into()
        }
    })
}

fn field(field: &Field) -> ua::StructureField {
    ua::StructureField {
        name: field.name.as_str().into(),
        description: field.description.as_str().into(),
        data_type: their_node_id(&field.data_type),
        value_rank: field.value_rank,
        array_dimensions: field.dimensions.clone(),
        max_string_length: field.string_length_max,
        is_optional: field.is_optional,
    }
}

fn member(member: &Member) -> ua::EnumField {
    ua::EnumField {
        value: member.value,
        display_name: member.display_name.as_str().into(),
        description: member.description.as_str().into(),
        name: member.name.as_str().into(),
    }
}
