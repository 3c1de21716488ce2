//! A node's health as one number. Clients never leave a server at 200 or above, so every state
//! that a peer could serve better is below 200.

pub const MAINTENANCE: u8 = 0;
/// From here up, OPC UA calls a server healthy.
pub const HEALTHY_MIN: u8 = 200;
pub(crate) const HEALTHY: u8 = 240;
pub(crate) const PRIMARY: u8 = 250;

#[derive(Clone, Copy)]
pub(crate) struct Health {
    /// It is drained, being removed or shutting down.
    pub is_in_maintenance: bool,
    /// It has a configuration, and this run's first attempts to reach its sources have ended.
    pub has_started: bool,
    pub sources: usize,
    /// Those that a peer in its cell reads better, or all that it lacks when it can hear no peer.
    pub sources_missing: usize,
    pub has_quorum: bool,
    pub is_behind: bool,
    /// The lease check for its cell's primary passes.
    pub is_primary: bool,
}

pub(crate) fn service_level(health: &Health) -> u8 {
    match *health {
        Health { is_in_maintenance: true, .. } => MAINTENANCE,
        Health { has_started: false, .. } => 1,
        Health { sources, sources_missing: missing @ 1.., .. } => {
            (2 + 97 * sources.saturating_sub(missing) / sources.max(1)) as u8
        }
        Health { has_quorum: false, .. } => 100,
        Health { is_behind: true, .. } => 150,
        Health { is_primary: false, .. } => HEALTHY,
        Health { is_primary: true, .. } => PRIMARY,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    // Each is the one before with one more fault, so every test also shows that the lowest row wins.
    const ELECTED: Health = Health {
        is_in_maintenance: false,
        has_started: true,
        sources: 4,
        sources_missing: 0,
        has_quorum: true,
        is_behind: false,
        is_primary: true,
    };
    const BEHIND: Health = Health { is_behind: true, ..ELECTED };
    const CUT_OFF: Health = Health { has_quorum: false, ..BEHIND };
    const LACKING: Health = Health { sources_missing: 1, ..CUT_OFF };
    const STARTING: Health = Health { has_started: false, ..LACKING };

    #[test]
    fn the_healthy_primary_is_250() {
        assert_eq!(service_level(&ELECTED), 250);
    }

    #[test]
    fn any_other_healthy_node_is_240() {
        assert_eq!(service_level(&Health { is_primary: false, ..ELECTED }), 240);
    }

    #[test]
    fn behind_the_newest_revision_is_150() {
        assert_eq!(service_level(&BEHIND), 150);
    }

    #[test]
    fn cut_off_from_the_quorum_is_100() {
        assert_eq!(service_level(&CUT_OFF), 100);
    }

    #[test]
    fn lacking_sources_is_2_to_99_and_lower_as_more_are_missing() {
        let level = |sources, sources_missing| {
            service_level(&Health { sources, sources_missing, ..LACKING })
        };
        assert_eq!([1, 2, 3, 4].map(|missing| level(4, missing)), [74, 50, 26, 2]);
        assert_eq!([level(1, 1), level(10_000, 1)], [2, 98]);
    }

    #[test]
    fn starting_is_1() {
        assert_eq!(service_level(&STARTING), 1);
    }

    #[test]
    fn maintenance_is_0() {
        assert_eq!(service_level(&Health { is_in_maintenance: true, ..STARTING }), 0);
    }
}
