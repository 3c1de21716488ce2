//! The plant file, and the artifact that it is composed into.
//!
//! `read` turns the file into a [`Plant`] and remembers where each value stood. `rules` judges a
//! `Plant`, whether it came from a file or from a peer's artifact.

mod artifact;
pub mod catalogue;
pub(crate) mod datagram;
pub(crate) mod deadband;
mod diff;
mod export;
mod grants;
mod leases;
pub(crate) mod limits;
mod model;
pub(crate) mod names;
pub(crate) mod node_id;
mod read;
mod rules;
pub(crate) mod schema;
mod settings;
pub(crate) mod tags_file;
pub(crate) mod url;

use std::io;

pub use artifact::{Artifact, ArtifactError};
pub use diff::{Action, Change, Diff, Disturbance, Effect, Part, diff};
pub use export::{export, export_files, export_table, render};
pub use grants::{Grant, grants};
pub use leases::{Lease, all_leases, leases};
pub use limits::{ARTIFACT_BYTES_MAX, PLANT_FILE_BYTES_MAX, TAGS_FILES_BYTES_MAX};
pub use model::spelled::Spelled;
pub use model::{
    DEFAULT_CELL, Field, Group, KeyService, LeaseScope, NODE_PLACEHOLDER, Plant, Protection,
    Publisher, Reader, ReaderField, ReaderGroup, ReaderTags, Redundancy, Security, SecurityGroup,
    Source, Subscriber, Tag, Writer,
};
pub use plantmesh_pubsub::json::Version as JsonVersion;

use crate::diagnostic::{Collector, Diagnostics, Place, Problem};

/// Everything that is wrong with a plant file and its tags files.
pub type PlantErrors = Diagnostics;

/// Composes the text of a plant file into its artifact.
///
/// `read_file` gets each `tags-file` as the plant file spells it.
pub fn compose(
    text: &str,
    read_file: impl Fn(&str) -> io::Result<Vec<u8>>,
) -> Result<Artifact, PlantErrors> {
    compose_sized(text, text.len(), read_file)
}

/// For text laid out from a plant that is within its own limits, which a file's does not bound.
pub(crate) fn compose_generated(
    text: &str,
    read_file: impl Fn(&str) -> io::Result<Vec<u8>>,
) -> Result<Artifact, PlantErrors> {
    compose_sized(text, 0, read_file)
}

fn compose_sized(
    text: &str,
    file_bytes: usize,
    read_file: impl Fn(&str) -> io::Result<Vec<u8>>,
) -> Result<Artifact, PlantErrors> {
    let mut errors = Collector::new(text);
    let artifact = read::plant(file_bytes, &read_file, &mut errors).and_then(|plant| {
        let refuse = |error: ArtifactError| {
            let problem = Problem::new(error.to_string(), "use fewer tags, or shorter names");
            errors.report(Place::default(), problem);
        };
        Artifact::from_checked(plant).map_err(refuse).ok()
    });
    errors.finish(artifact)
}
