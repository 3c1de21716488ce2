//! `plantmesh trust export` and `renew`.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use plantmesh_core::diagnostic::{printable, quoted};
use plantmesh_core::trust::{Certificate, LIFETIME, OwnCertificate, Purpose};

use super::{describe, has_extension};
use crate::admin::client::{Client, Target};
use crate::admin::trust::CellRequest;
use crate::commands::kv::tell_fate;
use crate::data_dir::DataDir;
use crate::pki::{self, parse_lifetime, x509};
use crate::{offline_audit, terminal};

#[derive(clap::Args)]
pub struct ExportArgs {
    /// Where to write it [default: standard output]
    #[arg(long = "output", short = 'o', value_name = "FILE")]
    file: Option<PathBuf>,

    /// A server certificate: that in this data directory, or the one that NODE runs with
    #[arg(long, value_name = "NODE", conflicts_with_all = ["cell", "next"])]
    server: Option<Option<String>>,

    /// The cell whose client certificate it is [default: this node's]
    #[arg(long)]
    cell: Option<String>,

    /// The client certificate that `renew --client` made, and that is not in use yet
    #[arg(long)]
    next: bool,

    /// [default: der for a file, unless it ends in .pem; pem for standard output]
    #[arg(long)]
    format: Option<Format>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Der,
    Pem,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("whose").required(true).args(["server", "client"]))]
pub struct RenewArgs {
    /// That of the server in this data directory; the node need not run
    #[arg(long, conflicts_with_all = ["cell", "switch", "url"])]
    server: bool,

    /// Make the cell's next client certificate, beside the one in use
    #[arg(long)]
    client: bool,

    /// Start to use the next client certificate, once the PLCs trust it
    #[arg(long, conflicts_with = "valid_for")]
    switch: bool,

    /// [default: this node's]
    #[arg(long)]
    cell: Option<String>,

    /// [default: 10y]
    #[arg(long, value_name = "DURATION", value_parser = parse_lifetime)]
    valid_for: Option<Duration>,
}

pub fn export(args: ExportArgs, target: Target, dir: Option<PathBuf>, json: bool) -> Result<()> {
    let own = match args.server {
        Some(None) => {
            let dir = DataDir::locate(dir)?;
            on_disk(pki::server::load(&dir)?.certificate)
        }
        Some(Some(node)) => {
            let list = target.client(dir)?.trust_list()?;
            find(list.own, Purpose::Server, &node).with_context(|| {
                let node = quoted(&node);
                format!("no node {node} has a server certificate; `plantmesh trust list` shows all")
            })?
        }
        None => of_cell(&target.client(dir)?, args.cell, args.next)?,
    };
    let is_binary = args.file.as_ref().is_some_and(|file| !has_extension(file, "pem"));
    let format = args.format.unwrap_or(if is_binary { Format::Der } else { Format::Pem });
    let content = match format {
        Format::Der => own.certificate.der.clone(),
        Format::Pem => x509::to_pem(&own.certificate).into_bytes(),
    };
    if let Some(file) = &args.file {
        std::fs::write(file, &content)
            .with_context(|| format!("cannot write {}", file.display()))?;
    }
    match args.file {
        _ if json => terminal::print_json(&own),
        Some(file) => report(&format!("{} holds the {}", file.display(), title(&own)), &own),
        None => {
            ensure!(
                format == Format::Pem || !io::stdout().is_terminal(),
                "DER is not text; name a file, as in `plantmesh trust export -o plantmesh.der`"
            );
            let mut output = io::stdout();
            let written = output.write_all(&content).and_then(|()| output.flush());
            written.context("cannot write to standard output")
        }
    }
}

fn of_cell(client: &Client, cell: Option<String>, is_next: bool) -> Result<OwnCertificate> {
    let list = client.trust_list()?;
    let cell = cell.unwrap_or(list.cell);
    if is_next {
        return find(list.own, Purpose::NextClient, &cell).with_context(|| {
            let cell = quoted(&cell);
            format!(
                "cell {cell} has no next certificate; `plantmesh trust renew --client` makes one"
            )
        });
    }
    find(list.own, Purpose::Client, &cell).map(Ok).unwrap_or_else(|| {
        let _spinner = terminal::spinner("Making the cell's key");
        client.cell_certificate("make", &CellRequest { cell: Some(cell), valid_for: None })
    })
}

pub fn renew(args: RenewArgs, target: Target, dir: Option<PathBuf>, json: bool) -> Result<()> {
    let spinner = terminal::spinner("Renewing");
    let (own, advice) = if args.server {
        let dir = DataDir::locate(dir)?;
        let made = pki::server::renew(&dir, args.valid_for.unwrap_or(LIFETIME))?.certificate;
        offline_audit::record(&dir, "trust-renew", format!("the server certificate is {made}"))?;
        let export = dir.command("trust export --server -o server.der");
        let advice = format!(
            "The node shows it from its next start. Have its clients trust it first; `{export}` \
             writes it for them."
        );
        (on_disk(made), advice)
    } else {
        let valid_for = args.valid_for.map(|span| format!("{}s", span.as_secs()));
        let request = CellRequest { cell: args.cell, valid_for };
        let verb = if args.switch { "switch" } else { "renew" };
        let own = tell_fate(target.client(dir)?.cell_certificate(verb, &request), json)?;
        let cell = printable(&own.owner);
        let advice = match args.switch {
            true => "New sessions with PLCs use it, and open ones go on.".into(),
            false => format!(
                "It is not in use yet. Write it with `plantmesh trust export -o next.der --next --cell \
                 {cell}`, have each PLC trust it, then run `plantmesh trust renew --client --switch \
                 --cell {cell}`."
            ),
        };
        (own, advice)
    };
    spinner.finish_and_clear();
    match json {
        true => terminal::print_json(&own)?,
        false => report(&format!("This is the {}", title(&own)), &own)?,
    }
    terminal::note(advice);
    Ok(())
}

pub fn title(own: &OwnCertificate) -> String {
    let what = match own.purpose {
        Purpose::Client => "client certificate of cell",
        Purpose::NextClient => "next client certificate of cell",
        Purpose::Server => "server certificate of node",
    };
    format!("{what} {}", own.owner)
}

fn find(all: Vec<OwnCertificate>, purpose: Purpose, owner: &str) -> Option<OwnCertificate> {
    all.into_iter().find(|own| own.purpose == purpose && own.owner == owner)
}

fn report(heading: &str, own: &OwnCertificate) -> Result<()> {
    terminal::print(format_args!("{}:\n{}", printable(heading), describe(&own.certificate)))
}

fn on_disk(certificate: Certificate) -> OwnCertificate {
    let owner = pki::server::node_name(certificate.uri.as_deref().unwrap_or_default());
    OwnCertificate { purpose: Purpose::Server, owner, certificate }
}
