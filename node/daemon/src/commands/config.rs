//! `plantmesh config`: what `init` and `join` set, read and changed later.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, bail};
use plantmesh_core::diagnostic::printable;
use plantmesh_mesh::Timing;
use serde_json::json;

use crate::admin::client::Client;
use crate::cli::not_available;
use crate::data_dir::DataDir;
use crate::settings::Settings;
use crate::{addresses, offline_audit, terminal};

const KEYS: &str = "listen, advertise, admin, opcua, opcua-insecure, cell, timing or peer.NAME";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print one setting, or all
    Get {
        #[arg(help = KEYS)]
        key: Option<Key>,
    },
    /// Change a setting, as KEY VALUE or with the flags of `init`
    #[command(
        override_usage = "plantmesh config set KEY VALUE\n       plantmesh config set OPTIONS"
    )]
    Set(Box<SetArgs>),
}

#[derive(clap::Args)]
pub struct SetArgs {
    #[arg(help = KEYS, requires = "value")]
    key: Option<Key>,

    /// An empty one clears advertise and peer.NAME
    value: Option<String>,

    /// The UDP address for traffic between nodes
    #[arg(long, value_name = "IP:PORT")]
    listen: Option<String>,

    /// The IP address or DNS name at which other nodes reach this one
    #[arg(long, value_name = "HOST[:PORT]")]
    advertise: Option<String>,

    /// The loopback TCP address of the admin API
    #[arg(long, value_name = "IP:PORT")]
    admin: Option<String>,

    /// The TCP address of the OPC UA server
    #[arg(long, value_name = "IP:PORT")]
    opcua: Option<String>,

    /// Whether the OPC UA server also has an unsecured, anonymous endpoint
    #[arg(long, value_name = "true|false", num_args = 0..=1, default_missing_value = "true")]
    opcua_insecure: Option<String>,

    /// The group of nodes that back each other up
    #[arg(long)]
    cell: Option<String>,

    /// The whole mesh's timing: standard, fast or relaxed
    #[arg(long)]
    timing: Option<String>,

    #[arg(long, hide = true)]
    name: Option<String>,

    #[arg(long, hide = true, aliases = ["admin-certificate", "admin-key"])]
    admin_cert: Option<String>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Listen,
    Advertise,
    Admin,
    Opcua,
    OpcuaInsecure,
    Cell,
    Timing,
    Peer(String),
    /// This and the next are known so that they are refused as such, and not as typos.
    Name,
    AdminCertificate,
}

const SETTABLE: [Key; 7] = [
    Key::Listen,
    Key::Advertise,
    Key::Admin,
    Key::Opcua,
    Key::OpcuaInsecure,
    Key::Cell,
    Key::Timing,
];

impl FromStr for Key {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.to_lowercase();
        match (text.as_str(), text.strip_prefix("peer.")) {
            (_, Some(name)) => Ok(Key::Peer(name.to_owned())),
            ("name", _) => Ok(Key::Name),
            ("admin-cert" | "admin-certificate" | "admin-key", _) => Ok(Key::AdminCertificate),
            _ => (SETTABLE.into_iter().find(|key| key.to_string() == text))
                .ok_or_else(|| format!("there is no such setting; use {KEYS}")),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Key::Listen => "listen",
            Key::Advertise => "advertise",
            Key::Admin => "admin",
            Key::Opcua => "opcua",
            Key::OpcuaInsecure => "opcua-insecure",
            Key::Cell => "cell",
            Key::Timing => "timing",
            Key::Name => "name",
            Key::AdminCertificate => "admin-certificate",
            Key::Peer(name) => return write!(formatter, "peer.{name}"),
        })
    }
}

impl Key {
    fn check_available(&self) -> Result<()> {
        match self {
            Key::Name => bail!(
                "a node's name is no setting; `plantmesh status` shows it, and to change it, \
                 `plantmesh remove` the node and join again"
            ),
            Key::AdminCertificate => Err(not_available(
                "admin-certificate",
                "keep the admin API on loopback, and use an SSH tunnel from other PCs",
            )),
            _ => Ok(()),
        }
    }
}

pub fn run(command: Command, dir: &DataDir, json: bool) -> Result<()> {
    match command {
        Command::Get { key: Some(key) } => get_one(&key, dir, json),
        Command::Get { key: None } => get_all(dir, json),
        Command::Set(args) => set(args.changes()?, dir, json),
    }
}

fn get_one(key: &Key, dir: &DataDir, json: bool) -> Result<()> {
    key.check_available()?;
    let value = read(key, &dir.settings()?, dir)?.with_context(|| format!("{key} is not set"))?;
    if json { terminal::print_json(&value) } else { terminal::print(printable(&value)) }
}

fn get_all(dir: &DataDir, json: bool) -> Result<()> {
    let settings = dir.settings()?;
    let keys = SETTABLE.into_iter().chain(settings.peer.keys().cloned().map(Key::Peer));
    let values = keys.map(|key| {
        let value = read(&key, &settings, dir).unwrap_or_else(|error| {
            terminal::warn(&format!("{key} is unknown: {error:#}"));
            None
        });
        (key.to_string(), value)
    });
    if json {
        return terminal::print_json(&BTreeMap::from_iter(values));
    }
    let rows = values.map(|(key, value)| [key, printable(value.as_deref().unwrap_or("-"))]);
    terminal::print(terminal::table(["KEY", "VALUE"], rows))
}

fn read(key: &Key, settings: &Settings, dir: &DataDir) -> Result<Option<String>> {
    Ok(match key {
        Key::Listen => Some(settings.listen.to_string()),
        Key::Advertise => Some(settings.address()?.to_string()),
        Key::Admin => Some(settings.admin.to_string()),
        Key::Opcua => Some(settings.opcua.to_string()),
        Key::OpcuaInsecure => Some(settings.opcua_insecure.to_string()),
        Key::Cell => settings.cell.clone(),
        Key::Timing => Some(Client::for_dir(dir, None)?.timing()?.to_string()),
        Key::Peer(name) => settings.peer.get(name).map(ToString::to_string),
        Key::Name | Key::AdminCertificate => None,
    })
}

impl SetArgs {
    fn changes(self) -> Result<BTreeMap<Key, String>> {
        let flags = [
            (Key::Listen, self.listen),
            (Key::Advertise, self.advertise),
            (Key::Admin, self.admin),
            (Key::Opcua, self.opcua),
            (Key::OpcuaInsecure, self.opcua_insecure),
            (Key::Cell, self.cell),
            (Key::Timing, self.timing),
            (Key::Name, self.name),
            (Key::AdminCertificate, self.admin_cert),
        ];
        let flags = flags.into_iter().filter_map(|(key, value)| Some((key, value?)));
        let mut changes = BTreeMap::new();
        for (key, value) in flags.chain(self.key.zip(self.value)) {
            key.check_available()?;
            if changes.insert(key.clone(), value).is_some() {
                bail!("{key} is given twice; leave one out");
            }
        }
        if changes.is_empty() {
            let message = format!("give KEY VALUE, where KEY is {KEYS}\n");
            clap::Error::raw(clap::error::ErrorKind::MissingRequiredArgument, message).exit();
        }
        Ok(changes)
    }
}

/// Changes nothing unless every value is good.
fn set(changes: BTreeMap<Key, String>, dir: &DataDir, json: bool) -> Result<()> {
    let timing = changes.get(&Key::Timing).map(|text| text.parse::<Timing>());
    let timing = timing.transpose().map_err(|problem| anyhow!(problem))?;
    let (mut values, mut is_timing_new) = (BTreeMap::new(), false);
    let is_outdated = dir.change_settings(|settings| {
        for (key, value) in &changes {
            write(key, value, settings)
                .with_context(|| format!("cannot set {key} to {value:?}"))?;
        }
        settings.validate()?;
        let moves = changes.contains_key(&Key::Listen).then_some(&Key::Advertise);
        if let Some(timing) = timing {
            // The last check that can fail must come before the mesh is told.
            if moves.is_some() || changes.contains_key(&Key::Advertise) {
                settings.address()?;
            }
            let set = Client::for_dir(dir, None)?.set_timing(timing);
            is_timing_new = set.context("the timing belongs to the whole mesh")?.changed;
        }
        for key in changes.keys().chain(moves) {
            values.insert(key.to_string(), read(key, settings, dir)?);
        }
        Ok(())
    })?;
    // The node itself records a change of timing.
    let own = changes.iter().filter(|(key, _)| **key != Key::Timing);
    let own: Vec<String> = own.map(|(key, value)| format!("{key} to {value:?}")).collect();
    if !own.is_empty() {
        offline_audit::record(dir, "config-set", own.join(", ")).context("the change is saved")?;
    }
    if json {
        let needs_restart = is_outdated || is_timing_new;
        return terminal::print_json(&json!({"settings": values, "restart_needed": needs_restart}));
    }
    for (key, value) in values {
        terminal::print(format_args!("{key} is {}.", value.as_deref().unwrap_or("not set")))?;
    }
    match (is_timing_new, is_outdated) {
        (true, _) => terminal::print("Restart every node, one at a time, for this to take effect."),
        (_, true) => terminal::print("Restart this node for this to take effect."),
        _ => Ok(()),
    }
}

fn write(key: &Key, value: &str, settings: &mut Settings) -> Result<()> {
    let socket = |text| addresses::parse(text).map_err(|problem| anyhow!(problem));
    let unless_empty = Some(value).filter(|value| !value.is_empty());
    match key {
        Key::Listen => settings.listen = socket(value)?,
        Key::Advertise => {
            let advertise = unless_empty.map(str::parse).transpose();
            settings.advertise = advertise.map_err(|problem: &str| anyhow!(problem))?;
        }
        Key::Admin => settings.admin = socket(value)?,
        Key::Opcua => settings.opcua = socket(value)?,
        Key::OpcuaInsecure => {
            settings.opcua_insecure =
                value.to_lowercase().parse().ok().context("write true or false")?;
        }
        Key::Cell => settings.cell = Some(value.to_owned()),
        Key::Peer(name) if value.is_empty() => drop(settings.peer.remove(name)),
        Key::Peer(name) => drop(settings.peer.insert(name.clone(), value.parse()?)),
        Key::Timing | Key::Name | Key::AdminCertificate => {}
    }
    Ok(())
}
