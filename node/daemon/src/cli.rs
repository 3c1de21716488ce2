//! The command line as users type it.

use std::path::PathBuf;

use clap::{Parser, Subcommand};

use crate::commands::{
    backup, config, consistency, deploy, deployments, diff, draft, duty, enrol, export, invite,
    keys, kv, recover, rollback, run, secret, status, token, trust, user, validate,
};
use crate::{demo, subscribe};

const FIRST_STEPS: &str = "\
First steps:
  plantmesh demo                 see a takeover on this PC
  plantmesh init --run           on the first PC
  plantmesh invite               on any running node, once for each further PC
  plantmesh join TOKEN --run     on that PC
  plantmesh browse URL           list a PLC's tags, which `plantmesh import` makes a plant file of
  plantmesh deploy plant.toml    on any running node
  plantmesh doctor               when something does not work";

/// A redundant OPC UA gateway: identical nodes read your PLCs and publish one stream.
#[derive(Parser)]
#[command(name = "plantmesh", version, after_help = FIRST_STEPS)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,

    /// The node's data directory [default: ~/.plantmesh]
    #[arg(long, global = true, env = "PLANTMESH_DIR", help_heading = "Global options")]
    pub dir: Option<PathBuf>,

    /// Print one JSON value on standard output
    #[arg(long, global = true, help_heading = "Global options")]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Show a takeover, with three nodes and a simulated PLC on this PC
    Demo(demo::Args),
    /// Make a new mesh, with this PC as its first node
    Init(enrol::InitArgs),
    /// Print a one-time token with which another PC can join
    Invite(invite::Args),
    /// Enrol this PC in the mesh that issued a token
    Join(enrol::JoinArgs),
    /// Run the node in the foreground
    Run(run::Args),
    /// Show the quorum, the nodes, their sources, and who publishes and why
    Status(status::Args),
    /// List a live OPC UA server's variables as a tags file
    Browse(crate::commands::browse::Args),
    /// Find out why something does not work, and name the cure
    Doctor(crate::commands::doctor::Args),
    /// Turn a list of tags, also another product's, into a plant file
    Import(crate::commands::import::Args),
    /// Check a plant file, without a running node
    Validate(validate::Args),
    /// Roll a plant file out to all nodes, and wait for the outcome
    Deploy(deploy::Args),
    /// Show what deploying a plant file would change and disturb
    Diff(diff::Args),
    /// List the deployments, newest first
    Deployments(deployments::Args),
    /// Deploy an earlier revision again
    Rollback(rollback::Args),
    /// Print the running plant as a plant file
    Export(export::Args),
    /// Edit the plant together on any node, and deploy the result
    Draft(draft::Args),
    /// Show who did what, and each takeover
    Audit(crate::commands::audit::Args),
    /// Read and write the shared store
    Kv(kv::Args),
    /// Show or switch the store's mode, eventual or strong
    Consistency(consistency::Args),
    /// Keep passwords in the mesh, encrypted
    Secret(secret::Args),
    /// Show or rotate the key that encrypts the secrets, and the keys of PubSub security groups
    Keys(keys::Args),
    /// Make, list and revoke tokens for the admin API, each with a role
    Token(token::Args),
    /// See and decide which PLCs and OPC UA clients are trusted, and export our certificates
    Trust(trust::Args),
    /// Keep the users who may log in to the OPC UA servers
    User(user::Args),
    /// Show or change what `init` and `join` set
    #[command(subcommand)]
    Config(config::Command),
    /// Take a node into maintenance: it hands its streams over, and takes none
    Drain(duty::ForcibleArgs),
    /// End a node's maintenance
    Resume(duty::Args),
    /// Retire a node for good
    Remove(duty::ForcibleArgs),
    /// Save the mesh's configuration, keys and secrets in an encrypted file
    Backup(backup::Args),
    /// Make a new mesh from a backup, with this PC as its first node
    Restore(enrol::RestoreArgs),
    /// Make this node the only member, when a majority of voters is gone for good
    Recover(recover::Args),
    /// Print a PubSub stream, with its gaps and duplicates
    Subscribe(subscribe::Args),
    /// Show what one UADP or JSON message holds
    Decode(crate::decode::Args),
}

/// The refusal of a command or flag that is not built yet.
pub fn not_available(what: &str, cure: &str) -> anyhow::Error {
    let version = env!("CARGO_PKG_VERSION");
    anyhow::anyhow!("`{what}` is not available in this version ({version}); {cure}")
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    fn parse(line: &str) -> Result<Cli, clap::Error> {
        Cli::try_parse_from(line.split(' '))
    }

    #[test]
    fn the_definition_is_consistent() {
        Cli::command().debug_assert();
    }

    #[test]
    fn dir_and_json_may_stand_last() {
        let cli = parse("plantmesh deploy plant.toml --deadline 5s --dir a --json").unwrap();
        assert_eq!((cli.dir, cli.json), (Some("a".into()), true));
    }

    #[test]
    fn a_typo_gets_the_nearest_command() {
        let typo = parse("plantmesh stauts").err().unwrap();
        assert_eq!(typo.exit_code(), 2);
        assert!(typo.to_string().contains("'status'"));
    }
}
