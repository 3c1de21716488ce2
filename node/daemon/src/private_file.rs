//! Files that only their owner can read at any time, and that a power cut leaves whole or absent.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

/// What becomes of a file that is already there.
#[derive(Clone, Copy)]
pub enum Existing {
    Replace,
    Keep,
}

pub fn write(path: &Path, content: &[u8], existing: Existing) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let directory = path.parent().ok_or(io::ErrorKind::IsADirectory)?;
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    file.write_all(content)?;
    file.as_file().sync_all()?;
    match existing {
        Existing::Replace => file.persist(&path)?,
        Existing::Keep => file.persist_noclobber(&path)?,
    };
    File::open(directory)?.sync_all()
}
