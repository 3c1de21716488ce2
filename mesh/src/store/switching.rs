//! Starts a switch of mode, and does this node's part in any that is under way.

use std::collections::BTreeSet;
use std::time::Duration;

use super::keyspace::{KeyCommand, Keyspace, Rejection};
use super::routing::PREFIXES_MAX;
use super::switch::{Switch, SwitchCommand};
use super::{Conflict, KEY_BYTES_MAX, Mode, Store, Version};
use crate::{NodeId, QuorumError};

/// A hand-in is split into commands of about this size, so that none holds up the log for long.
const CHUNK_BYTES: usize = 128 << 10;
/// Without any hand-in for this many TTLs, or [`STALL_MIN`], a switch is given up.
const STALL_TTLS: u32 = 4;
const STALL_MIN: Duration = Duration::from_secs(5);

/// The mode, and what switches have left behind. Nodes are named.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Consistency {
    pub mode: Mode,
    /// The target of a switch that is under way.
    pub switching_to: Option<Mode>,
    /// The nodes that the switch waits for.
    pub awaited: Vec<String>,
    /// The nodes that a forced switch went ahead without, and that have not returned.
    pub stragglers: Vec<String>,
    /// Oldest first.
    pub conflicts: Vec<Conflict>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SwitchError {
    #[error(
        "the mode was not switched, because {} did not answer and may hold writes that no other \
         node has; start, reconnect or remove it, or go ahead with --force",
        .0.join(", ")
    )]
    Unreachable(Vec<String>),
    #[error("another switch came first; look at the mode, and try again if need be")]
    Overtaken,
    #[error("a strong prefix must have 1 to {KEY_BYTES_MAX} bytes, and no control character")]
    Prefix,
    #[error(
        "at most {PREFIXES_MAX} prefixes can be made strong; name shorter ones that cover them"
    )]
    TooManyPrefixes,
    #[error(transparent)]
    Quorum(#[from] QuorumError),
}

impl Store {
    /// As far as this node knows.
    pub fn mode(&self) -> Mode {
        self.keyspace(|keyspace| keyspace.routing.mode.clone())
    }

    /// As far as this node knows.
    pub fn is_strong_key(&self, key: &str) -> bool {
        self.keyspace(|keyspace| keyspace.routing.mode.is_strong_key(key))
    }

    /// As far as this node knows.
    pub fn consistency(&self) -> Consistency {
        self.keyspace(|Keyspace { routing, switches, .. }| {
            let switch = switches.under_way.as_ref();
            Consistency {
                mode: routing.mode.clone(),
                switching_to: switch.map(|switch| switch.target.clone()),
                awaited: self.names(switch.iter().flat_map(|switch| &switch.awaited)),
                stragglers: self.names(switches.stragglers.keys()),
                conflicts: switches
                    .conflicts
                    .iter()
                    .filter(|it| self.shows(&it.key))
                    .cloned()
                    .collect(),
            }
        })
    }

    /// Waits for conflicts. They are numbered from zero, alike on every node.
    pub async fn conflicts_from(&self, first: u64) -> Vec<(u64, Conflict)> {
        let mut news = self.quorum.switch_news();
        loop {
            let found: Vec<_> = self.keyspace(|Keyspace { switches, .. }| {
                let numbered = (switches.conflicts_dropped..).zip(&switches.conflicts);
                let numbered = numbered.filter(|(_, conflict)| self.shows(&conflict.key));
                numbered.filter(|(n, _)| *n >= first).map(|(n, c)| (n, c.clone())).collect()
            });
            if !found.is_empty() {
                return found;
            } else if news.changed().await.is_err() {
                std::future::pending::<()>().await;
            }
        }
    }

    /// Changes the mode as `change` says, and waits for the end of the switch.
    ///
    /// Making keys strong needs every member, unless `force` is set. Dropping the future, or the
    /// death of this node, leaves the others to finish or abandon the switch.
    pub async fn switch(
        &self,
        change: impl FnOnce(&mut Mode),
        force: bool,
    ) -> Result<Mode, SwitchError> {
        self.quorum.catch_up(self.quorum.patience()).await?;
        let (era, before) =
            self.keyspace(|keyspace| (keyspace.routing.era, keyspace.routing.mode.clone()));
        let mut target = before.clone();
        change(&mut target);
        let is_bad =
            |p: &String| !(1..=KEY_BYTES_MAX).contains(&p.len()) || p.contains(char::is_control);
        if target.strong_prefixes.iter().any(is_bad) {
            return Err(SwitchError::Prefix);
        }
        if target == before && self.keyspace(|keyspace| keyspace.switches.under_way.is_none()) {
            return Ok(target);
        }
        let mut absent = BTreeSet::new();
        if target.gained_over(&before).next().is_some() {
            absent = self.silent_members().await;
        }
        if !absent.is_empty() && !force {
            return Err(SwitchError::Unreachable(self.names(&absent)));
        }
        let (id, mut news) = (self.links.host.random(), self.quorum.switch_news());
        let begin =
            SwitchCommand::Begin { id, era, target: target.clone(), absent, is_forced: force };
        match self.commit(KeyCommand::Switch(begin)).await? {
            None => {
                tracing::info!(mode = %target, prefixes = ?target.strong_prefixes, "a switch began")
            }
            Some(Rejection::TooManyPrefixes) => return Err(SwitchError::TooManyPrefixes),
            Some(_) => return Err(SwitchError::Overtaken),
        }
        let mut awaited = BTreeSet::new();
        while let Some(switch) = self.under_way().filter(|switch| switch.id == id) {
            awaited = switch.awaited;
            let progress = self.links.host.clock.timeout(self.stall() * 2, news.changed());
            let _ = progress.await.ok_or(QuorumError::Unknown)?;
        }
        match self.keyspace(|keyspace| keyspace.routing.era > era) {
            true => Ok(target),
            false => Err(SwitchError::Unreachable(self.names(&awaited))),
        }
    }

    /// Gossip takes a moment to hear a node that has just come back, so it is given that moment.
    async fn silent_members(&self) -> BTreeSet<NodeId> {
        let (mut peers, roster) = (self.peers.clone(), self.links.roster.borrow().clone());
        let members = || roster.members().map(|member| member.id());
        let all_heard = peers.wait_for(|peers| members().all(|id| peers.boot(id).is_some()));
        self.links
            .host
            .clock
            .timeout(self.quorum.timing().gossip() * 6, async { drop(all_heard.await) })
            .await;
        members().filter(|id| *id != self.links.me && peers.borrow().boot(*id).is_none()).collect()
    }

    pub(super) async fn take_part_in_switches(self) {
        let (me, mut news) = (self.links.me, self.quorum.switch_news());
        loop {
            news.mark_unchanged();
            let result = if self.keyspace(|keyspace| keyspace.switches.stragglers.contains_key(&me))
            {
                self.hand_in_late().await
            } else if let Some(switch) =
                self.under_way().filter(|switch| switch.awaited.contains(&me))
            {
                self.hand_in(&switch).await
            } else if news.changed().await.is_ok() {
                continue;
            } else {
                return;
            };
            if result.is_err() {
                self.links.host.clock.sleep(self.quorum.timing().ttl()).await;
            }
        }
    }

    async fn hand_in(&self, switch: &Switch) -> Result<(), QuorumError> {
        // After this, a restart still finds the switch begun, and takes no further eventual write.
        self.eventual.flush().await;
        self.quorum.save_progress().await;
        let me = self.links.me;
        let writes: Vec<(String, Version)> = self.eventual.view(|index, _| {
            // A forced switch may have to do without a write's own node, so it takes every copy.
            let is_due = |(key, version): &(&String, &Version)| {
                switch.target.is_strong_key(key)
                    && (switch.is_forced
                        || index.is_held_for(me, key, version, &self.links.roster.borrow()))
            };
            index
                .live_under("")
                .filter(is_due)
                .map(|(key, version)| (key.clone(), version.clone()))
                .collect()
        });
        let size = |(key, version): &(String, Version)| weight(key, version);
        let command =
            |writes, is_last| SwitchCommand::HandIn { id: switch.id, node: me, writes, is_last };
        self.commit_in_chunks(writes, size, command).await
    }

    async fn hand_in_late(&self) -> Result<(), QuorumError> {
        // Eventual writes since the switch, which may have overtaken ours, come by another way.
        self.links.host.clock.sleep(self.quorum.timing().gossip() * 5).await;
        self.eventual.flush().await;
        self.quorum.save_progress().await;
        let node = self.links.me;
        let (era, writes) = self.eventual.view(|index, keyspace| {
            let last_followed = keyspace.switches.stragglers.get(&node);
            let late = last_followed.map(|routing| index.late_writes(node, routing));
            (
                keyspace.routing.era,
                [late.unwrap_or_default(), index.corrections(node, keyspace)].concat(),
            )
        });
        let known = self.consistency().conflicts;
        let size = |(key, version, _): &(String, Version, bool)| weight(key, version);
        let command = |writes, is_last| SwitchCommand::Late { node, era, writes, is_last };
        self.commit_in_chunks(writes, size, command).await?;
        let now = self.consistency().conflicts;
        let first_new =
            known.last().and_then(|last| now.iter().rposition(|conflict| conflict == last));
        for Conflict { node, key, value } in &now[first_new.map_or(0, |last| last + 1)..] {
            tracing::warn!(node, key, ?value, "a write that missed a forced switch was overtaken");
        }
        Ok(())
    }

    async fn commit_in_chunks<T>(
        &self,
        items: Vec<T>,
        size: impl Fn(&T) -> usize,
        command: impl Fn(Vec<T>, bool) -> SwitchCommand,
    ) -> Result<(), QuorumError> {
        let mut items = items.into_iter().peekable();
        loop {
            let (mut chunk, mut bytes) = (Vec::new(), 0);
            while let Some(item) = items.next_if(|_| bytes < CHUNK_BYTES) {
                bytes += size(&item);
                chunk.push(item);
            }
            let is_last = items.peek().is_none();
            if self.commit(KeyCommand::Switch(command(chunk, is_last))).await?.is_some() || is_last
            {
                return Ok(());
            }
        }
    }

    /// Every node watches, so that a switch ends whoever has died.
    pub(super) async fn end_stalled_switches(self) {
        let (clock, mut news) = (&self.links.host.clock, self.quorum.switch_news());
        loop {
            let switch = self.under_way();
            let patience = if switch.is_some() {
                self.links.host.jittered(self.stall())
            } else {
                Duration::MAX
            };
            match (clock.timeout(patience, news.changed()).await, switch) {
                (None, Some(Switch { id, awaited, .. })) => {
                    tracing::warn!(nodes = ?self.names(&awaited), "a switch has stalled");
                    let _ = self.commit(KeyCommand::Switch(SwitchCommand::GiveUp { id })).await;
                }
                (Some(Err(_)), _) => return,
                _ => {}
            }
        }
    }

    fn under_way(&self) -> Option<Switch> {
        self.keyspace(|keyspace| keyspace.switches.under_way.clone())
    }

    fn stall(&self) -> Duration {
        STALL_MIN.max(self.quorum.timing().ttl() * STALL_TTLS)
    }

    fn names<'a>(&self, nodes: impl IntoIterator<Item = &'a NodeId>) -> Vec<String> {
        let roster = self.links.roster.borrow();
        Vec::from_iter(BTreeSet::from_iter(nodes.into_iter().map(|node| roster.name(*node))))
    }
}

fn weight(key: &str, version: &Version) -> usize {
    32 + key.len() + version.value.as_ref().map_or(0, |value| value.len())
}
