//! The data path's sockets: OPC UA clients in, UDP out.

mod plc;
pub mod udp;

use std::io;
use std::sync::Arc;

use plantmesh_core::plant::Source;
use plantmesh_core::ports::{Output, Ports};
use plantmesh_core::tags::SourceTags;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

/// The `pki_dir` of an async-opcua client or server without certificates. It creates folders there
/// if it can, and carries on if it cannot.
pub const NO_PKI_DIR: &str = "/dev/null";

pub struct SystemPorts {
    data_runtime: Handle,
}

impl SystemPorts {
    pub fn new(data_runtime: Handle) -> Self {
        Self { data_runtime }
    }
}

impl Ports for SystemPorts {
    fn read_source(&self, source: &Source, tags: Arc<SourceTags>) -> Box<dyn Send + Sync> {
        let (stop_on_drop, stop) = oneshot::channel();
        self.data_runtime.spawn(plc::read(source.clone(), tags, stop));
        Box::new(stop_on_drop)
    }

    fn open_output(&self, url: &str) -> io::Result<Box<dyn Output>> {
        Ok(Box::new(udp::UdpOutput::open(url)?))
    }
}
