//! Turns a list of tags, ours or another product's, into a plant.
//!
//! Each format's reader fills a [`Listing`], and `sources` makes a valid plant of that. No message
//! quotes a line of the file or the value of an unknown setting, since either may hold a password.

mod kepware;
mod listing;
mod names;
mod object;
mod opc_publisher;
mod sheet;
mod sources;
mod stream;
mod telegraf;

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use self::listing::Listing;
use crate::diagnostic::Problem;
use crate::plant::{
    self, Artifact, ArtifactError, PLANT_FILE_BYTES_MAX, Plant, Security, tags_file,
};

pub const FILE_BYTES_MAX: usize = 64 << 20;

/// What the user adds to a file, or overrides in it.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub endpoint: Option<String>,
    pub name: Option<String>,
    pub security: Option<Security>,
    pub user: Option<String>,
    pub password_secret: Option<String>,
    /// Kepware's names for where the tags are.
    pub channel: Option<String>,
    pub device: Option<String>,
    /// Where to publish every tag.
    pub publish: Option<String>,
    /// Whether to put the tags into tags files.
    pub has_tags_files: bool,
}

/// The JSON of `plantmesh import`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Imported {
    pub format: Format,
    /// The plant file, which validates.
    pub plant: String,
    pub tags_files: BTreeMap<String, String>,
    pub sources: usize,
    pub tags: usize,
    pub notes: Vec<Note>,
}

/// Why there is no plant, and what was left out on the way to that.
#[derive(Debug)]
pub struct Failure {
    pub problem: Problem,
    pub notes: Vec<Note>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    Csv,
    OpcPublisher,
    Kepware,
    Telegraf,
}

/// One difference between the file and the plant.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Note {
    pub kind: NoteKind,
    /// Where it is in the file, or in the plant.
    pub entry: String,
    pub cause: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NoteKind {
    /// A tag, or a server with its tags, is not in the plant.
    LeftOut,
    /// A setting is not in the plant.
    Ignored,
    Changed,
    Added,
}

/// Tells the format by the content.
pub fn import(bytes: &[u8], options: &Options) -> Result<Imported, Failure> {
    let mut listing = Listing::default();
    let converted = convert(bytes, options, &mut listing);
    let notes = listing.notes.finish();
    match converted {
        Ok(imported) => Ok(Imported { notes, ..imported }),
        Err(problem) => Err(Failure { problem, notes }),
    }
}

fn convert(bytes: &[u8], options: &Options, listing: &mut Listing) -> Result<Imported, Problem> {
    let text = text_of(bytes)?;
    let format = Format::of(text)?;
    if format != Format::Kepware && (options.channel.is_some() || options.device.is_some()) {
        let cause = format!("--channel and --device are for Kepware's CSV, and this is {format}");
        return Err(Problem::new(cause, "leave them out"));
    }
    match format {
        Format::Csv => sheet::read_ours(text, listing),
        Format::Kepware => kepware::read(text, options, listing),
        Format::OpcPublisher => opc_publisher::read(text, listing),
        Format::Telegraf => telegraf::read(text, listing),
    }?;
    let sources = sources::of(listing, options)?;
    let publisher =
        options.publish.as_deref().map(|url| stream::of(&sources, url, &mut listing.notes));
    let plant =
        Plant { sources, publishers: Vec::from_iter(publisher.transpose()?), ..Plant::default() };
    let tags = Artifact::from_plant(plant.clone()).map_err(problem_of)?.tag_count();

    let (mut text, tags_files) = if options.has_tags_files {
        plant::export_files(&plant)
    } else {
        (plant::export(&plant), BTreeMap::new())
    };
    if plant.publishers.is_empty() {
        text += &stream::advice(&plant.sources[0]);
    }
    if text.len() > PLANT_FILE_BYTES_MAX {
        let cause = format!("the plant file would exceed {} MiB", PLANT_FILE_BYTES_MAX >> 20);
        let cure = if options.has_tags_files {
            "use fewer tags, or shorter names"
        } else {
            "add --to DIR, which puts the tags into files of their own"
        };
        return Err(Problem::new(cause, cure));
    }
    let sources = plant.sources.len();
    Ok(Imported { format, plant: text, tags_files, sources, tags, notes: Vec::new() })
}

fn text_of(bytes: &[u8]) -> Result<&str, Problem> {
    if bytes.len() > FILE_BYTES_MAX {
        return Err(too_large(FILE_BYTES_MAX));
    }
    let text = str::from_utf8(bytes).map_err(|error| {
        let line = bytes[..error.valid_up_to()].split(|byte| *byte == b'\n').count();
        let cure = r#"save it with the encoding UTF-8 ("CSV UTF-8" in Excel)"#;
        Problem::new(format!("line {line} is not UTF-8"), cure)
    })?;
    Ok(text.trim_start_matches('\u{feff}'))
}

fn too_large(bytes_max: usize) -> Problem {
    Problem::new(format!("it is larger than {} MiB", bytes_max >> 20), "import it in parts")
}

fn problem_of(error: ArtifactError) -> Problem {
    match error {
        ArtifactError::Invalid(problem) => problem,
        other => Problem::new(other.to_string(), "use fewer tags, or shorter names"),
    }
}

impl Format {
    fn of(text: &str) -> Result<Self, Problem> {
        if tags_file::separator(text, &tags_file::HEADER).is_some() {
            Ok(Self::Csv)
        } else if tags_file::separator(text, &kepware::HEADER).is_some() {
            Ok(Self::Kepware)
        } else if opc_publisher::is_json(text) {
            Ok(Self::OpcPublisher)
        } else if text.contains("inputs.opcua") {
            Ok(Self::Telegraf)
        } else if text.trim().is_empty() {
            Err(Problem::new("it is empty", "check the command or the export that wrote it"))
        } else {
            Err(Problem::new(
                "it is in no format that plantmesh imports",
                "give a CSV file with the header name,node,type, Kepware's CSV with `Tag Name` and \
                 `Address`, OPC Publisher's JSON, or Telegraf's TOML with [[inputs.opcua]]",
            ))
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Csv => "plantmesh's CSV",
            Self::OpcPublisher => "OPC Publisher's JSON",
            Self::Kepware => "Kepware's CSV",
            Self::Telegraf => "Telegraf's TOML",
        })
    }
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.kind {
            NoteKind::LeftOut => "left out",
            NoteKind::Ignored => "ignored",
            NoteKind::Changed => "changed",
            NoteKind::Added => "added",
        };
        write!(f, "{kind}: {}: {}", self.entry, self.cause)
    }
}
