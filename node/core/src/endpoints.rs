//! Which of a source's endpoints to read from.
//!
//! A server that is healthy is never left, so there is no failback. One that is degraded is left
//! for one that has been healthy for a while, and that while doubles each time it lets us down.

use std::time::Duration;

use plantmesh_mesh::host::Mono;

/// The lowest ServiceLevel of a healthy server, and of one that has data (Part 4, 6.6.2.4.2).
const HEALTHY: u8 = 200;
const DEGRADED: u8 = 2;

/// How long the first choice waits for a server that has not answered yet.
const START_GRACE: Duration = Duration::from_secs(1);
const PROBATION_MIN: Duration = Duration::from_secs(1);
const PROBATION_MAX: Duration = Duration::from_secs(60);
/// A server that has kept its rank for so long starts with a clean record.
const FORGIVEN_AFTER: Duration = Duration::from_mins(10);

const KEYS: [&str; 2] = ["endpoint", "backup-endpoint"];

/// An endpoint's number is its place in [`Source::endpoints`](crate::plant::Source::endpoints).
pub struct Endpoints {
    servers: Vec<Server>,
    started: Mono,
    chosen: Option<usize>,
    in_use: Option<usize>,
}

#[derive(Clone)]
struct Server {
    /// Its ServiceLevel, while there is a session with it.
    level: Option<u8>,
    rank_since: Mono,
    probation: Duration,
    /// Why it last failed, unless it has been in use since.
    failure: Option<String>,
}

impl Server {
    fn rank(&self) -> Option<u8> {
        self.level.map(|level| u8::from(level >= DEGRADED) + u8::from(level >= HEALTHY))
    }
}

impl Endpoints {
    pub fn new(count: usize, now: Mono) -> Self {
        let server =
            Server { level: None, rank_since: now, probation: PROBATION_MIN, failure: None };
        Self { servers: vec![server; count], started: now, chosen: None, in_use: None }
    }

    /// The one that should be subscribed to.
    pub fn chosen(&self) -> Option<usize> {
        self.chosen
    }

    /// The one that fills the tag table. It goes on until the chosen one is ready.
    pub fn in_use(&self) -> Option<usize> {
        self.in_use
    }

    /// Call it regularly for each session, since some choices wait for time to pass.
    pub fn answered(&mut self, endpoint: usize, service_level: u8, now: Mono) {
        self.set_level(endpoint, Some(service_level), now);
    }

    /// Whether an endpoint that has subscribed is still wanted, and so is in use from now on.
    pub fn take_over(&mut self, endpoint: usize) -> bool {
        let is_chosen = self.chosen == Some(endpoint);
        if is_chosen {
            self.in_use = Some(endpoint);
            self.servers[endpoint].failure = None;
        }
        is_chosen
    }

    /// Returns why the source is down, if this makes or leaves it so.
    pub fn failed(&mut self, endpoint: usize, reason: String, now: Mono) -> Option<String> {
        self.set_level(endpoint, None, now);
        self.servers[endpoint].failure = Some(reason);
        let was_in_use = self.in_use.take_if(|in_use| *in_use == endpoint).is_some();
        let all_failed = self.servers.iter().all(|server| server.failure.is_some());
        if !(was_in_use || self.in_use.is_none() && all_failed) {
            return None;
        }
        match &self.servers[..] {
            [only] => only.failure.clone(),
            _ => Some(Vec::from_iter((0..2).filter_map(|e| self.trouble(e))).join("; ")),
        }
    }

    /// What is wrong with the servers of a redundant PLC that is being read.
    pub fn warning(&self) -> Option<String> {
        let troubles = Vec::from_iter((0..self.servers.len()).filter_map(|e| self.trouble(e)));
        (self.servers.len() > 1 && !troubles.is_empty()).then(|| troubles.join("; "))
    }

    fn trouble(&self, endpoint: usize) -> Option<String> {
        let (key, server) = (KEYS[endpoint], &self.servers[endpoint]);
        match server.level {
            None => server.failure.as_ref().map(|reason| format!("`{key}` is down: {reason}")),
            Some(..HEALTHY) => Some(format!("`{key}` has a ServiceLevel under {HEALTHY}")),
            Some(_) => None,
        }
    }

    fn set_level(&mut self, endpoint: usize, level: Option<u8>, now: Mono) {
        let server = &mut self.servers[endpoint];
        if now - server.rank_since >= FORGIVEN_AFTER {
            server.probation = PROBATION_MIN;
        }
        let rank = server.rank();
        server.level = level;
        if server.rank() != rank {
            server.rank_since = now;
        }
        let next = self.choose(now);
        if let Some(left) = self.chosen.filter(|chosen| Some(*chosen) != next) {
            let probation = &mut self.servers[left].probation;
            *probation = PROBATION_MAX.min(*probation * 2);
        }
        self.chosen = next;
    }

    fn choose(&self, now: Mono) -> Option<usize> {
        let servers = self.servers.iter().enumerate();
        let (number, best) = servers.rev().max_by_key(|(_, server)| server.rank())?;
        best.level?;
        if let Some(chosen) = self.chosen.filter(|chosen| self.servers[*chosen].level.is_some()) {
            let is_better = best.rank() > self.servers[chosen].rank();
            let is_proven = now - best.rank_since >= best.probation;
            return Some(if is_better && is_proven { number } else { chosen });
        }
        let is_ideal = number == 0 && best.level >= Some(HEALTHY);
        let is_untried = |server: &Server| server.level.is_none() && server.failure.is_none();
        let may_improve = self.servers.iter().any(is_untried) && now - self.started < START_GRACE;
        (is_ideal || !may_improve).then_some(number)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(millis: u64) -> Mono {
        Mono(0) + Duration::from_millis(millis)
    }

    #[test]
    fn the_backup_waits_a_moment_for_the_preferred_server_and_is_not_left_while_healthy() {
        let mut pair = Endpoints::new(2, at(0));
        pair.answered(1, 255, at(10));
        assert_eq!(pair.chosen(), None);
        pair.answered(1, 255, at(1000));
        assert!(pair.take_over(1));
        assert_eq!(pair.failed(0, "no answer".into(), at(2000)), None);
        assert_eq!(pair.warning().unwrap(), "`endpoint` is down: no answer");
        pair.answered(0, 255, at(3000));
        pair.answered(1, 200, at(999_000));
        assert_eq!((pair.chosen(), pair.warning()), (Some(1), None));
    }

    #[test]
    fn a_source_is_down_only_once_both_servers_have_failed() {
        let mut pair = Endpoints::new(2, at(0));
        assert_eq!(pair.failed(0, "off".into(), at(1)), None);
        let reason = pair.failed(1, "busy".into(), at(2)).unwrap();
        assert_eq!(reason, "`endpoint` is down: off; `backup-endpoint` is down: busy");
    }

    #[test]
    fn servers_that_keep_trading_places_are_followed_ever_more_slowly() {
        let mut pair = Endpoints::new(2, at(0));
        let mut moves = 0;
        for tick in 0..1200 {
            let (before, healthy) = (pair.chosen(), tick / 10 % 2);
            for endpoint in 0..2 {
                let level = if endpoint == healthy { 255 } else { 100 };
                pair.answered(endpoint, level, at(tick as u64 * 500));
            }
            moves += usize::from(before.is_some() && pair.chosen() != before);
        }
        assert_eq!(moves, 5);
    }

    #[test]
    fn of_two_degraded_servers_only_one_without_data_is_left() {
        let mut pair = Endpoints::new(2, at(0));
        pair.answered(0, 50, at(0));
        pair.answered(1, 199, at(0));
        pair.answered(0, 2, at(5000));
        assert_eq!(pair.chosen(), Some(0));
        pair.answered(0, 1, at(5500));
        assert_eq!(pair.chosen(), Some(1));
    }
}
