//! The data path's sockets: OPC UA clients in, UDP out.

pub mod plc;
pub mod udp;

use std::io;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use plantmesh_core::plant::Source;
use plantmesh_core::ports::{Output, Ports};
use plantmesh_core::tags::SourceTags;
use plantmesh_mesh::host::{Host, Lane};
use tokio::sync::oneshot;

/// The `pki_dir` of an async-opcua client or server without certificates. It creates folders there
/// if it can, and carries on if it cannot.
pub const NO_PKI_DIR: &str = "/dev/null";

pub struct SystemPorts {
    host: Host,
    dialer: plc::Dialer,
}

impl SystemPorts {
    pub fn new(host: Host, dialer: plc::Dialer) -> Self {
        Self { host, dialer }
    }
}

impl Ports for SystemPorts {
    fn read_source(&self, source: &Source, tags: Arc<SourceTags>) -> Box<dyn Send + Sync> {
        let (stop_on_drop, stop) = oneshot::channel();
        let dialer = self.dialer.reporting_to(tags.clone());
        self.host.spawn(Lane::Data, plc::read(dialer, source.clone(), tags, stop));
        Box::new(stop_on_drop)
    }

    fn open_output(&self, url: &str) -> BoxFuture<'static, io::Result<Box<dyn Output>>> {
        let url = url.to_owned();
        Box::pin(async {
            let output = tokio::task::spawn_blocking(move || udp::UdpOutput::open(&url)).await??;
            Ok(Box::new(output) as Box<dyn Output>)
        })
    }
}
