//! `plantmesh user`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use plantmesh_core::diagnostic::printable;
use plantmesh_core::trust::User;
use ureq::http::Method;

use super::kv::tell_fate;
use super::secret::{Named, read_hidden};
use super::trust::warn_of_unreached;
use crate::admin::client::Target;
use crate::pki::password;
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
    /// Add a user, with a password from a hidden prompt or from standard input
    Add {
        #[command(flatten)]
        named: Named,
        /// A role that `allowed-roles` of a security group can name; give it once for each
        #[arg(long)]
        role: Vec<String>,
    },
    /// Replace a user's roles, or take them all away
    Roles { name: String, roles: Vec<String> },
    /// Change a user's password, and end that user's sessions
    Passwd(Named),
    /// Remove a user, and end that user's sessions
    Remove { name: String },
    /// Show the users
    List,
}

pub fn run(args: Args, dir: Option<PathBuf>, json: bool) -> Result<()> {
    if let Action::Add { named, .. } | Action::Passwd(named) = &args.action {
        named.refuse_misplaced_value();
    }
    let client = args.target.client(dir)?;
    let (reply, done) = match args.action {
        Action::List if json => return terminal::print_json(&client.users()?),
        Action::List => return terminal::print(table(&client.users()?)),
        Action::Add { named: Named { name, .. }, role } => (
            client.add_user(&name, &role, &read_password(&name)?),
            "can log in from a trusted client",
        ),
        Action::Passwd(Named { name, .. }) => {
            (client.change_user(Method::PUT, &name, &read_password(&name)?), "has a new password")
        }
        Action::Roles { name, roles } => (
            client.set_roles(&name, &roles),
            if roles.is_empty() { "has no roles" } else { "has these roles, and no others" },
        ),
        Action::Remove { name } => (client.change_user(Method::DELETE, &name, &[]), "is removed"),
    };
    let reply = tell_fate(reply, json)?;
    warn_of_unreached(&reply.unreached);
    match json {
        true => terminal::print_json(&reply),
        false => terminal::print(format_args!("The user {} {done}.", printable(&reply.what.name))),
    }
}

fn read_password(name: &str) -> Result<Vec<u8>> {
    const BOM: &[u8] = "\u{feff}".as_bytes();
    let given = read_hidden(&format!("Password of {}", printable(name)), password::BYTES_MAX + 3)?;
    if terminal::is_attended() {
        let again = read_hidden("Once more", password::BYTES_MAX)?;
        ensure!(again == given, "the two passwords differ; try again");
    }
    Ok(given.strip_prefix(BOM).unwrap_or(&given).to_vec())
}

fn table(users: &[User]) -> String {
    if users.is_empty() {
        return "No users. `plantmesh user add NAME` adds one.".into();
    }
    let rows = users.iter().map(|User { name, changed, changed_by, roles }| {
        let roles = Vec::from_iter(roles.iter().cloned()).join(", ");
        [name, &roles, &changed.to_string(), changed_by].map(|cell| printable(cell))
    });
    terminal::table(["USER", "ROLES", "PASSWORD SET", "BY"], rows)
}
