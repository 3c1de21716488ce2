//! Which keys are strong.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use super::Stamp;

/// Keys under this prefix are strong in every mode.
pub const STRONG_PREFIX: &str = "strong/";
pub(super) const PREFIXES_MAX: usize = 256;

/// The operator's choice of consistency.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mode {
    /// Every key is strong.
    pub is_strong: bool,
    /// Keys under these are strong in either mode.
    pub strong_prefixes: BTreeSet<String>,
}

impl Mode {
    pub fn is_strong_key(&self, key: &str) -> bool {
        self.prefixes().any(|prefix| key.starts_with(prefix))
    }

    /// Whether any key under `prefix` could be strong.
    pub(super) fn touches(&self, prefix: &str) -> bool {
        self.prefixes().any(|strong| prefix.starts_with(strong) || strong.starts_with(prefix))
    }

    fn prefixes(&self) -> impl Iterator<Item = &str> {
        let named = self.strong_prefixes.iter().map(String::as_str);
        named.chain([STRONG_PREFIX]).chain(self.is_strong.then_some(""))
    }

    /// The prefixes of `self` that hold keys which are eventual in `before`.
    pub(super) fn gained_over<'a>(&'a self, before: &'a Mode) -> impl Iterator<Item = &'a str> {
        self.prefixes().filter(|prefix| !before.is_strong_key(prefix))
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.is_strong { "strong" } else { "eventual" })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Routing {
    /// Rises with each change of mode.
    pub era: u64,
    pub mode: Mode,
    /// The era that began with each prefix's last import into the strong store.
    imported: BTreeMap<String, u64>,
}

impl Routing {
    /// Whether an eventual write still counts, rather than having been overtaken by a switch.
    pub fn is_live(&self, key: &str, stamp: Stamp) -> bool {
        let mut imports = self.imported.iter().filter(|(prefix, _)| key.starts_with(*prefix));
        !self.mode.is_strong_key(key) && imports.all(|(_, era)| stamp.era >= *era)
    }

    pub(super) fn has_room_for(&self, mode: &Mode) -> bool {
        mode.strong_prefixes.len() <= PREFIXES_MAX && {
            let mut after = self.clone();
            after.change_to(mode.clone());
            after.imported.len() <= PREFIXES_MAX
        }
    }

    pub(super) fn change_to(&mut self, mode: Mode) {
        self.era += 1;
        for prefix in mode.gained_over(&self.mode) {
            self.imported.retain(|covered, _| !covered.starts_with(prefix));
            self.imported.insert(prefix.to_owned(), self.era);
        }
        self.mode = mode;
    }
}
