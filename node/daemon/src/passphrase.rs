//! Where a backup's passphrase comes from.

use std::env::{self, VarError};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use console::Term;

use crate::terminal;

const VARIABLE: &str = "PLANTMESH_PASSPHRASE";
const BYTES_MAX: usize = 1024;
const ADVISED_CHARS_MIN: usize = 12;

#[derive(clap::Args)]
pub struct Passphrase {
    /// A file with the passphrase on its only line [default: PLANTMESH_PASSPHRASE, or else it is
    /// asked for]
    #[arg(long, value_name = "FILE")]
    passphrase_file: Option<PathBuf>,
}

impl Passphrase {
    /// For a backup that exists.
    pub fn recall(self) -> Result<String> {
        match self.given()? {
            Some(passphrase) => Ok(passphrase),
            None if terminal::is_attended() => ask("Passphrase: "),
            None => bail!("the backup needs its passphrase; use --passphrase-file or {VARIABLE}"),
        }
    }

    /// For a new backup. `None` if the user has no wish.
    pub fn choose(self) -> Result<Option<String>> {
        let passphrase = match self.given()? {
            Some(passphrase) => passphrase,
            None if terminal::is_attended() => {
                let passphrase = ask("Passphrase (or Enter, to have one made): ")?;
                if passphrase.is_empty() {
                    return Ok(None);
                }
                ensure!(ask("Once more: ")? == passphrase, "the two passphrases differ; try again");
                passphrase
            }
            None => return Ok(None),
        };
        if passphrase.chars().count() < ADVISED_CHARS_MIN {
            terminal::warn(&format!(
                "whoever gets the backup can guess so short a passphrase; use \
                 {ADVISED_CHARS_MIN} characters or more"
            ));
        }
        Ok(Some(passphrase))
    }

    fn given(self) -> Result<Option<String>> {
        if let Some(path) = self.passphrase_file {
            let place = || format!("cannot use the passphrase file {}", path.display());
            return read(&path).with_context(place).map(Some);
        }
        match env::var(VARIABLE) {
            Ok(text) => only_line(&text).context(format!("cannot use {VARIABLE}")).map(Some),
            Err(VarError::NotPresent) => Ok(None),
            Err(VarError::NotUnicode(_)) => bail!("{VARIABLE} is not UTF-8 text; set it again"),
        }
    }
}

/// 128 random bits, in groups that are easy to copy by hand.
pub fn generate() -> String {
    rand::random::<[[u8; 2]; 8]>().map(hex::encode).join("-")
}

pub fn check(passphrase: &str) -> Result<()> {
    ensure!(
        (1..=BYTES_MAX).contains(&passphrase.len()) && !passphrase.contains(['\n', '\r']),
        "a passphrase must be one line of 1 to {BYTES_MAX} bytes"
    );
    Ok(())
}

fn read(path: &Path) -> Result<String> {
    let mut text = String::new();
    File::open(path)?.take(2 * BYTES_MAX as u64).read_to_string(&mut text)?;
    only_line(&text)
}

/// Without what editors add, so that it equals the passphrase as it is typed.
fn only_line(text: &str) -> Result<String> {
    let line = text.trim_start_matches('\u{feff}').trim_matches(['\n', '\r']);
    check(line).map(|()| line.to_owned())
}

fn ask(prompt: &str) -> Result<String> {
    let term = Term::stderr();
    term.write_str(prompt)?;
    term.read_secure_line().context("cannot read the passphrase from the terminal")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_from_a_windows_editor_gives_the_same_passphrase() {
        assert_eq!(only_line("\u{feff}two words \r\n\r\n").unwrap(), "two words ");
        for useless in ["", "\n", "two\nlines", &"x".repeat(BYTES_MAX + 1)] {
            assert!(only_line(useless).is_err(), "{useless:?}");
        }
    }
}
