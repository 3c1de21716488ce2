//! The mesh's health as variables, for a SCADA's alarms. They are kept up only while a client looks.

mod mirror;
mod variables;

use std::sync::Arc;

use async_trait::async_trait;
use opcua::nodes::DefaultTypeTree;
use opcua::server::diagnostics::NamespaceMetadata;
use opcua::server::node_manager::memory::{SimpleNodeManager, simple_node_manager};
use opcua::server::node_manager::{
    BrowseNode, BrowsePathItem, ExternalReferenceRequest, MonitoredItemRef, NodeManager,
    NodeManagerBuilder, ReadNode, RequestContext, ServerContext, WriteNode,
};
use opcua::server::{CreateMonitoredItem, ServerBuilder};
use opcua::types::{MonitoringMode, NodeId, StatusCode, TimestampsToReturn};
use plantmesh_core::Node;

use self::mirror::{Attention, Mirror};
use super::Setup;
use super::security::check_may_read;

const NAMESPACE: &str = "urn:plantmesh:health";

/// Node managers take their namespace indexes in the order in which they are added.
pub fn configure(builder: ServerBuilder, setup: &Setup) -> ServerBuilder {
    let node = setup.node.clone();
    builder.with_node_manager(|context| Health::new(node, context))
}

/// The library's node manager, brought up to date before each request that concerns it.
struct Health {
    nodes: Arc<SimpleNodeManager>,
    namespace: u16,
    attention: Arc<Attention>,
}

impl Health {
    fn new(node: Node, context: ServerContext) -> Self {
        let metadata = NamespaceMetadata { namespace_uri: NAMESPACE.into(), ..Default::default() };
        let nodes = Box::new(simple_node_manager(metadata, "health")).build(context.clone());
        let nodes: Arc<SimpleNodeManager> =
            nodes.into_any_arc().downcast().expect("that is what it builds");
        let namespace = *nodes.namespaces().keys().next().expect("it was given one");
        let attention = Arc::new(Attention::new());
        let mirror = Mirror::new(nodes.clone(), namespace, context.subscriptions);
        tokio::spawn(mirror.follow(node, attention.clone()));
        Self { nodes, namespace, attention }
    }
}

#[async_trait]
impl NodeManager for Health {
    fn owns_node(&self, id: &NodeId) -> bool {
        id.namespace == self.namespace
    }

    fn name(&self) -> &str {
        self.nodes.name()
    }

    fn namespaces_for_user(&self, context: &RequestContext) -> Vec<NamespaceMetadata> {
        self.nodes.namespaces_for_user(context)
    }

    // The library's own would start a sampler, which these nodes have no use for.
    async fn init(&self, _: &mut DefaultTypeTree, _: ServerContext) {}

    async fn resolve_external_references(
        &self,
        context: &RequestContext,
        items: &mut [&mut ExternalReferenceRequest],
    ) {
        self.nodes.resolve_external_references(context, items).await;
    }

    async fn read(
        &self,
        context: &RequestContext,
        max_age: f64,
        stamps: TimestampsToReturn,
        reads: &mut [&mut ReadNode],
    ) -> Result<(), StatusCode> {
        check_may_read(context)?;
        self.attention.look().await;
        self.nodes.read(context, max_age, stamps, reads).await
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
        if nodes.iter().any(|node| self.owns_node(node.node_id())) {
            self.attention.look().await;
        }
        // The library's manager would call a tag that does not exist Good.
        for node in
            nodes.iter_mut().filter(|node| node.node_id().namespace != super::tags::NAMESPACE)
        {
            self.nodes.browse(context, std::slice::from_mut(node)).await?;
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
        let mut steps = paths.iter().flat_map(|path| path.path());
        if steps.any(|step| step.target_name.namespace_index == self.namespace) {
            self.attention.look().await;
        }
        self.nodes.translate_browse_paths_to_node_ids(context, paths).await
    }

    async fn create_monitored_items(
        &self,
        context: &RequestContext,
        items: &mut [&mut CreateMonitoredItem],
    ) -> Result<(), StatusCode> {
        check_may_read(context)?;
        self.attention.look().await;
        self.nodes.create_monitored_items(context, items).await?;
        // The library accepts an item for the value of a node that it does not have.
        let space = self.nodes.address_space().read();
        for item in items.iter_mut().filter(|it| !space.node_exists(&it.item_to_monitor().node_id))
        {
            item.set_status(StatusCode::BadNodeIdUnknown);
        }
        Ok(())
    }

    async fn set_monitoring_mode(
        &self,
        _: &RequestContext,
        _: MonitoringMode,
        _: &[&MonitoredItemRef],
    ) {
        self.attention.look().await;
    }
}
