//! The tags' address space. It is worked out from the catalog at each request, and its values come
//! from the tag table, so a tag costs nothing here until a client subscribes to it.

mod attributes;
mod browse;
mod monitor;
mod place;
mod range;
mod requests;
mod sessions;
mod value;

use std::sync::Arc;

use async_trait::async_trait;
use opcua::nodes::DefaultTypeTree;
use opcua::server::diagnostics::NamespaceMetadata;
use opcua::server::node_manager::{
    BrowseNode, BrowsePathItem, ExternalReferenceRequest, MethodCall, MonitoredItemRef,
    MonitoredItemUpdateRef, NodeManager, ReadNode, RequestContext, ServerContext, WriteNode,
};
use opcua::server::{CreateMonitoredItem, ServerBuilder};
use opcua::types::{AttributeId, MonitoringMode, NodeId, StatusCode, TimestampsToReturn};
use plantmesh_core::Node;
use plantmesh_core::catalog::Catalog;
use tokio::sync::watch;

use self::monitor::Monitor;
use self::place::Place;
use self::sessions::Sessions;
use super::security::check_may_read;

const NAMESPACE_URI: &str = "urn:plantmesh:tags";
/// It follows the standard's namespace and the server's own.
pub const NAMESPACE: u16 = 2;

/// Must come before any other node manager of ours, for the sake of the namespace's index.
pub fn configure(builder: ServerBuilder, node: &Node) -> ServerBuilder {
    let (catalog, sessions) = (node.catalog(), Arc::new(Sessions::default()));
    builder.with_type_tree_getter(sessions.clone()).with_node_manager(|context: ServerContext| {
        let index = context.type_tree.write().namespaces_mut().add_namespace(NAMESPACE_URI);
        assert_eq!(index, NAMESPACE);
        Tags { monitor: Monitor::start(catalog.clone(), sessions, context.subscriptions), catalog }
    })
}

pub struct Tags {
    catalog: watch::Receiver<Arc<Catalog>>,
    monitor: Arc<Monitor>,
}

impl Tags {
    fn catalog(&self) -> Arc<Catalog> {
        self.catalog.borrow().clone()
    }
}

#[async_trait]
impl NodeManager for Tags {
    fn owns_node(&self, id: &NodeId) -> bool {
        id.namespace == NAMESPACE
    }

    fn name(&self) -> &str {
        "tags"
    }

    fn namespaces_for_user(&self, _: &RequestContext) -> Vec<NamespaceMetadata> {
        let namespace_uri = NAMESPACE_URI.into();
        vec![NamespaceMetadata { namespace_uri, namespace_index: NAMESPACE, ..Default::default() }]
    }

    async fn init(&self, _: &mut DefaultTypeTree, _: ServerContext) {}

    async fn resolve_external_references(
        &self,
        _: &RequestContext,
        requests: &mut [&mut ExternalReferenceRequest],
    ) {
        let catalog = self.catalog();
        for request in requests {
            if let Some(place) = Place::find(&catalog, request.node_id()) {
                request.set(place.metadata());
            }
        }
    }

    async fn read(
        &self,
        context: &RequestContext,
        _max_age: f64,
        timestamps: TimestampsToReturn,
        nodes: &mut [&mut ReadNode],
    ) -> Result<(), StatusCode> {
        check_may_read(context)?;
        let catalog = self.catalog();
        for node in nodes {
            match attributes::read(&catalog, node.node()) {
                Ok(data) => node.set_result(value::with_timestamps(data, timestamps)),
                Err(status) => node.set_error(status),
            }
        }
        Ok(())
    }

    async fn write(
        &self,
        context: &RequestContext,
        nodes: &mut [&mut WriteNode],
    ) -> Result<(), StatusCode> {
        check_may_read(context)?;
        let catalog = self.catalog();
        for node in nodes {
            if Place::find(&catalog, &node.value().node_id).is_some() {
                node.set_status(StatusCode::BadNotWritable);
            }
        }
        Ok(())
    }

    async fn call(&self, _: &RequestContext, _: &mut [&mut MethodCall]) -> Result<(), StatusCode> {
        Err(StatusCode::BadMethodInvalid)
    }

    async fn browse(
        &self,
        context: &RequestContext,
        nodes: &mut [BrowseNode],
    ) -> Result<(), StatusCode> {
        check_may_read(context)?;
        browse::browse(&self.catalog(), &context.type_tree.read(), nodes);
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
        let (catalog, types) = (self.catalog(), context.type_tree.read());
        paths.iter_mut().for_each(|path| browse::translate(&catalog, &types, path));
        Ok(())
    }

    async fn create_monitored_items(
        &self,
        context: &RequestContext,
        requests: &mut [&mut CreateMonitoredItem],
    ) -> Result<(), StatusCode> {
        check_may_read(context)?;
        let catalog = self.catalog();
        for request in requests {
            let wanted = request.item_to_monitor();
            let first = match (requests::sampling_ms(wanted), wanted.attribute_id) {
                (Some(sampling_ms), _) => self.monitor.add(&catalog, request, sampling_ms),
                (None, AttributeId::Value) => Err(StatusCode::BadDataEncodingUnsupported),
                (None, AttributeId::EventNotifier) => Err(StatusCode::BadNotReadable),
                (None, _) => attributes::read(&catalog, wanted),
            };
            request.set_status(first.as_ref().err().copied().unwrap_or(StatusCode::Good));
            request.set_initial_value(first.unwrap_or_default());
        }
        Ok(())
    }

    async fn modify_monitored_items(&self, _: &RequestContext, items: &[&MonitoredItemUpdateRef]) {
        items.iter().for_each(|item| self.monitor.adopt_sampling(item.handle()));
    }

    async fn set_monitoring_mode(
        &self,
        _: &RequestContext,
        _: MonitoringMode,
        items: &[&MonitoredItemRef],
    ) {
        items.iter().for_each(|item| self.monitor.sample_soon(item.handle()));
    }

    async fn delete_monitored_items(&self, _: &RequestContext, items: &[&MonitoredItemRef]) {
        items.iter().for_each(|item| self.monitor.remove(item.handle()));
    }
}
