//! What a node says of its readers.

use std::collections::BTreeMap;
use std::time::Duration;

use plantmesh_mesh::host::Mono;
use plantmesh_pubsub::reader::DropCause;
use plantmesh_pubsub::redundancy::{PubSubState, RuntimeStateStore};
use serde::{Deserialize, Serialize};

use super::feed::{AWAITS_KEY_FRAME, Feed, describe_refusal};
use super::group::Group;
use super::inlet::Hearing;
use crate::plant::Redundancy;

/// However long its receive timeout, a reader holds up its node's start for no longer than this.
const FIRST_ATTEMPT_MAX: Duration = Duration::from_secs(5);

/// One reader on one node. The counters run from the node's start.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReaderStatus {
    pub name: String,
    /// `subscriber/group`.
    pub group: String,
    /// A hot standby receives, and so is Operational too.
    pub state: PubSubState,
    /// Whether this node is the one to dispatch.
    pub active: bool,
    /// Why some or all of its tags are Bad, and the cure.
    pub detail: Option<String>,
    /// Why its dispatches fail, or did when it was last active.
    pub dispatch_failure: Option<String>,
    /// DataSetMessages with fields that passed every check.
    pub received: u64,
    /// How often sequence numbers were skipped.
    pub gaps: u64,
    /// Messages whose number was not new.
    pub duplicates: u64,
    /// A datagram that is refused whole counts for every reader of the group.
    pub refused: BTreeMap<DropCause, u64>,
    pub dispatched: u64,
    /// Messages that the receiver will never accept, and that were given up.
    pub rejected: u64,
    /// Messages that the application is not known to have.
    pub backlog: usize,
    /// Messages that left the backlog unconfirmed.
    pub lost: u64,
}

impl Group {
    pub(super) fn report(&self, feed: &Feed, hearing: &Hearing, now: Mono) -> ReaderStatus {
        let (ledger, (state, detail)) = (&feed.ledger, self.condition(feed, hearing, now));
        let of_tags = || {
            let faults = feed.tags.status().detail.filter(|_| state == PubSubState::Operational)?;
            Some(format!("it {faults}; compare the reader's `fields` with the publisher's"))
        };
        let detail = detail.or_else(of_tags);
        let mut refused = ledger.counts.dropped.clone();
        for (cause, count) in &self.refused.dropped {
            *refused.entry(*cause).or_default() += count;
        }
        let duplicates = [DropCause::Duplicate, DropCause::Old].map(|cause| refused.remove(&cause));
        ReaderStatus {
            name: feed.reader.name.clone(),
            group: self.name.clone(),
            state,
            active: self.token().is_some(),
            detail,
            dispatch_failure: self.failure.as_ref().map(|(_, cause)| cause.clone()),
            received: ledger.received,
            gaps: ledger.counts.gaps,
            duplicates: duplicates.into_iter().flatten().sum(),
            refused,
            dispatched: ledger.dispatched,
            rejected: ledger.rejected,
            backlog: ledger.backlog.len(),
            lost: ledger.backlog.lost,
        }
    }

    /// Tells the tags why they are Bad, and the store what state each reader is in. Returns whether
    /// a state or a role has changed. A new cause alone waits until it `may_revise`.
    pub(super) fn announce(
        &mut self,
        hearing: &Hearing,
        may_revise: bool,
        store: &dyn RuntimeStateStore,
        now: Mono,
    ) -> bool {
        let (mut has_news, token) = (false, self.token());
        for index in 0..self.feeds.len() {
            let (state, detail) = self.condition(&self.feeds[index], hearing, now);
            let (feed, condition) = (&mut self.feeds[index], (state, detail.is_some(), self.role));
            let is_news = feed.announced.as_ref() != Some(&condition);
            if let Some(detail) = detail.filter(|_| is_news || may_revise) {
                feed.tags.down(detail);
            }
            if is_news && let Some(token) = token {
                store.set_state(&format!("{}/{}", self.name, feed.reader.name), token, state);
            }
            feed.announced = Some(condition);
            has_news |= is_news;
        }
        has_news
    }

    /// Its state, and why it has no values, once its first attempt has ended.
    fn condition(
        &self,
        feed: &Feed,
        hearing: &Hearing,
        now: Mono,
    ) -> (PubSubState, Option<String>) {
        const STANDS_BY: &str =
            "only the active receives; use `redundancy = \"hot\"` to have the tags on every node";
        let state = feed.state(now);
        let detail = match hearing {
            Hearing::Failed(cause) => return (PubSubState::Error, Some(cause.clone())),
            _ if !self.is_listening() => {
                let is_cold = self.mode == Redundancy::Cold;
                let state = if is_cold { PubSubState::Disabled } else { PubSubState::Paused };
                return (state, Some(STANDS_BY.into()));
            }
            _ if state == PubSubState::Operational => None,
            _ if state == PubSubState::PreOperational
                && now - feed.began_at < FIRST_ATTEMPT_MAX =>
            {
                None
            }
            _ if feed.awaits_key_frame(now) => Some(AWAITS_KEY_FRAME.into()),
            _ => Some(self.describe_silence(feed, hearing, now)),
        };
        (state, detail)
    }

    fn describe_silence(&self, feed: &Feed, hearing: &Hearing, now: Mono) -> String {
        let is_recent = |at: Mono| at > feed.heard_at && now - at < feed.reader.receive_timeout;
        let refusal =
            [feed.refusal, self.refusal].into_iter().flatten().find(|(at, _)| is_recent(*at));
        let (url, reader) = (&self.address.url, &feed.reader);
        match (refusal, hearing) {
            (Some((_, cause)), _) => describe_refusal(cause),
            (None, Hearing::Open(Some(at))) if is_recent(*at) => format!(
                "messages arrive at {url}, but none from writer {} of publisher {}; compare the \
                 reader's ids with those that `plantmesh subscribe` shows",
                reader.writer_id, reader.publisher_id
            ),
            (None, _) => format!(
                "nothing arrives at {url}; check the publisher, the firewall, and the subscriber's \
                 `url` and `interface`"
            ),
        }
    }
}
