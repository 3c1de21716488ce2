//! Which sources count against this node. Its service level and its streams both go by this.
//!
//! Nodes notice that a PLC has gone, or is back, at different instants. Clients and streams must not
//! move for that, and must not return to a link that keeps failing.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use plantmesh_mesh::host::Mono;

use crate::fleet::Heartbeat;
use crate::report::{SourceState, SourceStatus};
use crate::tags::QUIET_LIMIT;

/// When a PLC fails for everyone, the others notice within this time.
pub(crate) const NOTICE: Duration = Duration::from_millis(750);
/// When a PLC returns or is new, every node that can reach it connects within this time.
const CATCH_UP: Duration = Duration::from_secs(4);
/// How long a link that failed here alone must work before it is trusted. Each loss doubles it.
/// It outlasts the time in which a silent link is noticed.
const PROBATION_MIN: Duration = QUIET_LIMIT.saturating_mul(2);
const PROBATION_MAX: Duration = Duration::from_secs(16);
/// From this many losses on, even those shorter than [`NOTICE`] count.
const LOSSES_FLAPPING: u32 = 3;
const LOSSES_FORGOTTEN_AFTER: Duration = Duration::from_secs(60);

/// Sets of source names.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Shortfall {
    /// Not read here.
    pub unread: BTreeSet<String>,
    /// On probation here.
    pub unsteady: BTreeSet<String>,
    /// Those of either kind that count against this node.
    pub missing: BTreeSet<String>,
}

impl Shortfall {
    /// Not read here, and that is this node's own fault.
    pub fn lost(&self) -> impl Iterator<Item = &String> {
        self.missing.intersection(&self.unread)
    }
}

/// What the running nodes of a cell say of their sources.
pub(crate) struct Cell<'a> {
    pub own: &'a [SourceStatus],
    pub peers: Vec<&'a Heartbeat>,
    /// Some peer may be running whose heartbeat has yet to arrive.
    pub awaits_peer: bool,
}

impl Cell<'_> {
    /// A node does not read a PLC that gives it under half the share of tags that another has.
    pub fn is_read(&self, sources: &[SourceStatus], name: &str) -> bool {
        let own = share(sources, name);
        let mut all = self.peers.iter().map(|peer| &peer.sources[..]).chain([self.own]);
        own > 0.0 && all.all(|other| share(other, name) <= own * 2.0)
    }

    fn here(&self, source: &SourceStatus) -> Here {
        match source.state {
            SourceState::Connecting => Here::Trying,
            SourceState::Down => Here::Down,
            SourceState::Connected if self.is_read(self.own, &source.name) => Here::Read,
            SourceState::Connected => Here::FewTags,
        }
    }

    fn elsewhere(&self, SourceStatus { name, is_reader, .. }: &SourceStatus) -> Elsewhere {
        let readers = || self.peers.iter().filter(|peer| self.is_read(&peer.sources, name));
        let states = || self.peers.iter().filter_map(|peer| Some(find(&peer.sources, name)?.state));
        if readers().next().is_some() {
            Elsewhere::Read { is_steady: readers().any(|peer| !peer.unsteady.contains(name)) }
        } else if self.peers.is_empty() {
            // A publisher may well be silent, and that is no fault of the only node to listen.
            if *is_reader { Elsewhere::Down } else { Elsewhere::Unheard }
        } else if self.awaits_peer
            || states().next().is_none()
            || states().any(|state| state == SourceState::Connecting)
        {
            Elsewhere::Undecided
        } else {
            Elsewhere::Down
        }
    }
}

/// A node lists its sources in the order of their names.
fn find<'a>(sources: &'a [SourceStatus], name: &str) -> Option<&'a SourceStatus> {
    sources.get(sources.binary_search_by(|source| source.name.as_str().cmp(name)).ok()?)
}

/// How much of a source a node gets, from 0 to 1.
fn share(sources: &[SourceStatus], name: &str) -> f64 {
    match find(sources, name).filter(|source| source.state == SourceState::Connected) {
        None => 0.0,
        Some(source) if source.tags_requested == 0 => 1.0,
        Some(source) => f64::from(source.tags_accepted) / f64::from(source.tags_requested),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Here {
    /// The first attempt has not ended.
    Trying,
    Down,
    FewTags,
    Read,
}

#[derive(Clone, Copy, PartialEq)]
enum Elsewhere {
    Unheard,
    Undecided,
    Down,
    Read { is_steady: bool },
}

/// The recent past of this node's link to each source.
#[derive(Default)]
pub(crate) struct Links(BTreeMap<String, Link>);

impl Links {
    /// Whether the peers can matter, which saves reading their heartbeats when all is well.
    pub fn needs_peers(&self, now: Mono, own: &[SourceStatus]) -> bool {
        own.iter().any(|source| share(own, &source.name) < 0.5)
            || self.0.values().any(|link| link.outage.is_some() || link.is_unsteady(now))
    }

    /// Call it at each change, and when it is [`due`](Links::due). While the node `is_starting`, a
    /// new source counts against it from the first instant.
    pub fn observe(&mut self, now: Mono, cell: &Cell, is_starting: bool) -> Shortfall {
        self.0.retain(|name, _| find(cell.own, name).is_some());
        let mut shortfall = Shortfall::default();
        for source in cell.own {
            let (name, here) = (&source.name, cell.here(source));
            let link = self.0.entry(name.clone()).or_insert_with(|| Link::new(is_starting));
            let is_missing = link.observe(now, here, cell.elsewhere(source));
            shortfall.missing.extend(is_missing.then(|| name.clone()));
            shortfall.unread.extend((here != Here::Read).then(|| name.clone()));
            shortfall.unsteady.extend(link.is_unsteady(now).then(|| name.clone()));
        }
        shortfall
    }

    pub fn due(&self, now: Mono) -> Mono {
        let times = self.0.values().flat_map(|link| [link.steady_at, link.counts_at()]);
        times.flatten().filter(|time| *time > now).min().unwrap_or(Mono::NEVER)
    }
}

struct Link {
    outage: Option<Outage>,
    /// Recent outages that were this node's alone, and when the last one ended.
    losses: Option<(u32, Mono)>,
    steady_at: Option<Mono>,
}

#[derive(Default)]
struct Outage {
    /// The source is new or changed, so nothing has failed.
    is_first: bool,
    /// At some time no node may have read the source.
    is_shared: bool,
    counts_at: Option<Mono>,
    counts: bool,
}

impl Link {
    fn new(counts: bool) -> Link {
        let outage = Outage { is_first: true, counts, ..Outage::default() };
        Link { outage: Some(outage), losses: None, steady_at: None }
    }

    fn is_unsteady(&self, now: Mono) -> bool {
        self.steady_at.is_some_and(|steady_at| now < steady_at)
    }

    fn counts_at(&self) -> Option<Mono> {
        self.outage.as_ref()?.counts_at
    }

    /// Whether the source counts against this node.
    fn observe(&mut self, now: Mono, here: Here, elsewhere: Elsewhere) -> bool {
        if here == Here::Read {
            self.recover(now);
            return self.is_unsteady(now) && elsewhere == Elsewhere::Read { is_steady: true };
        }
        let counts = self.is_unsteady(now);
        let outage = self.outage.get_or_insert(Outage { counts, ..Outage::default() });
        outage.is_first |= here == Here::Trying;
        // News of bad tags is not hurried, so the peers may have them too.
        outage.is_shared |= here == Here::FewTags;
        match elsewhere {
            Elsewhere::Unheard => outage.counts |= here != Here::Trying,
            Elsewhere::Undecided => (outage.is_shared, outage.counts_at) = (true, None),
            Elsewhere::Down => {
                (outage.is_shared, outage.counts_at, outage.counts) = (true, None, false);
            }
            Elsewhere::Read { .. } => {
                let grace = if outage.is_first || outage.is_shared { CATCH_UP } else { NOTICE };
                outage.counts |= now >= *outage.counts_at.get_or_insert(now + grace);
            }
        }
        outage.counts
    }

    fn recover(&mut self, now: Mono) {
        let is_loss = |outage: &Outage| !outage.is_first && (outage.counts || !outage.is_shared);
        let Some(outage) = self.outage.take().filter(is_loss) else { return };
        let recent = self.losses.filter(|(_, last)| now - *last < LOSSES_FORGOTTEN_AFTER);
        let earlier = recent.map_or(0, |(count, _)| count);
        self.losses = Some((earlier.saturating_add(1), now));
        if outage.counts || earlier >= LOSSES_FLAPPING - 1 {
            let probation = PROBATION_MIN.saturating_mul(2u32.saturating_pow(earlier));
            self.steady_at = Some(now + probation.min(PROBATION_MAX));
        }
    }
}

#[cfg(test)]
mod tests;
