//! `plantmesh init`, `join` and `restore`: the ways in which a data directory becomes a node.

use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use plantmesh_core::diagnostic::printable;
use plantmesh_core::plant::DEFAULT_CELL;
use plantmesh_mesh::system::{self, Threads};
use plantmesh_mesh::{Backup, Invitation, Profile, Timing};

use super::backup;
use crate::addresses::{self, Advertise};
use crate::data_dir::DataDir;
use crate::passphrase::Passphrase;
use crate::settings::{self, Settings};
use crate::{offline_audit, terminal};

#[derive(clap::Args)]
pub struct InitArgs {
    #[command(flatten)]
    node: NodeArgs,

    /// How soon the whole mesh takes a silent node for dead: standard, fast, or relaxed for
    /// Wi-Fi, SD cards and busy hypervisors
    #[arg(long, default_value = "standard")]
    timing: Timing,

    /// Then run the node, as `plantmesh run` does
    #[arg(long)]
    run: bool,
}

#[derive(clap::Args)]
pub struct JoinArgs {
    /// What `plantmesh invite` printed on a running node
    token: String,

    #[command(flatten)]
    node: NodeArgs,

    #[arg(long, hide = true)]
    timing: Option<Timing>,

    /// Only vote: read no PLC and publish nothing
    #[arg(long)]
    witness: bool,

    /// Take the name, the cell and the place of this node, which must be off
    #[arg(long, value_name = "NAME")]
    replace: Option<String>,

    /// Then run the node, as `plantmesh run` does
    #[arg(long)]
    run: bool,
}

#[derive(clap::Args)]
pub struct RestoreArgs {
    /// What `plantmesh backup` wrote
    file: PathBuf,

    #[command(flatten)]
    passphrase: Passphrase,

    #[command(flatten)]
    node: NodeArgs,

    /// standard, fast or relaxed [default: as in the backup]
    #[arg(long)]
    timing: Option<Timing>,
}

#[derive(clap::Args)]
struct NodeArgs {
    /// This node's name, unique in the mesh [default: the host name]
    #[arg(long)]
    name: Option<String>,

    /// The UDP address for traffic between nodes
    #[arg(long, value_name = "IP:PORT", default_value = "0.0.0.0:7400")]
    #[arg(value_parser = addresses::parse)]
    listen: SocketAddr,

    /// The IP address or DNS name at which other nodes reach this one [default: that of --listen,
    /// or this PC's only network address]
    #[arg(long, value_name = "HOST[:PORT]")]
    advertise: Option<Advertise>,

    /// The loopback TCP address of the admin API
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:7480")]
    #[arg(value_parser = addresses::parse)]
    admin: SocketAddr,

    /// The TCP address of the OPC UA server
    #[arg(long, value_name = "IP:PORT", default_value = "0.0.0.0:4840")]
    #[arg(value_parser = addresses::parse)]
    opcua: SocketAddr,

    /// Add an unsecured OPC UA endpoint, at which anyone who reaches the port can read every tag
    #[arg(long)]
    opcua_insecure: bool,

    /// The group of nodes that back each other up
    #[arg(long, default_value = DEFAULT_CELL)]
    cell: String,
}

/// How a node comes by its mesh.
enum Origin {
    Found(Timing),
    Restore(Box<Backup>),
    Join { invitation: Invitation, is_replacement: bool },
}

pub async fn init(args: InitArgs, dir: &DataDir, json: bool) -> Result<()> {
    let (settings, profile) = args.node.resolve()?;
    enrol(dir, &settings, profile.clone(), Origin::Found(args.timing)).await?;
    report("Made a new mesh", dir, &settings, &profile, json)?;
    go_on(args.run, dir, json)
}

pub async fn restore(args: RestoreArgs, dir: &DataDir, json: bool) -> Result<()> {
    let (settings, profile) = args.node.resolve()?;
    let mut backup = backup::open(&args.file, args.passphrase)?;
    if let Some(timing) = args.timing {
        backup.set_timing(timing);
    }
    enrol(dir, &settings, profile.clone(), Origin::Restore(Box::new(backup))).await?;
    terminal::note(
        "Keep every node of the old mesh off, or both meshes publish. Join the other PCs from \
         empty data directories.",
    );
    report("Made a new mesh from the backup", dir, &settings, &profile, json)?;
    go_on(false, dir, json)
}

pub async fn join(mut args: JoinArgs, dir: &DataDir, json: bool) -> Result<()> {
    if let Some(replaced) = &args.replace {
        let name = args.node.name.get_or_insert_with(|| replaced.clone());
        ensure!(
            name == replaced,
            "a node that replaces {replaced} takes its name; leave out --name {name}"
        );
    }
    let (settings, profile) = args.node.resolve()?;
    let asked = Profile { is_witness: args.witness, ..profile };
    let origin = Origin::Join {
        invitation: args.token.trim().parse()?,
        is_replacement: args.replace.is_some(),
    };
    let spinner = terminal::spinner("Joining the mesh");
    let admission = enrol(dir, &settings, asked.clone(), origin).await?;
    drop(spinner);
    let (given, timing) = admission.context("the mesh's answer does not list this node")?;
    if let Some(wanted) = args.timing.filter(|wanted| *wanted != timing) {
        terminal::warn(&format!(
            "this node runs with {timing} timing, not {wanted}: the whole mesh has one timing, \
             which `plantmesh config set timing` changes"
        ));
    }
    if asked.is_witness && !given.is_witness || ![DEFAULT_CELL, &given.cell].contains(&&*asked.cell)
    {
        terminal::warn(
            "--witness and --cell have no effect: a replacement is what the old node was",
        );
    }
    let done = match (args.replace, given.is_witness) {
        (Some(_), true) => "Took the old witness's place",
        (Some(_), false) => "Took the old node's place",
        (None, true) => "Joined the mesh as a witness",
        (None, false) => "Joined the mesh",
    };
    report(done, dir, &settings, &given, json)?;
    go_on(args.run, dir, json)
}

/// Makes `dir` a node. After a failure it can be called again with the same directory.
///
/// A node that joins gets back the profile and the timing that the mesh has given it.
async fn enrol(
    dir: &DataDir,
    settings: &Settings,
    profile: Profile,
    origin: Origin,
) -> Result<Option<(Profile, Timing)>> {
    let enrolling = dir.begin_enrolment(settings)?;
    let threads = Threads::start().context("cannot start the node's threads")?;
    let host = threads.host();
    // Opened first, so that a bad disk does not cost the invitation.
    let storage = dir.storage(&host).await?;
    let identity = &enrolling.identity;
    let mut admission = None;
    let (action, how) = match origin {
        Origin::Found(_) => ("init", "made a new mesh"),
        Origin::Restore(_) => ("restore", "made a new mesh from a backup"),
        Origin::Join { is_replacement: false, .. } => ("join", "joined"),
        Origin::Join { is_replacement: true, .. } => ("join", "replaced the node of that name"),
    };
    let detail = format!("node {} at {} {how}", profile.name, profile.address);
    match origin {
        Origin::Found(timing) => {
            plantmesh_mesh::found(&host, &storage, identity.member(profile), timing).await?;
        }
        Origin::Restore(backup) => {
            plantmesh_mesh::restore(&host, &storage, identity.member(profile), *backup).await?;
        }
        Origin::Join { invitation, is_replacement } => {
            // The mesh keeps a member's address, so one that cannot work must not get that far.
            UdpSocket::bind(settings.listen)
                .map_err(|error| addresses::join_failure(settings.listen, &error))?;
            let enrolment = system::join(identity, &invitation, profile, is_replacement).await?;
            enrolment
                .save(&storage)
                .await
                .with_context(|| format!("cannot save the node in {dir}"))?;
            if let Some(me) = enrolment.roster.get(enrolment.me) {
                let cell = Some(me.profile.cell.clone());
                enrolling.revise(&Settings { cell, ..settings.clone() })?;
                admission = Some((me.profile.clone(), enrolment.roster.timing()));
            }
        }
    }
    offline_audit::record(dir, action, detail)?;
    enrolling.finish()?;
    Ok(admission)
}

impl NodeArgs {
    fn resolve(self) -> Result<(Settings, Profile)> {
        let Self { listen, advertise, admin, opcua, opcua_insecure, cell, .. } = self;
        let settings = Settings {
            format: settings::FORMAT,
            listen,
            advertise,
            admin,
            opcua,
            opcua_insecure,
            cell: Some(cell.clone()),
            peer: Default::default(),
        };
        settings.validate()?;
        let context = match self.name {
            Some(_) => "cannot set up this node",
            None => "cannot set up this node, which without --name is named after the host",
        };
        let profile = Profile {
            name: self.name.unwrap_or_else(host_name),
            address: settings.address()?,
            cell,
            is_witness: false,
        };
        profile.validate().context(context)?;
        Ok((settings, profile))
    }
}

/// This PC's name without its domain.
pub fn host_name() -> String {
    let system = rustix::system::uname();
    system.nodename().to_string_lossy().split('.').next().unwrap_or_default().to_owned()
}

fn report(
    done: &str,
    dir: &DataDir,
    settings: &Settings,
    profile: &Profile,
    json: bool,
) -> Result<()> {
    warn_of_obstacles(dir, settings, profile);
    let Profile { name, address, cell, is_witness } = profile;
    if json {
        return terminal::print_json(&serde_json::json!({
            "node": name,
            "cell": cell,
            "witness": is_witness,
            "address": address,
            "admin": settings.admin,
            "dir": dir.to_string(),
        }));
    }
    terminal::print(format_args!(
        "{done}. This is node {name}, which other nodes reach at UDP {address}."
    ))
}

/// The process replaces itself with `run`, which also takes the token out of the process list.
fn go_on(should_run: bool, dir: &DataDir, json: bool) -> Result<()> {
    let run = printable(&dir.command("run"));
    if !json {
        let when = if should_run { "From now on, start" } else { "Start" };
        terminal::print(format_args!("{when} it with: {run}"))?;
    }
    if !should_run {
        return Ok(());
    }
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["run", "--dir"]).arg(dir.path()).args(json.then_some("--json"));
    Err(command.exec()).with_context(|| format!("cannot start the node; use `{run}`"))
}

/// Only warnings, since the port may be free and the network card up by the time the node runs.
fn warn_of_obstacles(dir: &DataDir, settings: &Settings, profile: &Profile) {
    if let Err(error) = UdpSocket::bind(settings.listen) {
        terminal::warn(&addresses::mesh_failure(settings.listen, dir, &error).to_string());
    }
    if let Err(error) = TcpListener::bind(settings.admin) {
        terminal::warn(&addresses::admin_failure(settings.admin, dir, &error).to_string());
    }
    if !profile.is_witness
        && let Err(error) = TcpListener::bind(settings.opcua)
    {
        terminal::warn(&addresses::opcua_failure(settings.opcua, dir, &error).to_string());
    }
}
