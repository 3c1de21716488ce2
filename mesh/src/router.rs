//! Hands each message from the network to the part of the node that it is for.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use crate::documents::Documents;
use crate::host::{Endpoint, Lane, Mono};
use crate::lease::Leases;
use crate::links::Links;
use crate::membership::Admission;
use crate::membership::gossip::Gossip;
use crate::quorum::{Command, Quorum, Reply};
use crate::wire::{self, Message, Request, Response};
use crate::{Enrolment, JoinRefusal, JoinRequest, MeshId, NodeId, PublicKey, Timing};

/// Further refusals are neither logged nor shown until some of these have aged out.
const REFUSALS_MAX: usize = 16;
const REFUSAL_SHOWN_FOR: Duration = Duration::from_secs(20);
const ADMISSION_PATIENCE: Duration = Duration::from_secs(5);

pub(crate) struct Router {
    pub mesh: MeshId,
    pub timing: Timing,
    pub boot: u64,
    pub links: Arc<Links>,
    pub gossip: Gossip,
    pub documents: Documents,
    pub quorum: Quorum,
    pub leases: Leases,
    /// Each reason, with when it last applied.
    pub refusals: Mutex<BTreeMap<String, Mono>>,
}

impl Router {
    pub fn recent_refusals(&self) -> Vec<String> {
        let now = self.links.host.clock.now();
        let mut refusals = self.refusals.lock();
        refusals.retain(|_, last| now - *last < REFUSAL_SHOWN_FOR);
        refusals.keys().cloned().collect()
    }
}

impl Endpoint for Router {
    fn mesh(&self) -> MeshId {
        self.mesh
    }

    fn member_with_key(&self, key: &PublicKey) -> Option<NodeId> {
        self.links.roster.borrow().get(key.id()).filter(|member| member.key == *key).map(|m| m.id())
    }

    fn receive(&self, from: NodeId, message: &[u8]) {
        match wire::decode(message) {
            Ok(Message::Support(message)) => self.leases.receive(from, message),
            Ok(Message::Gossip(message)) => self.gossip.receive(from, message),
            Ok(Message::Changes(batch)) => self.documents.receive(from, batch),
            Ok(Message::Request { id, body: Request::Quorum(request) }) => {
                let quorum = self.quorum.clone();
                let work = async move { Response::Quorum(quorum.serve(request).await) };
                self.links.serve(from, id, Lane::Control, work);
            }
            Ok(Message::Request { id, body: Request::Pull(summary) }) => {
                let documents = self.documents.clone();
                let work = async move { Response::Changes(documents.missing_from(&summary)) };
                self.links.serve(from, id, Lane::Background, work);
            }
            Ok(Message::Response { id, body }) => self.links.responded(from, id, body),
            Err(error) => tracing::debug!(%from, %error, "dropped a malformed message"),
        }
    }

    fn admit(
        &self,
        key: PublicKey,
        request: JoinRequest,
    ) -> BoxFuture<'static, Result<Enrolment, JoinRefusal>> {
        let (mesh, timing, quorum) = (self.mesh, self.timing, self.quorum.clone());
        let name = request.profile.name.clone();
        let is_valid = request.profile.validate();
        let now = self.links.host.clock.now();
        let admission = Admission::new(key, request, (self.links.me, self.boot), now);
        Box::pin(async move {
            is_valid.map_err(JoinRefusal::Profile)?;
            quorum.catch_up(ADMISSION_PATIENCE).await.map_err(|_| JoinRefusal::NoQuorum)?;
            // A stranger who guesses must not be able to make the mesh write.
            if !quorum.read(|state| state.invitations.knows(&admission)) {
                return Err(JoinRefusal::Unknown);
            }
            match quorum.commit(Command::Admit(admission), ADMISSION_PATIENCE).await {
                Ok(Reply::Admitted(result)) => result?,
                _ => return Err(JoinRefusal::NoQuorum),
            }
            tracing::info!(node = %name, "a node joined");
            let roster = quorum.read(|state| state.roster.clone());
            Ok(Enrolment { mesh, timing, me: key.id(), roster })
        })
    }

    fn refused(&self, address: SocketAddr, reason: String) {
        let known = self.recent_refusals();
        let is_new = !known.contains(&reason);
        if is_new && known.len() >= REFUSALS_MAX {
            return;
        }
        if is_new {
            tracing::warn!(%address, "{reason}");
        }
        self.refusals.lock().insert(reason, self.links.host.clock.now());
    }
}
