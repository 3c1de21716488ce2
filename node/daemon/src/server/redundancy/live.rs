//! The two standard variables whose values the library would answer from copies of its own.

use std::sync::Arc;

use async_trait::async_trait;
use opcua::nodes::DefaultTypeTree;
use opcua::server::CreateMonitoredItem;
use opcua::server::diagnostics::NamespaceMetadata;
use opcua::server::node_manager::memory::CoreNodeManager;
use opcua::server::node_manager::{
    BrowseNode, BrowsePathItem, NodeManager, NodeManagersRef, ParsedReadValueId, ReadNode,
    RequestContext, ServerContext,
};
use opcua::types::{
    AttributeId, DataValue, NodeId, StatusCode, TimestampsToReturn, VariableId, Variant,
};
use plantmesh_core::Node;

/// Stands before the core node manager, which keeps their other attributes and their references.
pub struct Live {
    node: Node,
    managers: NodeManagersRef,
}

/// The server itself comes first.
pub fn server_array(node: &Node) -> Variant {
    let mut servers = node.server_set();
    servers.sort_by_key(|server| server.node != node.mesh().me().profile.name);
    Vec::from_iter(servers.into_iter().map(|server| server.application_uri)).into()
}

impl Live {
    pub fn new(node: Node, context: ServerContext) -> Self {
        Self { node, managers: context.node_managers }
    }

    fn core(&self) -> Result<Arc<CoreNodeManager>, StatusCode> {
        self.managers.get_of_type().ok_or(StatusCode::BadServerHalted)
    }

    fn value(&self, asked: &ParsedReadValueId, stamps: TimestampsToReturn) -> Option<DataValue> {
        if asked.attribute_id != AttributeId::Value {
            return None;
        }
        let mut value = match asked.node_id == VariableId::Server_ServiceLevel {
            true => self.node.service_level().into(),
            false => server_array(&self.node),
        };
        if asked.index_range.has_range() {
            value = match value.range_of(&asked.index_range) {
                Ok(part) => part,
                Err(status) => return Some(DataValue::new_now_status(Variant::Empty, status)),
            };
        }
        let mut data = DataValue::new_now(value);
        let now = data.server_timestamp?;
        data.set_timestamps(stamps, now, now);
        Some(data)
    }
}

#[async_trait]
impl NodeManager for Live {
    fn owns_node(&self, id: &NodeId) -> bool {
        *id == VariableId::Server_ServiceLevel || *id == VariableId::Server_ServerArray
    }

    fn name(&self) -> &str {
        "redundancy"
    }

    fn namespaces_for_user(&self, _: &RequestContext) -> Vec<NamespaceMetadata> {
        Vec::new()
    }

    async fn init(&self, _: &mut DefaultTypeTree, _: ServerContext) {}

    async fn read(
        &self,
        context: &RequestContext,
        max_age: f64,
        stamps: TimestampsToReturn,
        reads: &mut [&mut ReadNode],
    ) -> Result<(), StatusCode> {
        self.core()?.read(context, max_age, stamps, reads).await?;
        for read in reads.iter_mut().filter(|read| read.status().is_good()) {
            if let Some(value) = self.value(read.node(), stamps) {
                read.set_result(value);
            }
        }
        Ok(())
    }

    async fn create_monitored_items(
        &self,
        context: &RequestContext,
        items: &mut [&mut CreateMonitoredItem],
    ) -> Result<(), StatusCode> {
        self.core()?.create_monitored_items(context, items).await?;
        for item in items.iter_mut().filter(|item| item.status_code().is_good()) {
            if let Some(value) = self.value(item.item_to_monitor(), TimestampsToReturn::Both) {
                item.set_initial_value(value);
            }
        }
        Ok(())
    }

    async fn browse(&self, _: &RequestContext, _: &mut [BrowseNode]) -> Result<(), StatusCode> {
        Ok(())
    }

    async fn translate_browse_paths_to_node_ids(
        &self,
        _: &RequestContext,
        _: &mut [&mut BrowsePathItem],
    ) -> Result<(), StatusCode> {
        Ok(())
    }
}
