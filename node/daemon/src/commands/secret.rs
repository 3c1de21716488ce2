//! `plantmesh secret`.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Read};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use console::{Term, style};
use plantmesh_core::diagnostic::printable;
use plantmesh_mesh::secrets::{SECRET_BYTES_MAX, SecretError};

use super::kv::tell_fate;
use crate::admin::client::Target;
use crate::admin::store::SecretReport;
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
    /// Store a secret, from a hidden prompt or from standard input
    Set(Named),
    /// Show the names of the secrets
    List,
    /// Tell whether a value, given as for `set`, is the stored one
    Check(Named),
    /// Delete a secret
    Delete { name: String },
}

#[derive(clap::Args)]
pub(super) struct Named {
    pub name: String,

    /// Caught here, because the usual error for a stray argument would repeat it.
    #[arg(hide = true, allow_hyphen_values = true)]
    misplaced_value: Option<OsString>,
}

impl Named {
    /// Exits as for any wrong usage.
    pub(super) fn refuse_misplaced_value(&self) {
        const MISPLACED: &str = "a secret is never taken from the command line, where other users \
            and the shell's history see it; give only the name, and type the value at the prompt \
            or pipe it in\n";
        if self.misplaced_value.is_some() {
            clap::Error::raw(clap::error::ErrorKind::TooManyValues, MISPLACED).exit();
        }
    }
}

pub fn run(args: Args, dir: Option<PathBuf>, json: bool) -> Result<()> {
    if let Action::Set(named) | Action::Check(named) = &args.action {
        named.refuse_misplaced_value();
    }
    let client = args.target.client(dir)?;
    let changed = |result, verb| {
        let reply = tell_fate(result, json)?;
        match json {
            true => terminal::print_json(&reply),
            false => terminal::print(format_args!("The secret is {verb}.")),
        }
    };
    match args.action {
        Action::Set(Named { name, .. }) => {
            changed(client.set_secret(&name, &read_value(&name)?), "set")
        }
        Action::Delete { name } => changed(client.delete_secret(&name), "deleted"),
        Action::List if json => terminal::print_json(&client.secrets()?),
        Action::List => terminal::print(table(&client.secrets()?)),
        Action::Check(Named { name, .. }) => {
            let reply = client.check_secret(&name, &read_value(&name)?)?;
            if json {
                terminal::print_json(&reply)?;
            }
            ensure!(
                reply.matches,
                "the secret {name} has another value; `plantmesh secret set {name}` replaces it"
            );
            if json { Ok(()) } else { terminal::print("The value matches.") }
        }
    }
}

pub fn table(secrets: &[SecretReport]) -> String {
    if secrets.is_empty() {
        return "No secrets.".into();
    }
    let rows = secrets.iter().map(|secret| {
        let verifies = if secret.verifies { style("yes").green() } else { style("no").red() };
        [printable(&secret.name), secret.key_id.to_string(), verifies.to_string()]
    });
    terminal::table(["SECRET", "KEY", "VERIFIES"], rows)
}

fn read_value(name: &str) -> Result<Vec<u8>> {
    let value = read_hidden(&format!("Value of {}", printable(name)), SECRET_BYTES_MAX)?;
    ensure!((1..=SECRET_BYTES_MAX).contains(&value.len()), SecretError::Size);
    Ok(value)
}

/// From a prompt or from standard input. A value that is too long stays too long.
pub(super) fn read_hidden(label: &str, bytes_max: usize) -> Result<Vec<u8>> {
    let mut value = Vec::new();
    if io::stdin().is_terminal() {
        let prompt = Term::stderr();
        ensure!(
            prompt.is_term(),
            "cannot prompt for the value while standard error is redirected; pipe the value in"
        );
        prompt.write_str(&format!("{label} (not shown): "))?;
        value = prompt.read_secure_line().context("cannot read from the terminal")?.into_bytes();
    } else {
        // Room for a line ending, and for the byte that shows the value to be too long.
        let mut input = io::stdin().take(bytes_max as u64 + 3);
        input.read_to_end(&mut value).context("cannot read standard input")?;
        if value.pop_if(|last| *last == b'\n').is_some() {
            value.pop_if(|last| *last == b'\r');
        }
    }
    Ok(value)
}
