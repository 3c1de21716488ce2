//! The server's endpoints, and who may use them.

use anyhow::{Result, ensure};
use opcua::server::{ANONYMOUS_USER_TOKEN_ID, ServerBuilder, ServerEndpoint};

use super::Setup;

/// Runs on the server's thread, before it accepts a client.
pub async fn configure(builder: ServerBuilder, setup: &Setup) -> Result<ServerBuilder> {
    ensure!(setup.is_insecure, "it has no endpoint without --opcua-insecure");
    let anonymous = [ANONYMOUS_USER_TOKEN_ID.to_owned()];
    Ok(builder.add_endpoint("insecure", ServerEndpoint::new_none("/", &anonymous)))
}
