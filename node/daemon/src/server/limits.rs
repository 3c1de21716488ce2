//! What clients may ask of the server. docs/opcua-server.md states it.

use opcua::server::ServerBuilder;

pub fn apply(builder: ServerBuilder) -> ServerBuilder {
    builder.max_sessions(100)
}
