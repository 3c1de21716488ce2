//! A node's health as one number. Clients never leave a server at 200 or above, so every state
//! that a peer could serve better is below 200.

pub(crate) struct Health {
    pub is_in_maintenance: bool,
    /// It has a configuration, and its first attempts to reach its sources have ended.
    pub has_started: bool,
    pub sources: usize,
    /// Those that a peer in its cell can read, or all that it lacks when it can hear no peer.
    pub sources_missing: usize,
    pub has_quorum: bool,
    pub is_behind: bool,
}

pub(crate) fn service_level(health: &Health) -> u8 {
    match *health {
        Health { is_in_maintenance: true, .. } => 0,
        Health { has_started: false, .. } => 1,
        Health { sources, sources_missing: missing @ 1.., .. } => {
            (2 + 97 * sources.saturating_sub(missing) / sources.max(1)) as u8
        }
        Health { has_quorum: false, .. } => 100,
        Health { is_behind: true, .. } => 150,
        _ => 240,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_matching_row_wins() {
        let level = |has_started, sources_missing, has_quorum, is_behind| {
            service_level(&Health {
                is_in_maintenance: false,
                has_started,
                sources: 4,
                sources_missing,
                has_quorum,
                is_behind,
            })
        };
        assert_eq!(level(false, 4, false, true), 1);
        assert_eq!(level(true, 4, false, true), 2);
        assert_eq!(level(true, 1, false, true), 74);
        assert_eq!(level(true, 0, false, true), 100);
        assert_eq!(level(true, 0, true, true), 150);
        assert_eq!(level(true, 0, true, false), 240);
    }
}
