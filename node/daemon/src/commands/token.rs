//! `plantmesh token`.

use std::path::PathBuf;

use anyhow::Result;
use plantmesh_core::diagnostic::printable;
use plantmesh_core::tokens::{Role, Token};

use super::kv::tell_fate;
use crate::admin::client::Target;
use crate::admin::tokens::CreateRequest;
use crate::terminal;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    target: Target,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a token that every node accepts, and print it, this once
    Create {
        /// Who or what will hold it; the audit log shows this as the actor
        name: String,

        /// viewer reads; operator also deploys, drains and writes keys; admin does everything
        #[arg(long, default_value = "viewer")]
        role: Role,
    },
    /// Show the names and roles of the valid tokens
    List,
    /// Make every node refuse a token, for good
    Revoke { name: String },
}

pub fn run(args: Args, dir: Option<PathBuf>, json: bool) -> Result<()> {
    let client = args.target.client(dir)?;
    match args.action {
        Action::List if json => terminal::print_json(&client.tokens()?),
        Action::List => terminal::print(table(&client.tokens()?)),
        Action::Create { name, role } => {
            let created =
                while_waiting(json, || client.create_token(&CreateRequest { name, role }))?;
            warn_of(&created.unreached, "refuses this token");
            if json {
                return terminal::print_json(&created);
            }
            terminal::note(format_args!(
                "The token {} has the role {role}. Keep it now, as it cannot be shown again.",
                printable(&created.about.name)
            ));
            terminal::print(printable(&created.token))
        }
        Action::Revoke { name } => {
            let reply = while_waiting(json, || client.revoke_token(&name))?;
            warn_of(&reply.unreached, "may accept this token");
            let name = printable(&name);
            match reply.revoked {
                _ if json => terminal::print_json(&reply),
                0 => terminal::print(format_args!("The token {name} was revoked before.")),
                1 => terminal::print(format_args!("The token {name} is revoked.")),
                count => terminal::print(format_args!("{count} tokens named {name} are revoked.")),
            }
        }
    }
}

fn while_waiting<T>(json: bool, change: impl FnOnce() -> Result<T>) -> Result<T> {
    let spinner = terminal::spinner("Waiting for the nodes to confirm");
    let result = change();
    spinner.finish_and_clear();
    tell_fate(result, json)
}

fn warn_of(unreached: &[String], meanwhile: &str) {
    for node in unreached {
        terminal::warn(&format!(
            "{node} could not be reached, and {meanwhile} until it hears from another node"
        ));
    }
}

fn table(tokens: &[Token]) -> String {
    if tokens.is_empty() {
        return "No tokens. `plantmesh token create NAME --role ROLE` makes one.".into();
    }
    let rows = tokens.iter().map(|Token { id, name, role, creator, created }| {
        [name, &role.to_string(), created, creator, id].map(|cell| printable(cell))
    });
    terminal::table(["TOKEN", "ROLE", "CREATED", "BY", "ID"], rows)
}
