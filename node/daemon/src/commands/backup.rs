//! `plantmesh backup`, and the reading of its file.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use plantmesh_core::diagnostic::printable;
use plantmesh_mesh::Backup;
use serde_json::json;

use crate::admin::client::Target;
use crate::admin::life::BACKUP_BYTES_MAX;
use crate::passphrase::{self, Passphrase};
use crate::private_file::{self, Existing};
use crate::terminal;

/// Enough to tell a backup from any other file.
const START_BYTES: u64 = 64;

#[derive(clap::Args)]
pub struct Args {
    /// The file to write
    file: PathBuf,

    #[command(flatten)]
    passphrase: Passphrase,

    /// Replace the file if it exists
    #[arg(long)]
    force: bool,

    #[command(flatten)]
    target: Target,
}

pub fn run(args: Args, dir: Option<PathBuf>, json: bool) -> Result<()> {
    let file = args.file.display().to_string();
    ensure!(
        args.force || args.file.symlink_metadata().is_err(),
        "{file} already exists; choose another name, or replace it with --force"
    );
    let client = args.target.client(dir)?;
    if !client.status()?.quorum.available {
        terminal::warn("this node has no quorum, so the backup may lack the latest changes");
    }
    let chosen = args.passphrase.choose()?;
    let passphrase = chosen.clone().unwrap_or_else(passphrase::generate);
    let spinner = terminal::spinner("Saving the mesh's state");
    let bytes = client.backup(&passphrase)?;
    let existing = if args.force { Existing::Replace } else { Existing::Keep };
    private_file::write(&args.file, &bytes, existing)
        .with_context(|| format!("cannot write {file}"))?;
    drop(spinner);

    let generated = chosen.is_none().then_some(passphrase);
    if json {
        let result = json!({"file": file, "bytes": bytes.len(), "passphrase": generated});
        return terminal::print_json(&result);
    }
    terminal::print(format_args!(
        "Saved {} ({} bytes, encrypted).",
        printable(&file),
        bytes.len()
    ))?;
    generated.map_or(Ok(()), |passphrase| {
        terminal::print(format_args!(
            "Its passphrase is shown only now, and nothing can restore it without:\n{passphrase}"
        ))
    })
}

/// Reads and decrypts a backup, and changes nothing.
pub fn open(path: &Path, passphrase: Passphrase) -> Result<Backup> {
    let open = || -> Result<Backup> {
        let bytes = read(path)?;
        Ok(Backup::decrypt(&bytes, passphrase.recall()?.as_bytes())?)
    };
    open().with_context(|| format!("cannot restore {}", path.display()))
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let (file, mut bytes) = (File::open(path)?, Vec::new());
    ensure!(
        file.metadata()?.len() <= BACKUP_BYTES_MAX,
        "it is larger than the {} GiB that a backup can have",
        BACKUP_BYTES_MAX >> 30
    );
    (&file).take(START_BYTES).read_to_end(&mut bytes)?;
    Backup::check_format(&bytes)?;
    file.take(BACKUP_BYTES_MAX).read_to_end(&mut bytes)?;
    Ok(bytes)
}
