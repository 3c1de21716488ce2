//! `plantmesh init` and `plantmesh join`: the two ways in which a data directory becomes a node.

use std::net::{SocketAddr, TcpListener, UdpSocket};

use anyhow::{Context, Result};
use plantmesh_core::diagnostic::printable;
use plantmesh_core::plant::DEFAULT_CELL;
use plantmesh_mesh::system::{self, Threads};
use plantmesh_mesh::{Invitation, Profile, Timing};

use crate::addresses::{self, Advertise};
use crate::cli::not_available;
use crate::data_dir::DataDir;
use crate::settings::{self, Settings};
use crate::terminal;

#[derive(clap::Args)]
pub struct InitArgs {
    #[command(flatten)]
    node: NodeArgs,

    /// How soon the whole mesh takes a silent node for dead: standard, fast, or relaxed for
    /// Wi-Fi, SD cards and busy hypervisors
    #[arg(long, default_value = "standard")]
    timing: Timing,
}

#[derive(clap::Args)]
pub struct JoinArgs {
    /// What `plantmesh invite` printed on a running node
    token: String,

    #[command(flatten)]
    node: NodeArgs,

    #[arg(long, hide = true)]
    timing: Option<Timing>,

    #[arg(long, hide = true)]
    witness: bool,

    #[arg(long, hide = true, value_name = "NAME")]
    replace: Option<String>,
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

    /// The address at which other nodes reach this one [default: that of --listen, or this PC's
    /// only network address]
    #[arg(long, value_name = "IP[:PORT]")]
    advertise: Option<Advertise>,

    /// The loopback TCP address of the admin API
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:7480")]
    #[arg(value_parser = addresses::parse)]
    admin: SocketAddr,

    /// The TCP address of the OPC UA server; stored, though this version serves no OPC UA yet
    #[arg(long, value_name = "IP:PORT", value_parser = addresses::parse)]
    opcua: Option<SocketAddr>,

    #[arg(long, hide = true)]
    opcua_insecure: bool,

    /// The group of nodes that back each other up
    #[arg(long, default_value = DEFAULT_CELL)]
    cell: String,
}

/// How a node comes by its mesh.
enum Origin {
    Found(Timing),
    Join(Invitation),
}

pub async fn init(args: InitArgs, dir: &DataDir, json: bool) -> Result<()> {
    let (settings, profile) = args.node.resolve()?;
    enrol(dir, &settings, profile.clone(), Origin::Found(args.timing)).await?;
    report("Made a new mesh", dir, &settings, &profile, json)
}

pub async fn join(args: JoinArgs, dir: &DataDir, json: bool) -> Result<()> {
    if args.witness {
        return Err(not_available("--witness", "join this PC as an ordinary node"));
    }
    if args.replace.is_some() {
        return Err(not_available("--replace", "join this PC under a new --name"));
    }
    let (settings, profile) = args.node.resolve()?;
    let invitation = args.token.trim().parse()?;
    let spinner = terminal::spinner("Joining the mesh");
    let timing = enrol(dir, &settings, profile.clone(), Origin::Join(invitation)).await?;
    drop(spinner);
    if let Some(wanted) = args.timing.filter(|wanted| *wanted != timing) {
        terminal::warn(&format!(
            "this node runs with {timing} timing, not {wanted}: the whole mesh keeps the timing \
             that was chosen at `plantmesh init`"
        ));
    }
    report("Joined the mesh", dir, &settings, &profile, json)
}

/// Makes `dir` a node. After a failure it can be called again with the same directory.
async fn enrol(
    dir: &DataDir,
    settings: &Settings,
    profile: Profile,
    origin: Origin,
) -> Result<Timing> {
    let enrolling = dir.begin_enrolment(settings)?;
    let threads = Threads::start().context("cannot start the node's threads")?;
    let host = threads.host();
    // Opened first, so that a bad disk does not cost the invitation.
    let storage = dir.storage(&host).await?;
    let identity = &enrolling.identity;
    let timing = match origin {
        Origin::Found(timing) => {
            plantmesh_mesh::found(&host, &storage, identity.member(profile), timing).await?;
            timing
        }
        Origin::Join(invitation) => {
            // The mesh keeps a member's address, so one that cannot work must not get that far.
            UdpSocket::bind(settings.listen)
                .map_err(|error| addresses::mesh_failure(settings.listen, &error))?;
            let enrolment = system::join(identity, &invitation, profile, false).await?;
            enrolment
                .save(&storage)
                .await
                .with_context(|| format!("cannot save the node in {dir}"))?;
            enrolment.roster.timing()
        }
    };
    enrolling.finish()?;
    Ok(timing)
}

impl NodeArgs {
    fn resolve(self) -> Result<(Settings, Profile)> {
        if self.opcua_insecure {
            return Err(not_available("--opcua-insecure", "it serves no OPC UA, so leave it out"));
        }
        let Self { listen, admin, opcua, cell, .. } = self;
        let settings = Settings { format: settings::FORMAT, listen, admin, opcua };
        settings.validate()?;
        let address = addresses::advertised(listen, self.advertise)?;
        let context = match self.name {
            Some(_) => "cannot set up this node",
            None => "cannot set up this node, which without --name is named after the host",
        };
        let profile = Profile {
            name: self.name.unwrap_or_else(host_name),
            address: address.to_string().parse()?,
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
    warn_of_obstacles(dir, settings);
    let Profile { name, address, cell, .. } = profile;
    if json {
        return terminal::print_json(&serde_json::json!({
            "node": name,
            "cell": cell,
            "address": address,
            "admin": settings.admin,
            "dir": dir.to_string(),
        }));
    }
    terminal::print(format_args!(
        "{done}. This is node {name}, which other nodes reach at UDP {address}.\n\
         Start it with: {}",
        printable(&dir.command("run"))
    ))
}

/// Only warnings, since the port may be free and the network card up by the time the node runs.
fn warn_of_obstacles(dir: &DataDir, settings: &Settings) {
    if let Err(error) = UdpSocket::bind(settings.listen) {
        terminal::warn(&addresses::mesh_failure(settings.listen, &error).to_string());
    }
    if let Err(error) = TcpListener::bind(settings.admin) {
        terminal::warn(&addresses::admin_failure(settings.admin, dir, &error).to_string());
    }
    if let Some(opcua) = settings.opcua {
        terminal::warn(&format!("this version serves no OPC UA yet; {opcua} is stored for later"));
    }
}
