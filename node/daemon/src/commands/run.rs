//! `plantmesh run`: one node, from start to handover.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{env, io, process};

use anyhow::{Context, Result};
use axum::serve::ListenerExt;
use plantmesh_core::Node;
use plantmesh_core::tokens::Tokens;
use plantmesh_mesh::system::{Quic, Threads};
use plantmesh_mesh::{Mesh, NodeOptions};
use tokio::net::TcpListener;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tracing::{error, info, warn};

use super::recover;
use crate::adapters::SystemPorts;
use crate::adapters::plc::{Dialer, Orphans};
use crate::data_dir::DataDir;
use crate::pki::Pki;
use crate::{addresses, admin, logging, terminal};

/// Tells a process that it has replaced itself in order to recover. It holds that process's id.
const RECOVERING: &str = "PLANTMESH_RECOVERING";
/// How long replies that are under way may hold up the end of the process.
const LAST_REPLIES: Duration = Duration::from_millis(250);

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
            process::exit(0)
        });
    }
    let mut stop = StopSignals::listen()?;
    let settings = dir.settings()?;
    let lock = dir.lock()?;
    dir.mark_in_use(&lock, &settings)?;
    let identity = dir.identity()?;
    let admin_token = dir.admin_token()?;
    let log = logging::start(if json { logging::Format::Json } else { args.log_format })?;

    // Found now, since an upgrade may replace the file while the node runs.
    let program = env::current_exe().context("cannot find this program's file")?;
    if env::var(RECOVERING) == Ok(process::id().to_string()) {
        match recover::rebuild_quorum(dir, &lock, false).await {
            Ok(removed) => warn!(?removed, "recovered: this node is the mesh's only member"),
            Err(error) => error!("cannot recover: {error:#}"),
        }
        log.finish().await;
        start_again(&program, false);
    }

    // The ports are taken before anything starts, so that a refused start leaves no trace.
    let threads = Threads::start().context("cannot start the node's threads")?;
    let quic = Quic::bind(&threads, &identity, settings.listen)
        .map_err(|error| addresses::mesh_failure(settings.listen, dir, &error))?;
    quic.set_hints(settings.peer.clone());
    let admin_listener = TcpListener::bind(settings.admin)
        .await
        .map_err(|error| addresses::admin_failure(settings.admin, dir, &error))?;

    let storage = dir.storage(&threads.host()).await?;
    let opcua = crate::server::Port::bind(&settings, dir, &storage)?;
    let address = settings.address().inspect_err(|error| {
        warn!(
            "keeping the address that the mesh knows (`plantmesh config set` changes it): {error:#}"
        );
    });
    let options =
        NodeOptions { sealing: identity.sealing_key(), address: address.ok(), cell: settings.cell };
    let mesh = Mesh::start(threads.host(), storage, quic, options).await?;
    let pki = Pki::start(&mesh);
    let dialer = Dialer::new(mesh.clone(), pki.clone());
    let orphans = Orphans::recall(&mesh)?;
    let ports = Arc::new(SystemPorts::new(threads.host(), dialer.clone(), orphans));
    let earlier = crate::offline_audit::waiting(dir);
    let node = Node::start_after(mesh.clone(), ports.clone(), earlier).await?;
    node.attach_trust(pki.trust());
    tokio::spawn(crate::offline_audit::collect(dir.clone(), node.audit().clone()));
    let farewell = opcua.map(|opcua| opcua.serve(node.clone(), pki.clone())).transpose();
    let farewell = farewell.context("cannot start the OPC UA server's thread")?;
    let (recovery, ending) = (Arc::new(Notify::new()), CancellationToken::new());
    let tokens = Tokens::start(&mesh)?;
    let api = admin::server::router(
        mesh.clone(),
        node.clone(),
        dialer,
        tokens,
        pki,
        &admin_token,
        recovery.clone(),
    );
    // Otherwise a small reply can wait 40 ms for the acknowledgement of the one before.
    let admin_listener = admin_listener.tap_io(|connection| _ = connection.set_nodelay(true));
    let server = axum::serve(admin_listener, api);
    let server = server.with_graceful_shutdown(ending.clone().cancelled_owned());
    let server = tokio::spawn(server.into_future());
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
            if let Some(farewell) = farewell {
                farewell.take(&node).await;
            }
            node.hand_over().await;
            ports.close_sessions().await;
            info!("the node has stopped");
            Some(0)
        }
        fault = mesh.failed() => {
            error!("the node stops: {fault}");
            Some(1)
        }
        () = recovery.notified() => {
            warn!("stopping the mesh in order to recover");
            None
        }
    };
    ending.cancel();
    let _ = tokio::time::timeout(LAST_REPLIES, server).await;
    log.finish().await;
    // Returning would release the lock while other threads can still write to the directory.
    match exit_status {
        Some(status) => process::exit(status),
        None => start_again(&program, true),
    }
}

/// Ends every thread and closes every file, and keeps the process id for the service manager.
fn start_again(program: &Path, should_recover: bool) -> ! {
    let mut command = process::Command::new(program);
    command.args(env::args_os().skip(1)).env_remove(RECOVERING);
    if should_recover {
        command.env(RECOVERING, process::id().to_string());
    }
    let context = format!("cannot start {} again; start the node by hand", program.display());
    terminal::error(&anyhow::Error::new(command.exec()).context(context));
    process::exit(1)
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
