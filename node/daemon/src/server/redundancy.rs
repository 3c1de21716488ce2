//! What tells a client which server of the cell to use.

mod farewell;
mod live;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use opcua::server::diagnostics::DiagnosticsNodeManagerBuilder;
use opcua::server::node_manager::memory::{
    CoreNodeManager, CoreNodeManagerBuilder, InMemoryNodeManagerBuilder,
};
use opcua::server::{Server, ServerBuilder, ServerHandle};
use opcua::types::{
    AttributeId, DataValue, DateTime, NodeId, ObjectId, ObjectTypeId, RedundancySupport,
    ReferenceTypeId, ServerState, VariableId, Variant,
};
use plantmesh_core::{MAINTENANCE, Node};
use tokio::net::TcpListener;

pub use self::farewell::Farewell;
use self::live::Live;
use super::key_service::KeyService;
use super::security::{Gate, Logins};
use super::tags::Tags;
use super::{Setup, relay};

/// Call it before adding any node manager: the first one that owns a node answers for it.
pub fn with_standard_nodes(
    builder: ServerBuilder,
    setup: &Setup,
    logins: &Logins,
) -> ServerBuilder {
    let (node, keeper, logins) = (setup.node.clone(), setup.node.clone(), logins.clone());
    builder
        .without_node_managers()
        .with_node_manager(|context| Live::new(node, context))
        .with_node_manager(|context| KeyService::new(keeper, logins, context))
        .with_node_manager(InMemoryNodeManagerBuilder::new(CoreNodeManagerBuilder))
        .with_node_manager(DiagnosticsNodeManagerBuilder)
}

/// Runs the server as a member of its cell's redundant set.
pub async fn serve(
    server: Server,
    handle: &ServerHandle,
    public: TcpListener,
    gate: &Arc<Gate>,
    setup: &Setup,
) -> Result<()> {
    let node = &setup.node;
    setup.farewell.owe();
    let core = handle.node_managers().get_of_type::<CoreNodeManager>();
    let core = core.context("the standard nodes are missing")?;
    describe_redundancy(&core, handle);
    let tags = handle.node_managers().get_of_type::<Tags>().context("the tags are missing")?;
    let private = relay::private_listener().await.context("cannot listen on loopback")?;
    let behind = private.local_addr()?;
    let beside = async {
        // As it starts, the library sets its state to Running, and then the port of its endpoints.
        while handle.info().port.load(Ordering::Relaxed) == 0 {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        handle.info().port.store(setup.port, Ordering::Relaxed);
        tokio::join!(
            biased;
            follow_level(handle, setup),
            follow_set(&core, handle, node),
            relay::serve(public, behind, handle.info(), gate, &tags, node),
        );
    };
    tokio::select! {
        biased;
        ended = server.run_with(private) => ended.map_err(|error| anyhow!(error)),
        () = beside => Ok(()),
    }
}

/// The standard's nodes have the base type of redundancy, and leave ServerUriArray unlinked.
fn describe_redundancy(core: &CoreNodeManager, handle: &ServerHandle) {
    {
        let space = &mut *core.address_space().write();
        let (object, is_a) =
            (ObjectId::Server_ServerRedundancy.into(), ReferenceTypeId::HasTypeDefinition);
        space.delete_reference(&object, ObjectTypeId::ServerRedundancyType, is_a);
        space.insert_reference(&object, &ObjectTypeId::NonTransparentRedundancyType.into(), is_a);
        let uris = VariableId::Server_ServerRedundancy_ServerUriArray.into();
        space.insert_reference(&object, &uris, ReferenceTypeId::HasProperty);
        space.delete(&VariableId::Server_ServerRedundancy_RedundantServerArray.into(), true);
    }
    let hot = RedundancySupport::Hot as i32;
    set(core, handle, VariableId::Server_ServerRedundancy_RedundancySupport, hot.into());
    // Nobody knows when maintenance will end. Without a time, clients try again slowly.
    set(core, handle, VariableId::Server_EstimatedReturnTime, DateTime::null().into());
}

fn set(core: &CoreNodeManager, handle: &ServerHandle, id: VariableId, value: Variant) {
    core.set_value(handle.subscriptions(), &id.into(), None, DataValue::new_now(value))
        .expect("it is a variable of the standard");
}

async fn follow_level(handle: &ServerHandle, Setup { node, farewell, .. }: &Setup) {
    let mut levels = node.service_levels();
    loop {
        let level = *levels.borrow_and_update();
        handle.set_service_level(level);
        if level == MAINTENANCE && node.is_stopping() {
            return farewell.announce(handle).await;
        }
        let is_drained = level == MAINTENANCE;
        handle.set_server_state(if is_drained {
            ServerState::Suspended
        } else {
            ServerState::Running
        });
        if levels.changed().await.is_err() {
            return;
        }
    }
}

async fn follow_set(core: &CoreNodeManager, handle: &ServerHandle, node: &Node) {
    let mut servers = Vec::new();
    loop {
        servers = node.server_set_after(&servers).await;
        let uris = Vec::from_iter(servers.iter().map(|server| server.application_uri.clone()));
        set(core, handle, VariableId::Server_ServerRedundancy_ServerUriArray, uris.into());
        let id = NodeId::from(VariableId::Server_ServerArray);
        let value = DataValue::new_now(live::server_array(node));
        handle.subscriptions().notify_data_change([(value, &id, AttributeId::Value)].into_iter());
    }
}

/// Whether any client monitors the value of one of these nodes.
pub(super) fn is_monitored<'a>(
    subscriptions: &opcua::server::SubscriptionCache,
    mut ids: impl Iterator<Item = &'a NodeId>,
) -> bool {
    let mut notifier = subscriptions.data_notifier();
    ids.any(|id| {
        let items = notifier.notify_for(id, AttributeId::Value);
        items.is_some_and(|items| items.entries().next().is_some())
    })
}
