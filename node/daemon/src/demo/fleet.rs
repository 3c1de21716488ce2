//! The demo's nodes: real processes, set up with the commands that a user would type.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::path::PathBuf;
use std::process::Child;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use plantmesh_core::plant::Artifact;
use plantmesh_core::report::{NodeState, SourceState, Status};

use super::scratch::Scratch;
use crate::admin::client::Client;
use crate::commands::deploy;
use crate::data_dir::DataDir;

pub const NAMES: [&str; 3] = ["a", "b", "c"];

/// Far more than any step needs, even in a debug build on a busy PC.
pub const PATIENCE: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub struct Fleet<'a> {
    pub nodes: Vec<NodeProcess<'a>>,
}

pub struct NodeProcess<'a> {
    scratch: &'a Scratch,
    pub name: &'static str,
    pub dir: DataDir,
    pub opcua: SocketAddr,
    log: PathBuf,
    client: Client,
    process: Option<Child>,
}

impl<'a> Fleet<'a> {
    /// Returns once all nodes vote.
    pub async fn start(scratch: &'a Scratch) -> Result<Self> {
        let mut nodes: Vec<NodeProcess> = Vec::new();
        for name in NAMES {
            let mut node = match nodes.first() {
                None => NodeProcess::enrol(scratch, name, &["init"]).await?,
                Some(first) => {
                    let invitation = first.ask(|client| client.invite(PATIENCE)).await?;
                    NodeProcess::enrol(scratch, name, &["join", &invitation.token]).await?
                }
            };
            node.start()?;
            node.wait_until("see a quorum", |status| status.quorum.available).await?;
            nodes.push(node);
        }
        for node in &mut nodes {
            node.wait_until("see three voters", |status| status.quorum.voters.len() == NAMES.len())
                .await?;
        }
        Ok(Self { nodes })
    }

    pub async fn deploy(&self, artifact: Artifact) -> Result<()> {
        let deployment = self.nodes[0].ask(move |client| {
            deploy::follow(client, client.deploy(&artifact, Some("demo"), PATIENCE)?, |_, _| {})
        });
        deploy::verdict(&deployment.await?).map(drop)
    }

    /// Waits until any one node could be lost, and returns the status of that moment.
    pub async fn wait_until_redundant(&mut self) -> Result<Status> {
        let redundant = |status: &Status| {
            let reading = status.nodes.iter().filter(|node| {
                node.state == NodeState::Alive
                    && node.sources.iter().any(|source| source.state == SourceState::Connected)
            });
            status.quorum.available && reading.count() == NAMES.len() && active(status).is_some()
        };
        let mut latest = None;
        for node in &mut self.nodes {
            latest = Some(node.wait_until("see all nodes read the PLC", redundant).await?);
        }
        latest.context("the demo has no nodes")
    }
}

/// The position in [`NAMES`] of the node that publishes.
pub fn active(status: &Status) -> Option<usize> {
    let active = status.streams.first()?.active.as_deref()?;
    NAMES.iter().position(|name| *name == active)
}

impl<'a> NodeProcess<'a> {
    async fn enrol(scratch: &'a Scratch, name: &'static str, how: &[&str]) -> Result<Self> {
        let dir = DataDir::new(scratch.path().join(name));
        let log = scratch.path().join(format!("{name}.log"));
        let listen = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.to_string();
        // Both are held at once, so that they differ.
        let ports = [(); 2].map(|()| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)));
        let [admin, opcua] = ports.map(|port| port?.local_addr());
        let (admin, opcua) = (admin?.to_string(), opcua?);
        let mut command = tokio::process::Command::from(scratch.command()?);
        command.args(how).args(["--name", name, "--listen", &listen, "--admin", &admin]);
        command.args(["--opcua", &opcua.to_string(), "--opcua-insecure"]);
        command.arg("--dir").arg(dir.path()).stderr(File::create(&log)?).kill_on_drop(true);
        let exit = command.status().await.context("cannot start a child process")?;
        ensure!(exit.success(), "cannot set up node {name}:\n{}", fs::read_to_string(&log)?);
        let client = Client::for_dir(&dir, None)?;
        Ok(Self { scratch, name, dir, opcua, log, client, process: None })
    }

    pub fn start(&mut self) -> Result<()> {
        let mut command = self.scratch.command()?;
        command.args(["run", "--exit-with-stdin", "--dir"]).arg(self.dir.path());
        command.stderr(File::options().append(true).open(&self.log)?);
        self.process = Some(command.spawn().context("cannot start a node process")?);
        Ok(())
    }

    pub fn process_id(&self) -> Option<u32> {
        self.process.as_ref().map(Child::id)
    }

    /// Sends SIGKILL, and waits until the process is gone.
    pub fn kill(&mut self) -> Result<()> {
        if let Some(mut process) = self.process.take() {
            process.kill()?;
            process.wait()?;
        }
        Ok(())
    }

    pub async fn wait_until(
        &mut self,
        goal: &str,
        reached: impl Fn(&Status) -> bool,
    ) -> Result<Status> {
        let started = Instant::now();
        let failure = loop {
            if let Ok(status) = self.ask(Client::status).await
                && reached(&status)
            {
                return Ok(status);
            }
            if let Some(process) = &mut self.process
                && let Some(exit) = process.try_wait()?
            {
                break format!("ended unexpectedly ({exit})");
            }
            if started.elapsed() > PATIENCE {
                break format!("did not {goal} within {} s", PATIENCE.as_secs());
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        };
        Err(self.failure(&failure))
    }

    /// An error with the end of the node's log, which will be gone before the user could look.
    pub fn failure(&self, what: &str) -> anyhow::Error {
        let log = fs::read_to_string(&self.log).unwrap_or_else(|error| error.to_string());
        let lines: Vec<_> = log.lines().collect();
        let tail = lines[lines.len().saturating_sub(15)..].join("\n");
        anyhow!("node {} {what}. Its log ends:\n{tail}", self.name)
    }

    async fn ask<T: Send + 'static>(
        &self,
        request: impl FnOnce(&Client) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let client = self.client.clone();
        tokio::task::spawn_blocking(move || request(&client)).await?
    }
}

impl Drop for NodeProcess<'_> {
    fn drop(&mut self) {
        // If this fails, the node still ends when its standard input closes.
        let _ = self.kill();
    }
}

pub fn free_tcp_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?)
}
