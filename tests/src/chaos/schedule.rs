//! The faults that a seed stands for.

use std::fmt;
use std::time::Duration;

use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::VariantArray)]
pub enum Fault {
    Partition,
    Mute,
    Deafen,
    Bridged,
    Split,
    Loss,
    PlcCut,
    PlcCutForAll,
    Kill,
    KillAll,
    Freeze,
    Terminate,
    Deployment,
}

impl Fault {
    pub const ALL: &[Fault] = <Fault as strum::VariantArray>::VARIANTS;

    pub fn leaves_a_majority(self) -> bool {
        !matches!(self, Fault::Split | Fault::KillAll)
    }

    /// Whether its target can no longer be the one that publishes.
    pub fn disables_its_target(self) -> bool {
        use Fault::*;
        matches!(self, Partition | Mute | Deafen | Kill | Freeze | Terminate)
    }

    pub fn describe(self, target: &str, other: &str) -> String {
        match self {
            Fault::Partition => format!("{target} is cut off"),
            Fault::Mute => format!("{target} is not heard"),
            Fault::Deafen => format!("{target} hears nobody"),
            Fault::Bridged => format!("{target} is cut off from {other}"),
            Fault::Split => "every node is cut off".into(),
            Fault::Loss => "the mesh is lossy".into(),
            Fault::PlcCut => format!("{target} loses the PLC"),
            Fault::PlcCutForAll => "every node loses the PLC".into(),
            Fault::Kill => format!("{target} gets kill -9"),
            Fault::KillAll => "every node gets kill -9".into(),
            Fault::Freeze => format!("{target} gets SIGSTOP"),
            Fault::Terminate => format!("{target} gets SIGTERM"),
            Fault::Deployment => format!("{target} deploys"),
        }
    }
}

/// A role, since no seed decides which node will have it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    Active,
    Leader,
    Standby,
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Target::Active => "active",
            Target::Leader => "leader",
            Target::Standby => "standby",
        })
    }
}

/// One fault, from a whole mesh to a whole mesh again.
#[derive(Clone, Debug, PartialEq)]
pub struct Episode {
    pub fault: Fault,
    pub target: Target,
    /// The least time for which the fault stays.
    pub hold: Duration,
    /// Healed without a wait for its effects, so that the heal races the takeover.
    pub is_brief: bool,
    /// Of the mesh's packets, throughout the episode.
    pub loss_percent: Option<u8>,
    /// Whether a new revision is deployed while the fault stays.
    pub deploys: bool,
}

/// Endless rounds, each with every fault once. The first hits the active node, one fault at a time;
/// later ones hit any role, and mix in loss, deployments and early heals.
pub fn schedule(seed: u64) -> impl Iterator<Item = Episode> {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    (0..).flat_map(move |round| {
        let mut faults = Fault::ALL.to_vec();
        faults.shuffle(&mut random);
        Vec::from_iter(faults.into_iter().map(|fault| draw(fault, round > 0, &mut random)))
    })
}

fn draw(fault: Fault, is_mixed: bool, random: &mut impl Rng) -> Episode {
    let mut one_in = |count| is_mixed && random.random_ratio(1, count);
    let is_brief = one_in(3) && fault != Fault::Deployment;
    let is_lossy = one_in(4) || fault == Fault::Loss;
    let deploys = one_in(3) && !is_brief && !matches!(fault, Fault::KillAll | Fault::Deployment);
    let target = match (one_in(2), one_in(2)) {
        (false, _) => Target::Active,
        (true, false) => Target::Leader,
        (true, true) => Target::Standby,
    };
    let hold = random.random_range(if is_brief { 50..400 } else { 800..2500 });
    let loss_percent = is_lossy.then(|| random.random_range(5..=30));
    Episode { fault, target, hold: Duration::from_millis(hold), is_brief, loss_percent, deploys }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_repeats_its_schedule_and_each_round_has_every_fault() {
        let episodes = |seed| Vec::from_iter(schedule(seed).take(3 * Fault::ALL.len()));
        assert_eq!(episodes(1), episodes(1));
        assert_ne!(episodes(1), episodes(2));
        for round in episodes(1).chunks(Fault::ALL.len()) {
            assert!(Fault::ALL.iter().all(|fault| round.iter().any(|it| it.fault == *fault)));
        }
    }
}
