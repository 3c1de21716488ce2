//! What tells a client which server of the cell to use.

use opcua::server::{ServerBuilder, ServerHandle};

use super::Setup;

/// Node managers take their namespace indexes in the order in which they are added.
pub fn configure(builder: ServerBuilder, _setup: &Setup) -> ServerBuilder {
    builder
}

/// Runs on the server's thread, before it accepts a client.
pub fn start(handle: &ServerHandle, setup: &Setup) {
    let (handle, mut levels) = (handle.clone(), setup.node.service_levels());
    tokio::spawn(async move {
        loop {
            handle.set_service_level(*levels.borrow_and_update());
            if levels.changed().await.is_err() {
                return;
            }
        }
    });
}
