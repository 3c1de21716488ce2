//! P3 and liveness: every silence on a stream needs a fault that explains it.

use std::collections::BTreeSet;
use std::time::Duration;

use plantmesh_core::plant::Group;

use super::{Findings, resume_bound};
use crate::observer::CHANGEOVER;
use crate::record::{Promise, Stretch};
use crate::world::{Machine, World};

/// A node hands over for the lack of a PLC or an output until it has noticed that they are back.
const RECONNECTING: Duration = Duration::from_secs(2);
/// The quorum is given half of a reservation to commit the next: 60 s, or this many intervals.
const RESERVE_SLACK_INTERVALS: u32 = 2048;
const RESERVE_SLACK: Duration = Duration::from_secs(60);

/// A stream's next message is late.
pub(crate) struct Silence<'a> {
    pub world: &'a World,
    pub stream: String,
    pub cell: &'a str,
    pub group: &'a Group,
    pub latest: &'a Stretch,
    /// Every set of voters that some node believes in. A majority of each is needed.
    pub voter_sets: &'a BTreeSet<Vec<usize>>,
}

impl Silence<'_> {
    pub fn is_overdue(group: &Group, latest: &Stretch, now: Duration, drift: f64) -> bool {
        now > latest.until + group.interval.div_f64(1.0 - drift) + Duration::from_millis(3)
    }

    /// P3. `changed` is when the sender last applied a revision that altered this group.
    pub fn judge_sender(
        &self,
        sender: &Machine,
        changed: Option<Duration>,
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
        let is_changing = changed.is_some_and(|at| since < at + CHANGEOVER);
        let slack = RESERVE_SLACK.min(self.group.interval * RESERVE_SLACK_INTERVALS);
        let may_lack_numbers = sender.is_out_of_numbers()
            && !self.has_healthy_majority(self.latest.until.saturating_sub(slack / 2), None);
        if sender.runs_since(since)
            && sender.serves_since(since)
            && sender.can_send_since(since.saturating_sub(RECONNECTING))
            && sender.reaches_plcs_since(since.saturating_sub(RECONNECTING))
            && is_supported
            && !is_changing
            && !may_lack_numbers
        {
            let (name, stream) = (&sender.name, &self.stream);
            let detail =
                format!("{name} was healthy and reached a majority, yet {stream} fell silent");
            findings.violated(Promise::P3, self.latest.until, detail);
        }
    }

    /// Returns whether the bound was broken.
    pub fn judge_mesh(&self, findings: &mut Findings) -> bool {
        let (world, group) = (self.world, self.group);
        let bound = resume_bound(world.timing.ttl(), group.interval * 2, group.keep_alive * 2);
        let Some(since) = world.now().checked_sub(bound).filter(|at| *at > self.latest.until)
        else {
            return false;
        };
        let machines = world.machines();
        let mut able = machines.iter().filter(|m| {
            m.cell == self.cell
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
