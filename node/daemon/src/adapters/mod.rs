//! The data path's sockets: OPC UA clients and UDP in, UDP and HTTP out.

mod http;
mod key_service;
pub mod plc;
pub mod udp;
mod udp_input;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use plantmesh_core::plant::{KeyService, SecurityGroup, Source};
use plantmesh_core::ports::{Destination, Dispatch, Input, Output, Ports};
use plantmesh_core::security_groups::Grant;
use plantmesh_core::tags::SourceTags;
use plantmesh_mesh::host::{Host, Lane};

/// The `pki_dir` of an async-opcua client or server without certificates. It creates folders there
/// if it can, and carries on if it cannot.
pub const NO_PKI_DIR: &str = "/dev/null";

const DISK_TIMEOUT: Duration = Duration::from_millis(500);

pub struct SystemPorts {
    host: Host,
    dialer: plc::Dialer,
    readers: plc::Readers,
    orphans: Arc<plc::Orphans>,
}

impl SystemPorts {
    pub fn new(host: Host, dialer: plc::Dialer, orphans: plc::Orphans) -> Self {
        Self { host, dialer, readers: plc::Readers::default(), orphans: Arc::new(orphans) }
    }

    /// For a shutdown. It waits only a moment for the PLCs and for the disk.
    pub async fn close_sessions(&self) {
        if self.readers.end_all().await {
            _ = tokio::time::timeout(DISK_TIMEOUT, self.orphans.note_all_closed()).await;
        }
    }
}

impl Ports for SystemPorts {
    fn read_source(&self, source: &Source, tags: Arc<SourceTags>) -> Box<dyn Send + Sync> {
        let (ticket, end_on_drop) = self.readers.admit(&source.name);
        let reader = plc::Reader {
            dialer: self.dialer.reporting_to(tags.clone()),
            source: source.clone(),
            tags,
            clock: self.host.clock.clone(),
            ticket,
            orphans: self.orphans.clone(),
        };
        self.host.spawn(Lane::Data, reader.run());
        Box::new(end_on_drop)
    }

    fn open_output(&self, to: &Destination) -> BoxFuture<'static, io::Result<Box<dyn Output>>> {
        let to = to.clone();
        Box::pin(async {
            let output = tokio::task::spawn_blocking(move || udp::UdpOutput::open(&to)).await??;
            Ok(Box::new(output) as Box<dyn Output>)
        })
    }

    fn open_input(
        &self,
        url: &str,
        interface: Option<&str>,
    ) -> BoxFuture<'static, io::Result<Box<dyn Input>>> {
        Box::pin(udp_input::open(url.to_owned(), interface.map(str::to_owned)))
    }

    fn pull_keys(
        &self,
        group: &SecurityGroup,
        service: &KeyService,
    ) -> BoxFuture<'static, Result<Grant, String>> {
        let (dialer, group, service) = (self.dialer.clone(), group.clone(), service.clone());
        Box::pin(async move {
            key_service::pull(&dialer, &group, &service).await.map_err(|error| format!("{error:#}"))
        })
    }

    fn open_dispatch(&self, url: &str) -> Box<dyn Dispatch> {
        Box::new(http::HttpDispatch::new(url))
    }
}
