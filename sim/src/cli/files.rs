//! Reads the user's files, and prints every mistake in them.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use plantmesh_core::diagnostic::Diagnostics;
use plantmesh_core::plant::{self, Artifact, PLANT_FILE_BYTES_MAX, TAGS_FILES_BYTES_MAX};
use plantmesh_sim::scenario::{self, FILE_BYTES_MAX, Scenario};

use super::screen;

pub fn plant(path: &Path) -> Result<Artifact> {
    let read_beside = |file: &str| read_past(&path.with_file_name(file), TAGS_FILES_BYTES_MAX);
    plant::compose(&text(path, PLANT_FILE_BYTES_MAX)?, read_beside)
        .map_err(|errors| show(&errors, path))
}

pub fn scenario(path: &Path, plant: Option<&Artifact>) -> Result<Scenario> {
    scenario::read(&text(path, FILE_BYTES_MAX)?, plant).map_err(|errors| show(&errors, path))
}

fn text(path: &Path, limit: usize) -> Result<String> {
    let name = path.display();
    let bytes = read_past(path, limit).with_context(|| format!("cannot read {name}"))?;
    ensure!(bytes.len() <= limit, "{name} is larger than {} MiB; split it", limit >> 20);
    String::from_utf8(bytes)
        .map_err(|_| anyhow!("{name} is not UTF-8; save it again with the encoding UTF-8"))
}

/// Stops one byte past `limit`, which is enough to tell that a file is too large.
fn read_past(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Prints the mistakes, and leaves their count as the error.
fn show(errors: &Diagnostics, path: &Path) -> anyhow::Error {
    let rendered = errors.render(&path.to_string_lossy());
    let (mistakes, count) = rendered.rsplit_once('\n').unwrap_or(("", &rendered));
    screen::note(mistakes);
    anyhow!("{count}")
}
