//! `plantmesh trust`.

mod own;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use console::style;
use plantmesh_core::diagnostic::printable;
use plantmesh_core::trust::{Certificate, Entry, Kind, State};

use super::kv::tell_fate;
use crate::admin::client::Target;
use crate::admin::trust::{DecisionRequest, TrustList};
use crate::pki::x509;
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
    /// Show the certificates of PLCs and clients, those that wait first, and our own
    List,
    /// Trust one certificate, on every node
    Accept {
        #[command(flatten)]
        which: Which,

        /// Also while it has expired or is not valid yet
        #[arg(long)]
        allow_expired: bool,
    },
    /// Refuse one certificate on every node, and end its sessions
    Reject(Which),
    /// Take a certificate off the list; it waits again when it is next offered
    Forget(Which),
    /// Write the cell's client certificate, for a PLC's trust list, or a node's server certificate
    Export(own::ExportArgs),
    /// Make a new certificate for this node's server, or for the cell as a client
    Renew(own::RenewArgs),
}

#[derive(clap::Args)]
struct Which {
    /// The start of a thumbprint, a source's name, or a DER or PEM file
    certificate: String,

    /// Whose it is; a file needs this
    #[arg(long = "as", value_name = "KIND")]
    kind: Option<KindFlag>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum KindFlag {
    Plc,
    Client,
}

pub fn run(Args { action, target }: Args, dir: Option<PathBuf>, json: bool) -> Result<()> {
    let (verb, which, allow_expired, done) = match action {
        Action::List => {
            let list = target.client(dir)?.trust_list()?;
            return if json { terminal::print_json(&list) } else { terminal::print(show(&list)) };
        }
        Action::Export(args) => return own::export(args, target, dir, json),
        Action::Renew(args) => return own::renew(args, target, dir, json),
        Action::Accept { which, allow_expired } => ("accept", which, allow_expired, "is trusted"),
        Action::Reject(which) => ("reject", which, false, "is rejected"),
        Action::Forget(which) => ("forget", which, false, "is off the list"),
    };
    let request = which.request(allow_expired)?;
    let client = target.client(dir)?;
    let reply = tell_fate(client.decide_trust(verb, &request), json)?;
    warn_of_unreached(&reply.unreached);
    if json {
        return terminal::print_json(&reply);
    }
    let Entry { kind, state, certificate, .. } = &reply.what;
    terminal::print(format_args!("This {kind} certificate {done}:\n{}", describe(certificate)))?;
    let lets_client_in = verb == "accept" && (*kind, *state) == (Kind::Client, State::Trusted);
    if lets_client_in && client.users().is_ok_and(|users| users.is_empty()) {
        terminal::note("The client also needs a user. Add one with `plantmesh user add NAME`.");
    }
    Ok(())
}

impl Which {
    fn request(self, allow_expired: bool) -> Result<DecisionRequest> {
        let kind = self.kind.map(|kind| match kind {
            KindFlag::Plc => Kind::Plc,
            KindFlag::Client => Kind::Client,
        });
        let path = Path::new(&self.certificate);
        let is_file = self.certificate.contains('/')
            || ["der", "pem", "cer", "crt"].iter().any(|known| has_extension(path, known));
        if !is_file {
            let name = Some(self.certificate);
            return Ok(DecisionRequest { name, file: None, kind, allow_expired });
        }
        // Only the certificate is sent, since the file may also hold a private key.
        let given = read_file(path).with_context(|| format!("cannot use {}", path.display()))?;
        let file = Some(BASE64_STANDARD.encode(given.der));
        Ok(DecisionRequest { name: None, file, kind, allow_expired })
    }
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|found| found.eq_ignore_ascii_case(extension))
}

fn read_file(path: &Path) -> Result<Certificate> {
    let mut content = Vec::new();
    File::open(path)?.take(x509::FILE_BYTES_MAX as u64 + 1).read_to_end(&mut content)?;
    ensure!(content.len() <= x509::FILE_BYTES_MAX, "it is too large for a certificate");
    x509::parse_file(&content)
}

pub(super) fn warn_of_unreached(nodes: &[String]) {
    for node in nodes {
        terminal::warn(&format!(
            "{node} is not answering, and acts on this only once it hears from another node"
        ));
    }
}

fn show(TrustList { certificates, own, .. }: &TrustList) -> String {
    let mut parts = Vec::from_iter(certificates.iter().map(|entry| {
        let state = match entry.state {
            State::Pending => style("Pending").yellow(),
            State::Trusted => style("Trusted").green(),
            State::Rejected => style("Rejected").red(),
        };
        let exception = if entry.allow_expired { ", whatever its dates" } else { "" };
        let mut text = format!("{} {} certificate{exception}\n", state.bold(), entry.kind);
        text += &describe(&entry.certificate);
        for peer in &entry.offered_by {
            text += &line("offered by", &peer.to_string());
        }
        text + &match &entry.decided_by {
            Some(actor) => line("decided", &format!("{} by {actor}", entry.since)),
            None => {
                let thumbprint = entry.certificate.short_thumbprint();
                line("to trust it", &format!("plantmesh trust accept {thumbprint}"))
            }
        }
    }));
    if parts.is_empty() {
        parts.push("No PLC or client has offered a certificate yet.".into());
    }
    if !own.is_empty() {
        let rows = own.iter().map(|own| {
            let certificate = &own.certificate;
            [own::title(own), certificate.thumbprint.clone(), certificate.not_after.to_string()]
                .map(|cell| printable(&cell))
        });
        parts.push(terminal::table(["OUR OWN", "THUMBPRINT", "EXPIRES"], rows));
    }
    parts.join("\n\n")
}

fn describe(certificate: &Certificate) -> String {
    let Certificate { thumbprint, subject, issuer, uri, not_before, not_after, .. } = certificate;
    let lines = [
        line("thumbprint", thumbprint),
        line("subject", subject),
        line("issuer", if issuer == subject { "itself" } else { issuer }),
        line("URI", uri.as_deref().unwrap_or("none")),
        line("valid", &format!("{not_before} to {not_after}")),
    ];
    lines.concat().split_off(1)
}

fn line(label: &str, text: &str) -> String {
    format!("\n  {label:<12} {}", printable(text))
}
