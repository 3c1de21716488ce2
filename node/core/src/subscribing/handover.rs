//! An active that lacks a stretch of messages passes its lease to a standby that has them.

use futures_util::future::select_all;

use super::REVIEW_PERIOD;
use crate::publishing::Motive;
use crate::{Node, fleet};

impl Node {
    pub(crate) async fn yield_to_fuller_backlogs(self) {
        let mut shown = self.running.subscribers.shown.subscribe();
        while shown.wait_for(|it| it.readers.iter().any(|reader| reader.active)).await.is_ok() {
            let (mut heartbeats, peers) = (fleet::watch(&self.mesh), self.cell_peers());
            self.running.yield_groups(Motive::Backlog, |lease, role, _| {
                let fuller = peers.iter().find(|(_, peer)| {
                    peer.stands_by_for(lease)
                        && !peer.could_not_send(lease)
                        && role.token.is_some_and(|token| peer.outages_held.contains(&token))
                });
                fuller.map(|(id, _)| *id)
            });
            self.mesh.host().clock.sleep(REVIEW_PERIOD).await;
            if !heartbeats.is_empty() {
                _ = select_all(heartbeats.iter_mut().map(|it| Box::pin(it.changed()))).await;
            }
        }
    }
}
