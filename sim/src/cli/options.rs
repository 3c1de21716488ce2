//! Options of more than one subcommand.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use clap::builder::RangedU64ValueParser;
use plantmesh_core::plant::Artifact;
use plantmesh_sim::scenario::NODES_MAX;

use super::files;

pub const DEFAULT_SEED: u64 = 1;

pub fn node_count() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=NODES_MAX as u64)
}

/// What is put to the test.
#[derive(clap::Args)]
pub struct Subject {
    /// Run this plant file in place of the built-in plant
    #[arg(long, value_name = "FILE")]
    pub plant: Option<PathBuf>,
    #[command(flatten)]
    bug: PlantBug,
}

/// Offers nothing without the `planted-bugs` feature.
#[derive(clap::Args)]
pub struct PlantBug {
    /// Remove one safeguard, to show that the checks notice
    #[cfg(feature = "planted-bugs")]
    #[arg(long, value_name = "NAME", value_parser = planted::names())]
    plant_bug: Option<String>,
}

impl PlantBug {
    pub fn plant(&self) {
        #[cfg(feature = "planted-bugs")]
        self.plant_bug.iter().for_each(|name| planted::plant(name));
    }
}

impl Subject {
    /// Plants the bug, and reads the plant.
    pub fn prepare(&self) -> Result<Option<Artifact>> {
        self.bug.plant();
        self.plant.as_deref().map(files::plant).transpose()
    }

    /// The same, for another process.
    pub fn arguments(&self) -> Vec<OsString> {
        let arguments = self.plant.iter().flat_map(|path| ["--plant".into(), path.into()]);
        #[cfg(feature = "planted-bugs")]
        let arguments = arguments
            .chain(self.bug.plant_bug.iter().flat_map(|bug| ["--plant-bug".into(), bug.into()]));
        arguments.collect()
    }
}

#[cfg(feature = "planted-bugs")]
mod planted {
    use clap::builder::PossibleValuesParser;
    use plantmesh_mesh::planted::Bug;

    const BUGS: [(&str, Bug); 9] = [
        ("lapse-not-final", Bug::LapseNotFinal),
        ("renewal-on-old-support", Bug::RenewalOnOldSupport),
        ("boot-forgets-promises", Bug::BootForgetsPromises),
        ("round-trip-ignored", Bug::RoundTripIgnored),
        ("revokes-any-epoch", Bug::RevokesAnyEpoch),
        ("no-drift-margin", Bug::NoDriftMargin),
        ("no-lease-check-at-send", Bug::NoLeaseCheckAtSend),
        ("unreserved-numbers", Bug::UnreservedNumbers),
        ("acknowledge-before-sync", Bug::AcknowledgeBeforeSync),
    ];

    pub fn names() -> PossibleValuesParser {
        BUGS.map(|(name, _)| name).into()
    }

    pub fn plant(wanted: &str) {
        BUGS.iter().filter(|(name, _)| *name == wanted).for_each(|(_, bug)| bug.plant());
    }
}
