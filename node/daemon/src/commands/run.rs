//! `plantmesh run`: one node, from start to handover.

use std::io;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::serve::ListenerExt;
use plantmesh_core::Node;
use plantmesh_mesh::system::{Quic, Threads};
use plantmesh_mesh::{Mesh, NodeOptions};
use tokio::net::TcpListener;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing::{error, info};

use crate::adapters::SystemPorts;
use crate::data_dir::DataDir;
use crate::{addresses, admin, logging};

#[derive(clap::Args)]
pub struct Args {
    /// How to write the log on standard error; RUST_LOG chooses what it holds
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: logging::Format,

    /// Exit when standard input closes, so that the node cannot outlive the demo
    #[arg(long, hide = true)]
    exit_with_stdin: bool,
}

/// Returns only if the node cannot start.
pub async fn run(args: Args, dir: &DataDir, json: bool) -> Result<()> {
    if args.exit_with_stdin {
        std::thread::spawn(|| {
            wait_for_stdin_to_close();
            std::process::exit(0)
        });
    }
    let mut stop = StopSignals::listen()?;
    let settings = dir.settings()?;
    let _lock = dir.lock()?;
    let identity = dir.identity()?;
    let admin_token = dir.admin_token()?;
    let log = logging::start(if json { logging::Format::Json } else { args.log_format })?;

    // Both ports are taken before anything starts, so that a refused start leaves no trace.
    let threads = Threads::start().context("cannot start the node's threads")?;
    let quic = Quic::bind(&threads, &identity, settings.listen)
        .map_err(|error| addresses::mesh_failure(settings.listen, &error))?;
    let admin_listener = TcpListener::bind(settings.admin)
        .await
        .map_err(|error| addresses::admin_failure(settings.admin, dir, &error))?;

    let storage = dir.storage(&threads.host()).await?;
    let options = NodeOptions { sealing: identity.sealing_key(), address: None, cell: None };
    let mesh = Mesh::start(threads.host(), storage, quic, options).await?;
    let ports = Arc::new(SystemPorts::new(threads.host()));
    let node = Node::start(mesh.clone(), ports).await?;
    let api = admin::server::router(mesh.clone(), node.clone(), &admin_token);
    // Otherwise a small reply can wait 40 ms for the acknowledgement of the one before.
    let admin_listener = admin_listener.tap_io(|connection| _ = connection.set_nodelay(true));
    tokio::spawn(axum::serve(admin_listener, api).into_future());
    info!(
        version = env!("CARGO_PKG_VERSION"),
        listen = %settings.listen,
        admin = %settings.admin,
        %dir,
        "the node is running"
    );

    let exit_status = tokio::select! {
        signal = stop.received() => {
            info!(signal, "handing over, then stopping");
            node.hand_over().await;
            info!("the node has stopped");
            0
        }
        fault = mesh.failed() => {
            error!("the node stops after a fault: {fault}");
            1
        }
    };
    log.finish().await;
    // Returning would release the lock while other threads can still write to the directory.
    std::process::exit(exit_status)
}

/// A pipe closes when its writer ends, even by `kill -9`.
pub fn wait_for_stdin_to_close() {
    let _ = io::copy(&mut io::stdin(), &mut io::sink());
}

/// SIGTERM and Ctrl-C, remembered from the moment that listening starts.
pub struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
}

impl StopSignals {
    pub fn listen() -> io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
        })
    }

    pub async fn received(&mut self) -> &'static str {
        tokio::select! {
            _ = self.terminate.recv() => "SIGTERM",
            _ = self.interrupt.recv() => "SIGINT",
        }
    }
}
