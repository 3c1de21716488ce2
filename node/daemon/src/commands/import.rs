//! `plantmesh import`.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use plantmesh_core::diagnostic::printable;
use plantmesh_core::import::{self, FILE_BYTES_MAX, Failure, Note, NoteKind, Options};
use plantmesh_core::plant::Security;

use super::{browse, export, validate};
use crate::terminal::{self, counted};

#[derive(clap::Args)]
pub struct Args {
    /// The CSV of `plantmesh browse` or of Kepware, OPC Publisher's JSON, or Telegraf's TOML
    file: PathBuf,

    /// The server, such as opc.tcp://192.168.0.10:4840; a CSV file needs it
    #[arg(long, value_name = "URL")]
    endpoint: Option<String>,

    /// Also publish every tag to this address, such as opc.udp://192.168.0.20:4840
    #[arg(long, value_name = "URL")]
    publish: Option<String>,

    /// The source's name [default: from the file or the server's host name, or else plc]
    #[arg(long)]
    name: Option<String>,

    /// [default: as in the file, or else sign-and-encrypt]
    #[arg(long, value_name = "MODE", value_parser = browse::security_mode())]
    security: Option<Security>,

    /// The user name on the server [default: as in the file, or else anonymous]
    #[arg(long)]
    user: Option<String>,

    /// The name under which `plantmesh secret set` stores the password [default: SOURCE-password]
    #[arg(long, value_name = "SECRET")]
    password_secret: Option<String>,

    /// The Kepware channel that the tags were exported from
    #[arg(long)]
    channel: Option<String>,

    /// The Kepware device that the tags were exported from
    #[arg(long)]
    device: Option<String>,

    /// Write plant.toml, and a CSV file of tags for each source, into this new or empty folder
    #[arg(long, value_name = "DIR")]
    to: Option<PathBuf>,
}

pub fn run(args: Args, json: bool) -> Result<()> {
    let Args { file, endpoint, publish, name, security, user, password_secret, .. } = args;
    let options = Options {
        endpoint,
        name,
        security,
        user,
        password_secret,
        channel: args.channel,
        device: args.device,
        publish,
        has_tags_files: args.to.is_some(),
    };
    let bytes = validate::read_past(&file, FILE_BYTES_MAX)
        .with_context(|| format!("cannot read {}", file.display()))?;
    let imported = match import::import(&bytes, &options) {
        Ok(imported) => imported,
        Err(Failure { problem, notes }) => {
            show(&notes);
            if json {
                let error = problem.to_string();
                terminal::print_json(&serde_json::json!({ "error": error, "notes": notes }))?;
            }
            bail!("cannot import {}: {problem}", file.display());
        }
    };
    show(&imported.notes);
    if let Some(folder) = &args.to {
        export::write(&imported.plant, &imported.tags_files, folder)
            .with_context(|| format!("cannot write into {}", folder.display()))?;
    }
    let left_out = imported.notes.iter().filter(|note| note.kind == NoteKind::LeftOut).count();
    terminal::note(format_args!(
        "Imported {} in {} from {}; {left_out} left out.",
        counted(imported.tags, "tag"),
        counted(imported.sources, "source"),
        imported.format,
    ));
    match args.to {
        _ if json => terminal::print_json(&imported),
        None => terminal::print(imported.plant.trim_end()),
        Some(folder) => {
            terminal::print(printable(&folder.join(export::PLANT_FILE).to_string_lossy()))
        }
    }
}

fn show(notes: &[Note]) {
    notes.iter().for_each(|note| terminal::note(printable(&note.to_string())));
}
