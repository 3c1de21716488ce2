//! The fixed words of a scenario file, for reading and for writing.

use super::{Action, Change, Consistency, Operation, Target};

/// No node may have one of these names.
pub(super) const ROLES: [(&str, Target); 4] = [
    ("active", Target::Active),
    ("standby", Target::Standby),
    ("leader", Target::Leader),
    ("all", Target::All),
];

pub(super) const CHANGES: [(&str, Change); 10] = [
    ("nothing", Change::Nothing),
    ("sampling", Change::Sampling),
    ("interval", Change::Interval),
    ("move-writers", Change::MoveWriters),
    ("lease", Change::Lease),
    ("security", Change::Security),
    ("fields", Change::Fields),
    ("publisher", Change::Publisher),
    ("refused", Change::Refused),
    ("draft", Change::Draft),
];

pub(super) const MODES: [(&str, Consistency); 3] = [
    ("eventual", Consistency::Eventual),
    ("strong", Consistency::Strong),
    ("strong-prefix", Consistency::StrongPrefix),
];

/// Those that take only a node.
pub(super) const OPERATIONS: [(&str, Operation); 6] = [
    ("drain", Operation::Drain),
    ("invalidate-keys", Operation::InvalidateKeys),
    ("remove", Operation::Remove),
    ("wipe", Operation::Wipe),
    ("old-image", Operation::OldImage),
    ("second-copy", Operation::SecondCopy),
];

pub(super) const REPAIRS: [(&str, Action); 2] =
    [("majority", Action::RepairMajority), ("all", Action::RepairAll)];

/// In any letter case.
pub(super) fn meaning<T: Clone>(words: &[(&str, T)], text: &str) -> Option<T> {
    words.iter().find(|(word, _)| word.eq_ignore_ascii_case(text)).map(|(_, value)| value.clone())
}

pub(super) fn word<T: PartialEq>(words: &[(&'static str, T)], meant: &T) -> &'static str {
    words.iter().find(|(_, value)| value == meant).expect("every value has a word").0
}
