//! `plantmesh validate`, and reading plant files for `deploy`.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use console::style;
use plantmesh_core::diagnostic::printable;
use plantmesh_core::plant::{self, Artifact, PLANT_FILE_BYTES_MAX, TAGS_FILES_BYTES_MAX};

use crate::terminal::{self, counted};

#[derive(clap::Args)]
pub struct Args {
    /// The plant file
    file: PathBuf,
}

pub fn run(args: Args, json: bool) -> Result<()> {
    let artifact = compose_file(&args.file)?;
    let (revision, tags) = (artifact.revision(), artifact.tag_count());
    if json {
        return terminal::print_json(&serde_json::json!({ "revision": revision, "tags": tags }));
    }
    let plant = artifact.plant();
    let rare =
        [(plant.subscribers.len(), "subscriber"), (plant.security_groups.len(), "security group")];
    let rare = rare.into_iter().filter(|(count, _)| *count > 0);
    let rare: String = rare.map(|(count, noun)| format!(", {}", counted(count, noun))).collect();
    terminal::print(format_args!(
        "{} is {}: {}, {}, {}{rare}.\nRevision {revision}",
        printable(&args.file.to_string_lossy()),
        style("valid").green(),
        counted(plant.sources.len(), "source"),
        counted(tags, "tag"),
        counted(plant.publishers.len(), "publisher"),
    ))
}

/// Composes a plant file and the tags files beside it, and prints every mistake in them.
pub fn compose_file(path: &Path) -> Result<Artifact> {
    let name = path.to_string_lossy();
    let bytes = read_past(path, PLANT_FILE_BYTES_MAX)
        .with_context(|| format!("cannot read the plant file {name}"))?;
    if bytes.len() > PLANT_FILE_BYTES_MAX {
        let limit = PLANT_FILE_BYTES_MAX >> 20;
        bail!("{name} is larger than {limit} MiB; move its tags into a `tags-file`");
    }
    let text = str::from_utf8(&bytes).map_err(|error| {
        let line = bytes[..error.valid_up_to()].split(|byte| *byte == b'\n').count();
        anyhow!("{name}:{line}: the file is not UTF-8; save it again with the encoding UTF-8")
    })?;
    let read_beside = |file: &str| read_past(&path.with_file_name(file), TAGS_FILES_BYTES_MAX);
    plant::compose(text, read_beside).map_err(|errors| {
        let rendered = errors.render(&name);
        let (mistakes, count) = rendered.rsplit_once('\n').unwrap_or(("", &rendered));
        terminal::note(mistakes);
        anyhow!("{count}")
    })
}

/// Stops one byte past `limit`, which is enough to tell that a file is too large.
pub fn read_past(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}
