//! Certificates that were refused, listed so that an operator on any node can decide.
//!
//! Each node keeps its own offers. A PLC's endpoint has one place, which its newest certificate
//! takes. A client's certificate never takes the place of another.

use std::collections::BTreeMap;
use std::time::Duration;

use plantmesh_mesh::host::Mono;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::certificate::DAY;
use super::{Certificate, Date, Distrust, Kind, OFFERS, Peer, Reason, Table, Trust};
use crate::audit::{self, Action, Audit};

/// For each node. Further ones are refused and audited, but not listed.
pub(super) const CLIENTS_MAX: usize = 32;
pub(super) const CLIENTS_OF_ONE_ADDRESS_MAX: usize = 8;
const PLCS_MAX: usize = 256;
const WRITE_PAUSE: Duration = Duration::from_millis(100);
/// An offer that is not repeated for this long is dropped.
const OFFER_LIFETIME: Duration = DAY;
/// A peer that keeps trying is audited this often.
const AUDIT_PAUSE: Duration = Duration::from_secs(60 * 60);
const AUDITED_MAX: usize = 1024;
const TIDY_PAUSE: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Offer {
    pub node: String,
    pub peer: Peer,
    pub certificate: Certificate,
    pub since: Date,
}

fn limit(kind: Kind) -> usize {
    if kind == Kind::Plc { PLCS_MAX } else { CLIENTS_MAX }
}

fn place(Distrust { peer, certificate, .. }: &Distrust) -> String {
    match peer {
        Peer::Plc { .. } => hex::encode(Sha256::digest(peer.to_string())),
        Peer::Client { .. } => certificate.thumbprint.clone(),
    }
}

/// Refusals that are yet to be audited and listed. When it is full, further ones are dropped.
#[derive(Default)]
pub(super) struct Inbox(BTreeMap<Kind, BTreeMap<String, Distrust>>);

impl Inbox {
    pub fn add(&mut self, distrust: &Distrust) {
        let kind = distrust.peer.kind();
        let waiting = self.0.entry(kind).or_default();
        if waiting.len() < limit(kind) {
            waiting.insert(place(distrust), distrust.clone());
        }
    }
}

impl Table {
    pub(super) fn has_room_for(&self, key: &str, offer: &Offer) -> bool {
        let kind = offer.peer.kind();
        if let Some(listed) = self.offers.get(key) {
            return kind == Kind::Plc && listed.certificate != offer.certificate;
        }
        let own = || self.offers.values().filter(|o| o.node == offer.node && o.peer.kind() == kind);
        own().count() < limit(kind)
            && own().filter(|o| o.peer == offer.peer).count() < CLIENTS_OF_ONE_ADDRESS_MAX
    }
}

impl Trust {
    pub(crate) async fn keep_offers(self, audit: Audit) {
        let (clock, node) = (&self.0.mesh.host().clock, self.0.mesh.me().profile.name.clone());
        let (mut last_offered, mut audited) = (BTreeMap::new(), BTreeMap::new());
        let mut changes = self.changes();
        loop {
            let Inbox(inbox) = std::mem::take(&mut *self.0.inbox.lock());
            for (place, distrust) in inbox.into_values().flatten() {
                let (key, now) = (format!("{OFFERS}{node}/{place}"), clock.now());
                let event = (place, distrust.certificate.thumbprint.clone(), distrust.reason);
                if audited.get(&event).is_none_or(|then| now - *then >= AUDIT_PAUSE) {
                    if audited.len() >= AUDITED_MAX {
                        audited.clear();
                    }
                    audited.insert(event, now);
                    let detail = distrust.to_string();
                    audit.note_refusal(Action::new(audit::STRANGER, "trust-refused", detail));
                }
                last_offered.insert(key.clone(), now);
                let Distrust { reason, peer, certificate, now: since } = distrust;
                let offer = Offer { node: node.clone(), peer, certificate: *certificate, since };
                if reason != Reason::Rejected && self.0.table.borrow().has_room_for(&key, &offer) {
                    // After a failure, the peer's next attempt lists it.
                    let _ = self.put(&key, &offer).await;
                    clock.sleep(WRITE_PAUSE).await;
                }
            }
            self.drop_old_offers(&node, &mut last_offered).await;
            clock.sleep(WRITE_PAUSE).await;
            tokio::select! {
                biased;
                () = self.0.refused.notified() => {}
                () = changes.next() => {}
                () = clock.sleep(TIDY_PAUSE) => {}
            }
        }
    }

    async fn drop_old_offers(&self, node: &str, last_offered: &mut BTreeMap<String, Mono>) {
        let (now, date) = (self.0.mesh.host().clock.now(), self.now());
        let roster = self.0.mesh.roster().borrow().clone();
        let mut old = Vec::new();
        {
            let table = self.0.table.borrow();
            last_offered.retain(|key, _| table.offers.contains_key(key));
            for (key, offer) in &table.offers {
                let refusal = table.refusal(offer.peer.kind(), &offer.certificate, date);
                // Only the node that refused it knows whether its clock still would.
                let is_over = offer.node == node
                    && (matches!(refusal, None | Some(Reason::Rejected))
                        || now - *last_offered.entry(key.clone()).or_insert(now) > OFFER_LIFETIME);
                if is_over || roster.named(&offer.node).is_none() {
                    old.push(key.clone());
                }
            }
        }
        for key in old {
            if self.delete(&key).await.is_err() {
                return;
            }
        }
    }
}
