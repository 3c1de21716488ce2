//! The OPC UA server of a data node.
//!
//! It has a thread of its own, so neither its start nor its clients can delay a lease heartbeat or
//! a publisher.

mod body;
mod health;
mod key_service;
mod limits;
mod redundancy;
mod relay;
mod security;
mod tags;
mod types;

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::OwnedFd;

use anyhow::{Result, anyhow};
use opcua::server::ServerBuilder;
use opcua::types::BuildInfo;
use plantmesh_core::Node;
use plantmesh_mesh::{Enrolment, Mesh, Storage};
use tracing::{error, info};

use self::redundancy::Farewell;
use self::security::Logins;
use crate::addresses;
use crate::data_dir::DataDir;
use crate::pki::{Pki, in_uri};
use crate::settings::Settings;

const PRODUCT_URI: &str = "urn:plantmesh";

/// The server's socket. Clients that connect before the server is ready wait in its backlog.
pub struct Port {
    listener: TcpListener,
    is_insecure: bool,
    dir: DataDir,
}

/// What the parts of the server are built from.
pub struct Setup {
    pub node: Node,
    pub pki: Pki,
    pub dir: DataDir,
    /// `--opcua-insecure`.
    pub is_insecure: bool,
    /// The IP address or DNS name under which this server is known, as a URL has it.
    pub host: String,
    pub port: u16,
    pub farewell: Farewell,
}

impl Port {
    /// `None` on a witness.
    pub fn bind(settings: &Settings, dir: &DataDir, storage: &Storage) -> Result<Option<Self>> {
        let is_witness = |it: Enrolment| it.roster.get(it.me).map(|me| me.profile.is_witness);
        if Enrolment::peek(storage)?.and_then(is_witness) == Some(true) {
            return Ok(None);
        }
        let listener = TcpListener::bind(settings.opcua)
            .map_err(|error| addresses::opcua_failure(settings.opcua, dir, &error))?;
        listener.set_nonblocking(true)?;
        // Connections inherit it. Otherwise a small reply can wait 40 ms for an acknowledgement.
        socket2::SockRef::from(&listener).set_tcp_nodelay(true)?;
        Ok(Some(Self { listener, is_insecure: settings.opcua_insecure, dir: dir.clone() }))
    }

    /// Returns at once, and serves until the process ends.
    pub fn serve(self, node: Node, pki: Pki) -> io::Result<Farewell> {
        let Self { listener, is_insecure, dir } = self;
        let address = listener.local_addr()?;
        let host = host(address, node.mesh());
        let (port, farewell) = (address.port(), Farewell::default());
        let setup = Setup { node, pki, dir, is_insecure, host, port, farewell: farewell.clone() };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        std::thread::Builder::new().name("opcua".into()).spawn(move || {
            let farewell = setup.farewell.clone();
            if let Err(error) = runtime.block_on(run(listener, setup)) {
                error!("the OPC UA server has stopped: {error:#}");
            }
            farewell.end();
        })?;
        Ok(farewell)
    }
}

impl Setup {
    pub fn url(&self) -> String {
        format!("opc.tcp://{}:{}", self.host, self.port)
    }
}

/// Unique to one node of one mesh, and the same for a PC that replaces it.
pub fn application_uri(mesh: &Mesh, node_name: &str) -> String {
    format!("{PRODUCT_URI}:node:{}:{}", hex::encode(&mesh.id().0[..4]), in_uri(node_name))
}

fn application_name(node_name: &str) -> String {
    format!("plantmesh {node_name}")
}

async fn run(listener: TcpListener, setup: Setup) -> Result<()> {
    let logins = Logins::new(setup.pki.trust().clone(), setup.node.clone());
    let builder = redundancy::with_standard_nodes(describe(&setup), &setup, &logins);
    let (builder, gate) = security::configure(builder, &setup, logins).await;
    let builder = limits::apply(builder);
    let builder = tags::configure(builder, &setup.node);
    let builder = types::configure(builder, &setup);
    let builder = health::configure(builder, &setup);
    let mesh = setup.node.mesh();
    setup.node.announce_server(application_uri(mesh, &mesh.me().profile.name), setup.url());
    info!(url = setup.url(), insecure = setup.is_insecure, "the OPC UA server is running");
    // The standard's nodes nearly double a node's memory, so they wait for the first client.
    wait_for_client(&listener).await?;
    let (server, handle) = builder.build().map_err(|error| anyhow!(error))?;
    gate.seal()?;
    let listener = tokio::net::TcpListener::from_std(listener)?;
    redundancy::serve(server, &handle, listener, &gate, &setup).await
}

/// Accepts nothing. tokio tells when a socket is readable only if it takes it for a stream.
async fn wait_for_client(listener: &TcpListener) -> io::Result<()> {
    let socket = OwnedFd::from(listener.try_clone()?);
    tokio::net::TcpStream::from_std(socket.into())?.readable().await
}

fn describe(setup: &Setup) -> ServerBuilder {
    let mesh = setup.node.mesh();
    let name = &mesh.me().profile.name;
    ServerBuilder::new()
        .application_name(application_name(name))
        .application_uri(application_uri(mesh, name))
        .product_uri(PRODUCT_URI)
        .build_info(BuildInfo {
            product_uri: PRODUCT_URI.into(),
            product_name: "plantmesh".into(),
            software_version: env!("CARGO_PKG_VERSION").into(),
            ..BuildInfo::default()
        })
        .host(&setup.host)
        .port(setup.port)
        .discovery_urls(vec![setup.url()])
}

/// A server on all interfaces goes by the address that its node advertises to the mesh.
fn host(listening: SocketAddr, mesh: &Mesh) -> String {
    let address = match listening.ip().is_unspecified() {
        true => mesh.me().profile.address.to_string(),
        false => listening.to_string(),
    };
    address.rsplit_once(':').map_or(&*address, |(host, _port)| host).to_owned()
}
