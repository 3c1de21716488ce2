//! Decides when observers are told of a state that may be flapping.

use std::time::Duration;

use plantmesh_mesh::host::Mono;

/// A state is shown once it has lasted this long.
const QUIET: Duration = Duration::from_millis(250);
/// A state that never settles is shown at this pace.
const DELAY_MAX: Duration = Duration::from_secs(1);

pub(super) struct Debounce<T> {
    shown: T,
    unsettled: Option<Unsettled<T>>,
}

struct Unsettled<T> {
    newest: T,
    quiet_at: Mono,
    overdue_at: Mono,
}

impl<T: Clone + PartialEq> Debounce<T> {
    pub fn new(shown: T) -> Self {
        Debounce { shown, unsettled: None }
    }

    pub fn shown(&self) -> &T {
        &self.shown
    }

    /// Call it at each change, and when it is [`due`](Debounce::due).
    pub fn observe(&mut self, now: Mono, state: T) {
        if state != *self.unsettled.as_ref().map_or(&self.shown, |unsettled| &unsettled.newest) {
            let overdue_at = self.unsettled.as_ref().map_or(now + DELAY_MAX, |u| u.overdue_at);
            self.unsettled = Some(Unsettled { newest: state, quiet_at: now + QUIET, overdue_at });
        }
        if now >= self.due() {
            self.flush();
        }
    }

    /// Shows the newest state without further delay.
    pub fn flush(&mut self) {
        if let Some(unsettled) = self.unsettled.take() {
            self.shown = unsettled.newest;
        }
    }

    pub fn due(&self) -> Mono {
        match &self.unsettled {
            None => Mono::NEVER,
            // Stays overdue, or a flap in step with the deadline would never be seen.
            Some(unsettled) if unsettled.newest == self.shown => unsettled.quiet_at,
            Some(unsettled) => unsettled.quiet_at.min(unsettled.overdue_at),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(ms: u64) -> Mono {
        Mono(ms * 1_000_000)
    }

    /// What is shown and when, over 3 s that start at level 240.
    fn shown(level_at: impl Fn(u64) -> u8) -> Vec<(u64, u8)> {
        let (mut debounce, mut shown, mut last) = (Debounce::new(240), Vec::new(), 240);
        for ms in 0..3000 {
            let (level, before) = (level_at(ms), *debounce.shown());
            if std::mem::replace(&mut last, level) != level || at(ms) >= debounce.due() {
                debounce.observe(at(ms), level);
            }
            shown.extend((*debounce.shown() != before).then_some((ms, *debounce.shown())));
        }
        shown
    }

    #[test]
    fn a_change_is_shown_after_250_ms() {
        assert_eq!(shown(|ms| if ms < 100 { 240 } else { 250 }), [(350, 250)]);
    }

    #[test]
    fn a_blip_is_never_shown_and_does_not_hurry_a_later_one() {
        assert_eq!(shown(|ms| if ms % 1500 < 249 { 100 } else { 240 }), []);
    }

    #[test]
    fn a_burst_is_shown_as_its_last_state() {
        let burst = |ms| [1, 150, 250][(ms as usize / 100).min(2)];
        assert_eq!(shown(burst), [(450, 250)]);
    }

    #[test]
    fn steady_change_is_shown_every_second() {
        assert_eq!(shown(|ms| (ms / 100) as u8), [(1000, 10), (2100, 21)]);
    }

    #[test]
    fn a_flap_that_is_back_at_each_deadline_is_still_shown() {
        let flap = |ms| if ms % 200 < 100 && ms % 1000 != 0 || ms == 0 { 100 } else { 240 };
        assert_eq!(shown(flap)[0], (1001, 100));
    }

    #[test]
    fn seeing_the_same_state_again_does_not_put_it_off() {
        let mut debounce = Debounce::new(240);
        [0, 100, 200].into_iter().for_each(|ms| debounce.observe(at(ms), 250));
        assert_eq!((debounce.due(), *debounce.shown()), (at(250), 240));
        debounce.observe(at(250), 250);
        assert_eq!((debounce.due(), *debounce.shown()), (Mono::NEVER, 250));
    }
}
