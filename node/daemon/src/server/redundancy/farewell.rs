//! Lets clients move to another server while this one still has values.

use std::time::Duration;

use opcua::server::ServerHandle;
use opcua::types::{NodeId, ServerState, VariableId};
use plantmesh_core::Node;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::is_monitored;

/// Enough for a client whose publishing interval is the usual second.
const PATIENCE: Duration = Duration::from_secs(2);
const CHECK: Duration = Duration::from_millis(20);

/// Shared by the server's thread and the one that stops the node.
#[derive(Clone, Default)]
pub struct Farewell {
    is_owed: watch::Sender<bool>,
}

impl Farewell {
    /// Lowers the level to 0, and waits a while for the clients that follow it to leave.
    pub async fn take(&self, node: &Node) {
        node.resign_for_good();
        let _ = timeout(PATIENCE, self.is_owed.subscribe().wait_for(|is_owed| !is_owed)).await;
    }

    /// From now on there may be clients to wait for.
    pub(super) fn owe(&self) {
        self.is_owed.send_replace(true);
    }

    pub(super) async fn announce(&self, handle: &ServerHandle) {
        handle.shutdown_after(PATIENCE, "The node is stopping. Use another of ServerUriArray.");
        handle.set_server_state(ServerState::Shutdown);
        let followed = [VariableId::Server_ServiceLevel, VariableId::Server_ServerStatus_State];
        while is_monitored(handle.subscriptions(), followed.map(NodeId::from).iter()) {
            sleep(CHECK).await;
        }
        self.end();
    }

    /// No client is left to wait for.
    pub fn end(&self) {
        self.is_owed.send_replace(false);
    }
}
