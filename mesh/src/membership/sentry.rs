//! Remembers each peer's past, and turns away one that has gone backwards or exists twice.
//!
//! A node that is restored from an old image has forgotten votes, entries and writes that others
//! rely on. Only peers that have heard from it since the image was made can tell.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::host::{Caller, Mono};
use crate::{MeshId, NodeId};

/// A node that has started more often than this since a peer last met it passes unchecked.
const LINEAGE_MAX: usize = 32;
/// A new run that still has the old one talking beside it, after this many calls over this long,
/// is a second copy. Late messages from a dead run do not last.
const RIVAL_CALLS: u32 = 8;
const RIVAL_TIME: Duration = Duration::from_secs(5);

/// One start of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Start {
    #[serde(with = "postcard::fixint::le")]
    run: u64,
    /// How many commits its disk had taken by then.
    commits: u64,
}

/// How many times a node has started, and its latest starts, oldest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Lineage {
    pub boot: u64,
    starts: Vec<Start>,
}

impl Lineage {
    pub fn begin_run(&mut self, run: u64, commits: u64) {
        self.boot += 1;
        self.starts.push(Start { run, commits });
        self.starts.drain(..self.starts.len().saturating_sub(LINEAGE_MAX));
    }

    fn start(&self, boot: u64) -> Option<Start> {
        let back = usize::try_from(self.boot.checked_sub(boot)?).ok()?;
        self.starts.iter().rev().nth(back).copied()
    }
}

/// What a node says of itself on each new connection.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Greeting {
    pub(crate) mesh: MeshId,
    pub(crate) lineage: Lineage,
}

/// Why a greeting was refused, in words for the node that gave it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum Refusal {
    /// Stays the first variant, so that every version can read it.
    #[error("the two nodes share no protocol version; upgrade the older one")]
    Version,
    #[error("the two nodes belong to different meshes; check the addresses that they were given")]
    OtherMesh,
    /// Passes by itself: the news of a join is on its way, or the node's last run is still heard.
    #[error("it is not expected yet")]
    NotYet,
    #[error("it has been removed from the mesh")]
    Removed,
    #[error("its data is older than it has been before, as after restoring an old image or copy")]
    WentBack,
    #[error("it is a second copy of a node that is running")]
    SecondCopy,
}

impl Refusal {
    /// Whether the node must never take part again.
    pub fn is_final(self) -> bool {
        matches!(self, Refusal::Removed | Refusal::WentBack | Refusal::SecondCopy)
    }
}

/// The furthest that a peer is known to have come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Known {
    boot: u64,
    run: u64,
    commits: u64,
}

#[derive(Default)]
pub(crate) struct Sentry {
    pub known: BTreeMap<NodeId, Known>,
    heard: BTreeMap<NodeId, Mono>,
    /// A new run that has called while the old one was heard: since when, and how often.
    rivals: BTreeMap<NodeId, (u64, Mono, u32)>,
}

impl Sentry {
    pub fn remembering(known: BTreeMap<NodeId, Known>) -> Sentry {
        Sentry { known, ..Sentry::default() }
    }

    /// A run counts as alive for `recently` after its last message.
    pub fn judge(
        &mut self,
        now: Mono,
        node: NodeId,
        lineage: &Lineage,
        recently: Duration,
    ) -> Result<Caller, Refusal> {
        let Start { run, commits } = lineage.start(lineage.boot).ok_or(Refusal::Version)?;
        if let Some(known) = self.known.get(&node).copied() {
            if known.run == run {
                return Ok(Caller { node, run });
            }
            let is_heard = self.heard.get(&node).is_some_and(|at| now - *at < recently);
            let is_descendant = lineage.boot > known.boot
                && lineage.start(known.boot).is_none_or(|start| start.run == known.run)
                && lineage.start(known.boot + 1).map_or(commits, |next| next.commits)
                    >= known.commits;
            if is_heard {
                return Err(self.judge_rival(now, node, run));
            } else if !is_descendant {
                return Err(Refusal::WentBack);
            }
        }
        self.rivals.remove(&node);
        self.heard.remove(&node);
        self.known.insert(node, Known { boot: lineage.boot, run, commits });
        Ok(Caller { node, run })
    }

    fn judge_rival(&mut self, now: Mono, node: NodeId, run: u64) -> Refusal {
        let rival = self.rivals.entry(node).or_insert((run, now, 0));
        if rival.0 != run {
            *rival = (run, now, 0);
        }
        rival.2 = rival.2.saturating_add(1);
        if rival.2 >= RIVAL_CALLS && now - rival.1 >= RIVAL_TIME {
            Refusal::SecondCopy
        } else {
            Refusal::NotYet
        }
    }

    /// Whether the node's present run has yet to send a message.
    pub fn awaits(&self, node: NodeId) -> bool {
        !self.heard.contains_key(&node)
    }

    /// `None` if another run has taken the caller's place; else whether there is news to save.
    pub fn hear(&mut self, now: Mono, from: Caller, commits: u64) -> Option<bool> {
        let known = self.known.get_mut(&from.node).filter(|known| known.run == from.run)?;
        self.heard.insert(from.node, now);
        let is_news = commits > known.commits;
        known.commits = known.commits.max(commits);
        Some(is_news)
    }

    pub fn keep(&mut self, is_member: impl Fn(NodeId) -> bool) {
        self.known.retain(|node, _| is_member(*node));
        self.heard.retain(|node, _| is_member(*node));
        self.rivals.retain(|node, _| is_member(*node));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NODE: NodeId = NodeId(1);
    const RECENTLY: Duration = Duration::from_millis(400);

    fn after(mut lineage: Lineage, runs: &[(u64, u64)]) -> Lineage {
        runs.iter().for_each(|(run, commits)| lineage.begin_run(*run, *commits));
        lineage
    }

    /// It has heard run 11, the node's second, reach 50 commits.
    fn sentry() -> (Sentry, Caller, Lineage) {
        let (mut sentry, lineage) =
            (Sentry::default(), after(Lineage::default(), &[(10, 0), (11, 20)]));
        let caller = sentry.judge(Mono(0), NODE, &lineage, RECENTLY).unwrap();
        sentry.hear(Mono(0), caller, 50);
        (sentry, caller, lineage)
    }

    fn verdict(lineage: &Lineage) -> Option<Refusal> {
        sentry().0.judge(Mono(0) + RECENTLY, NODE, lineage, RECENTLY).err()
    }

    #[test]
    fn a_restart_passes_and_an_old_image_does_not_however_often_it_starts() {
        let (live, first_run) = (sentry().2, after(Lineage::default(), &[(10, 0)]));
        assert_eq!(verdict(&after(live.clone(), &[(12, 50), (13, 60)])), None);
        assert_eq!(verdict(&after(live, &[(12, 49), (13, 60)])), Some(Refusal::WentBack));
        assert_eq!(verdict(&after(first_run.clone(), &[(21, 20)])), Some(Refusal::WentBack));
        assert_eq!(verdict(&after(first_run, &[(21, 20), (22, 90)])), Some(Refusal::WentBack));
    }

    #[test]
    fn a_copy_is_refused_while_the_original_keeps_talking() {
        let (mut sentry, original, lineage) = sentry();
        let copy = after(lineage, &[(12, 50)]);
        let mut call = |second| {
            let now = Mono(0) + Duration::from_secs(second);
            assert!(sentry.hear(now, original, 50).is_some());
            sentry.judge(now, NODE, &copy, RECENTLY).unwrap_err()
        };
        assert!((0..7).all(|second| call(second) == Refusal::NotYet));
        assert_eq!(call(7), Refusal::SecondCopy);
    }
}
