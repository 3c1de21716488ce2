//! A voter's memory of the promises it has made. Nothing here touches the disk.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::EpochId;
use crate::NodeId;
use crate::host::Mono;
use crate::planted::Bug;

const EPOCHS_PER_NODE_MAX: usize = 4;

/// A voter's latest promise to an epoch, on the voter's own clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Promise {
    Live { left: Duration },
    RanOut { ago: Duration },
}

/// One voter's promises, which it keeps in memory only.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Voter {
    booted: Mono,
    heard: BTreeMap<NodeId, Heard>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Heard {
    /// Least recently heard first.
    epochs: Vec<(EpochId, Mono)>,
    /// Every epoch that is not listed counts as heard at this time.
    forgotten: Mono,
}

impl Voter {
    pub fn new(booted: Mono) -> Voter {
        Voter { booted, heard: BTreeMap::new() }
    }

    /// A heartbeat has arrived, and is promised one TTL from now.
    pub fn promise(&mut self, now: Mono, epoch: EpochId) {
        let heard = self.heard.entry(epoch.node).or_default();
        heard.epochs.retain(|(id, _)| *id != epoch);
        heard.epochs.push((epoch, now));
        if heard.epochs.len() > EPOCHS_PER_NODE_MAX {
            heard.forgotten = heard.epochs.remove(0).1;
        }
    }

    pub fn answer(&self, now: Mono, epoch: EpochId, ttl: Duration) -> Promise {
        let heard = self.heard.get(&epoch.node).map(|heard| {
            let listed = heard.epochs.iter().find(|(id, _)| *id == epoch);
            listed.map_or(heard.forgotten, |(_, at)| *at)
        });
        if heard.is_none() && Bug::BootForgetsPromises.is_planted() {
            return Promise::RanOut { ago: Duration::MAX };
        }
        // Rule 3: this voter may have promised anything just before it restarted.
        let ends = heard.unwrap_or_default().max(self.booted) + ttl;
        if now < ends {
            Promise::Live { left: ends - now }
        } else {
            Promise::RanOut { ago: now - ends }
        }
    }
}
