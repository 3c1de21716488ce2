//! P3 and liveness: every silence on a stream needs a fault that explains it.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Findings, resume_bound};
use crate::observer::{CHANGEOVER, Duty};
use crate::record::{Promise, Stretch};
use crate::world::{Machine, World};

/// A node hands over for the lack of a PLC or an output until it has noticed that they are back.
const RECONNECTING: Duration = Duration::from_secs(2);
/// For this long after it has come by a lease, a node may pass some on.
const SPREADING: Duration = Duration::from_secs(6);
/// A node notices within this time that it hears nothing.
const READER_TIMEOUT: Duration = Duration::from_secs(5);
/// The quorum is given half of a reservation to commit the next: 60 s, or this many intervals.
const RESERVE_SLACK_INTERVALS: u32 = 2048;
const RESERVE_SLACK: Duration = Duration::from_secs(60);

/// A stream's next message is late.
pub(crate) struct Silence<'a> {
    pub world: &'a World,
    pub stream: String,
    pub duty: &'a Duty,
    pub latest: &'a Stretch,
    /// Every set of voters that some node believes in. A majority of each is needed.
    pub voter_sets: &'a BTreeSet<Vec<usize>>,
}

impl Silence<'_> {
    pub fn is_overdue(duty: &Duty, latest: &Stretch, now: Duration, drift: f64) -> bool {
        now > latest.until + duty.pace.div_f64(1.0 - drift) + Duration::from_millis(3)
    }

    /// P3. `gained` is when the sender last came by a lease.
    pub fn judge_sender(
        &self,
        sender: &Machine,
        gained: Option<Duration>,
        findings: &mut Findings,
    ) {
        let (world, ttl) = (self.world, self.world.timing.ttl());
        // A message is sent on support that was gathered up to one TTL earlier.
        let since = self.latest.until.saturating_sub(ttl * 5 / 4);
        let reaches = |voter: &Machine| {
            voter.runs_since(since) && world.link_is_clean_since(sender.index, voter.index, since)
        };
        let is_supported = self.voter_sets.iter().all(|voters| {
            voters.iter().filter(|voter| reaches(&world.machine(**voter))).count() * 2
                > voters.len()
        });
        let duty = self.duty;
        let is_changing = duty.changed.is_some_and(|at| since < at + CHANGEOVER)
            || (duty.may_be_spread && gained.is_some_and(|at| since < at + SPREADING));
        let lately = since.saturating_sub(READER_TIMEOUT);
        let fails_its_readers = duty.lease.has_readers
            && !(sender.can_hear_since(lately) && sender.can_dispatch_since(lately));
        // Only the quorum can bring a new key.
        let may_lack_keys = duty.key_lifetime.is_some_and(|lifetime| {
            let since = self.latest.until.saturating_sub(lifetime * 2);
            !self.has_healthy_majority(since, Some(sender.index))
        });
        let slack = RESERVE_SLACK.min(duty.group().interval * RESERVE_SLACK_INTERVALS);
        let may_lack_numbers = sender.is_out_of_numbers()
            && !self.has_healthy_majority(self.latest.until.saturating_sub(slack / 2), None);
        if sender.runs_since(since)
            && sender.serves_since(since)
            && sender.can_send_since(since.saturating_sub(RECONNECTING))
            && sender.reaches_plcs_since(since.saturating_sub(RECONNECTING))
            && is_supported
            && !is_changing
            && !may_lack_numbers
            && !may_lack_keys
            && !fails_its_readers
        {
            let (name, stream) = (&sender.name, &self.stream);
            let detail =
                format!("{name} was healthy and reached a majority, yet {stream} fell silent");
            findings.violated(Promise::P3, self.latest.until, detail);
        }
    }

    /// Returns whether the bound was broken.
    pub fn judge_mesh(&self, findings: &mut Findings) -> bool {
        let (world, group) = (self.world, self.duty.group());
        let bound = resume_bound(world.timing.ttl(), self.duty.pace * 2, group.keep_alive * 2);
        let Some(since) = world.now().checked_sub(bound).filter(|at| *at > self.latest.until)
        else {
            return false;
        };
        let machines = world.machines();
        let mut able = machines.iter().filter(|m| {
            m.cell == self.duty.lease.cell
                && m.has_revision_since(since)
                && m.serves_since(since)
                && m.can_send_since(since)
        });
        let is_broken = able.any(|machine| self.has_healthy_majority(since, Some(machine.index)));
        if is_broken {
            let detail =
                format!("{} did not resume within {bound:?} of a healthy majority", self.stream);
            findings.violated(Promise::Liveness, world.now(), detail);
        }
        is_broken
    }

    /// Whether a majority of every voter set, and `with`, have been healthy and connected.
    fn has_healthy_majority(&self, since: Duration, with: Option<usize>) -> bool {
        let voters = BTreeSet::from_iter(self.voter_sets.iter().flatten().copied());
        (0..1u32 << voters.len()).any(|choice| {
            let chosen = (0..).zip(&voters).filter(|(bit, _)| choice >> bit & 1 == 1);
            let nodes: Vec<usize> = chosen.map(|(_, voter)| *voter).chain(with).collect();
            let covers =
                |set: &Vec<usize>| set.iter().filter(|v| nodes.contains(v)).count() * 2 > set.len();
            self.voter_sets.iter().all(covers) && self.world.are_healthy_since(&nodes, since)
        })
    }
}
