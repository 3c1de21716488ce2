//! Plays one episode: the fault, its effects, the heal and the recovery.

use std::thread::sleep;
use std::time::Duration;

use plantmesh_core::report::Outcome;
use plantmesh_judges::Promise;

use super::{Episode, Fault, Target, Trial};
use crate::{Cluster, Cut, Message, Node, wait_until};

/// The node that the fault is aimed at, and one that it is not.
struct Cast {
    target: String,
    other: String,
}

impl Episode {
    pub(super) fn play(&self, trial: &mut Trial) {
        let cast = trial.require(Promise::Liveness, |trial| self.cast(&trial.line.cluster));
        println!("{:7.1} s  {}", trial.witness.now().as_secs_f64(), self.describe(&cast));

        self.inject(trial, &cast);
        let fired_at = trial.witness.now();
        if self.deploys {
            trial.deploy(&cast.other, "1s");
        }
        sleep((fired_at + self.hold).saturating_sub(trial.witness.now()));
        if !self.is_brief {
            self.require_effects(trial, &cast, fired_at);
        }

        let healed_at = trial.witness.now();
        let dropped = trial.network.heal();
        self.revive(trial, &cast);
        trial.require_recovery();

        *trial.report.fired.entry(self.fault).or_default() += 1;
        trial.report.dropped_packets += dropped;
        if dropped > 0 {
            note(format!("{dropped} packets dropped"));
        }
        record_gaps(trial, (!self.fault.leaves_a_majority()).then_some(healed_at));
    }

    fn cast(&self, cluster: &Cluster) -> Cast {
        let other_than =
            |name: &str| cluster.nodes.iter().find(|node| node.name != name).unwrap().name.clone();
        let (active, leader) = (cluster.active(), cluster.leader());
        let target = match self.target {
            Target::Active => active.clone(),
            Target::Leader => leader.clone(),
            Target::Standby => other_than(&active),
        };
        // A bridged partition is hardest between the nodes that have a role.
        let other = [leader, active].into_iter().find(|name| *name != target);
        Cast { other: other.unwrap_or_else(|| other_than(&target)), target }
    }

    fn describe(&self, cast: &Cast) -> String {
        let target = format!("{} ({})", cast.target, self.target);
        let details = [
            self.is_brief.then(|| format!(", for {:?}", self.hold)),
            self.loss_percent.map(|percent| format!(", with {percent}% loss")),
            self.deploys.then(|| format!(", while {} deploys", cast.other)),
        ];
        self.fault.describe(&target, &cast.other)
            + &String::from_iter(details.into_iter().flatten())
    }

    /// Returns once the fault has shown itself: in a counter, a process's state or an outcome.
    fn inject(&self, trial: &mut Trial, cast: &Cast) {
        let (network, plc) = (&mut trial.network, &trial.line.machine);
        let cluster = &mut trial.line.cluster;
        let (target, nodes) = (&cluster[&cast.target], cluster.nodes.iter());
        if let Some(percent) = self.loss_percent {
            network.cut(&Vec::from_iter(nodes.clone().map(|from| Cut::Lose { from, percent })));
        }
        match self.fault {
            Fault::Partition => network.cut(&[Cut::Isolate(target)]),
            Fault::Mute => network.cut(&[Cut::Mute(target)]),
            Fault::Deafen => network.cut(&[Cut::Deafen(target)]),
            Fault::Bridged => network.cut(&[Cut::Separate(target, &cluster[&cast.other])]),
            Fault::Split => network.cut(&Vec::from_iter(nodes.map(Cut::Isolate))),
            Fault::Loss => assert!(self.loss_percent.is_some()),
            Fault::PlcCut => network.cut(&[Cut::Unplug(target, plc)]),
            Fault::PlcCutForAll => network.cut(&Vec::from_iter(nodes.map(|n| Cut::Unplug(n, plc)))),
            Fault::Kill | Fault::KillAll | Fault::Terminate => self.end_processes(trial, cast),
            Fault::Freeze => {
                cluster[&cast.target].freeze();
                wait_until("the node to stop", || cluster[&cast.target].process().is_stopped());
                trial.catch_up();
                trial.witness.note_frozen(&cast.target);
            }
            Fault::Deployment => {
                let outcome = trial.deploy(&cast.target, "2m");
                trial.require(Promise::P6, |_| assert_eq!(outcome, Outcome::Sealed));
            }
        }
    }

    /// Each of these checks that the process was running, and how it ended.
    fn end_processes(&self, trial: &mut Trial, cast: &Cast) {
        trial.require(Promise::NoCrash, |trial| match self.fault {
            Fault::KillAll => trial.line.cluster.nodes.iter_mut().for_each(Node::kill),
            Fault::Kill => trial.line.cluster[&cast.target].kill(),
            _ => trial.line.cluster[&cast.target].terminate(),
        });
    }

    fn require_effects(&self, trial: &mut Trial, cast: &Cast, fired_at: Duration) {
        if !self.fault.leaves_a_majority() {
            return trial.require_silence(fired_at);
        }
        let target_ip = trial.line.cluster[&cast.target].listen.ip();
        let is_targets = |message: &Message| message.sender.ip() == target_ip;
        trial.require_message(Promise::Liveness, "a message from the majority", |message| {
            !(self.fault.disables_its_target() && is_targets(message))
        });
        if matches!(self.fault, Fault::PlcCut | Fault::PlcCutForAll) {
            let has_plc = |message: &Message| self.fault == Fault::PlcCut && !is_targets(message);
            require_bad_fields(trial, fired_at, |message| {
                has_plc(message) || message.fields().all(|field| field.is_bad())
            });
        }
    }

    fn revive(&self, trial: &mut Trial, cast: &Cast) {
        if self.fault == Fault::Freeze {
            return trial.line.cluster[&cast.target].thaw();
        }
        for index in 0..trial.line.cluster.nodes.len() {
            if !trial.line.cluster.nodes[index].is_running() {
                trial.require(Promise::Liveness, |trial| trial.line.cluster.nodes[index].start());
            }
        }
    }
}

/// P8: the stream stops passing off old values as Good, and does not start again.
fn require_bad_fields(trial: &mut Trial, cut_at: Duration, is_honest: impl Fn(&Message) -> bool) {
    let first = trial.require_message(Promise::P8, "Bad fields", &is_honest);
    sleep(Duration::from_millis(300));
    trial.require(Promise::P8, |trial| {
        let messages = trial.line.subscriber.catch_up();
        let relapse = messages[first..].iter().find(|message| !is_honest(message));
        assert!(relapse.is_none(), "Good fields from a node without the PLC: {relapse:?}");
        let last_good = messages.iter().rfind(|message| !is_honest(message));
        if let Some(age) = last_good.and_then(|m| trial.witness.arrival(m).checked_sub(cut_at)) {
            note(format!("the last Good field without the PLC came after {} ms", age.as_millis()));
        }
    });
}

/// If the fault left no majority, the silence that spans the heal counts from there.
fn record_gaps(trial: &mut Trial, majority_from: Option<Duration>) {
    for pair in trial.witness.stretches()[trial.report.waits.len()..].windows(2) {
        let (before, after) = (&pair[0], &pair[1]);
        let heal = majority_from.filter(|at| (before.until..after.from).contains(at));
        let wait = after.from.saturating_sub(heal.unwrap_or(before.until));
        trial.report.waits.push(wait);
        let (sender, millis) = (&after.sender, wait.as_millis());
        if heal.is_some() {
            note(format!("{sender} resumes {millis} ms after the heal"));
        } else if *sender != before.sender {
            let (predecessor, skipped) = (&before.sender, after.first - before.last - 1);
            note(format!(
                "{sender} takes over from {predecessor} after {millis} ms, and skips {skipped}"
            ));
            trial.report.takeover_gaps.push(wait);
        }
    }
}

fn note(text: String) {
    println!("{:13}{text}", "");
}
