//! `plantmesh export`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use plantmesh_core::diagnostic::printable;

use crate::admin::client::Target;
use crate::terminal::{self, counted, short_revision};

pub const PLANT_FILE: &str = "plant.toml";

#[derive(clap::Args)]
pub struct Args {
    /// Write plant.toml, and a CSV file of tags for each source, into this new or empty folder
    #[arg(long, value_name = "DIR")]
    to: Option<PathBuf>,

    #[command(flatten)]
    target: Target,
}

pub fn run(args: Args, dir: Option<PathBuf>, json: bool) -> Result<()> {
    let export = args.target.client(dir)?.export(args.to.is_some())?;
    export.warnings.iter().for_each(|warning| terminal::warn(warning));
    if let Some(folder) = &args.to {
        write(&export.plant, &export.tags_files, folder)
            .with_context(|| format!("cannot export to {}", folder.display()))?;
    }
    match args.to {
        _ if json => terminal::print_json(&export),
        None => terminal::print(export.plant.trim_end()),
        Some(folder) => terminal::print(format_args!(
            "Revision {} is in {}, with {}.",
            short_revision(&export.revision),
            printable(&folder.join(PLANT_FILE).to_string_lossy()),
            counted(export.tags_files.len(), "tags file")
        )),
    }
}

pub fn write(plant: &str, tags_files: &BTreeMap<String, String>, folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)?;
    ensure!(folder.read_dir()?.next().is_none(), "it is not empty; name a new or empty folder");
    let tags_files = tags_files.iter().map(|(name, text)| (name.as_str(), text.as_str()));
    for (name, text) in tags_files.chain([(PLANT_FILE, plant)]) {
        ensure!(!name.contains('/'), "the node names a file {name:?}, which is not in the folder");
        // A file system that ignores letter case may take two names for one.
        let mut file = fs::File::create_new(folder.join(name)).context(name.to_owned())?;
        std::io::Write::write_all(&mut file, text.as_bytes()).context(name.to_owned())?;
    }
    Ok(())
}
