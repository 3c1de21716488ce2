//! Known bugs that a test can switch on, to show that the checks catch them.
//!
//! Without the `planted-bugs` feature there is no switch, and the compiler removes each bug.

/// One safeguard, removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bug {
    /// Lease rule 1: an epoch comes back to life after a lapse.
    LapseNotFinal,
    /// Lease rule 2: during a renewal, support for the old epoch is enough.
    RenewalOnOldSupport,
    /// Lease rule 3: a voter that has just booted believes that it promised nothing.
    BootForgetsPromises,
    /// Lease rule 4: any promise that has run out counts, however slow the query.
    RoundTripIgnored,
    /// Lease rule 5: a takeover revokes whichever epoch the node has by then.
    RevokesAnyEpoch,
    NoDriftMargin,
    NoLeaseCheckAtSend,
    UnreservedNumbers,
    AcknowledgeBeforeSync,
}

impl Bug {
    #[cfg(not(feature = "planted-bugs"))]
    pub(crate) const fn is_planted(self) -> bool {
        false
    }
}

#[cfg(feature = "planted-bugs")]
mod switch {
    use std::sync::OnceLock;

    use super::Bug;

    static PLANTED: OnceLock<Bug> = OnceLock::new();

    impl Bug {
        /// Switches this bug on for the rest of the process. Only the first call counts.
        pub fn plant(self) {
            PLANTED.get_or_init(|| self);
        }

        pub(crate) fn is_planted(self) -> bool {
            PLANTED.get() == Some(&self)
        }
    }
}
