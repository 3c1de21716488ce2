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
    Add(Named),
    /// Change a user's password, and end that user's sessions
    Passwd(Named),
    /// Remove a user, and end that user's sessions
    Remove { name: String },
    /// Show the users
    List,
}

pub fn run(args: Args, dir: Option<PathBuf>, json: bool) -> Result<()> {
    if let Action::Add(named) | Action::Passwd(named) = &args.action {
        named.refuse_misplaced_value();
    }
    let client = args.target.client(dir)?;
    let (method, name, done) = match args.action {
        Action::List if json => return terminal::print_json(&client.users()?),
        Action::List => return terminal::print(table(&client.users()?)),
        Action::Add(named) => (Method::POST, named.name, "can log in from a trusted client"),
        Action::Passwd(named) => (Method::PUT, named.name, "has a new password"),
        Action::Remove { name } => (Method::DELETE, name, "is removed"),
    };
    let password = if method == Method::DELETE { Vec::new() } else { read_password(&name)? };
    let reply = tell_fate(client.change_user(method, &name, &password), json)?;
    warn_of_unreached(&reply.unreached);
    match json {
        true => terminal::print_json(&reply),
        false => terminal::print(format_args!("The user {} {done}.", printable(&name))),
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
    let rows = users.iter().map(|User { name, changed, changed_by }| {
        [name, &changed.to_string(), changed_by].map(|cell| printable(cell))
    });
    terminal::table(["USER", "PASSWORD SET", "BY"], rows)
}
