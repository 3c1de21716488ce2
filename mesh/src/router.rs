//! The node's door: lets peers in or turns them away, and hands each message to its part.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::TryFutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::{Notify, broadcast, watch};

use crate::host::{Caller, Endpoint, Greeting, Lane, Mono, Refusal};
use crate::incident::{self, Incident};
use crate::membership::sentry::Sentry;
use crate::membership::{Admission, MemberCommand};
use crate::mesh::{BANISHED_KEY, Parts};
use crate::quorum::Reply;
use crate::storage::PEERS_KEY;
use crate::store::Eventual;
use crate::wire::{self, Message, Request, Response};
use crate::{Enrolment, JoinRefusal, JoinRequest, Member, MeshId, NodeId, PublicKey};

/// Further warnings are neither logged nor shown until some of these have aged out.
const WARNINGS_MAX: usize = 32;
const REFUSAL_SHOWN_FOR: Duration = Duration::from_secs(20);
/// A quarantined node stops calling, so the warning must outlast it. Removing the node ends it.
const QUARANTINE_SHOWN_FOR: Duration = Duration::from_hours(24);
/// A peer's progress is saved this much later, so that a busy peer costs one write in this time.
const REMEMBER_AFTER: Duration = Duration::from_secs(1);
/// Of the name that a stranger gives itself.
const NAME_CHARS_SHOWN: usize = 64;

pub(crate) struct Router {
    parts: Arc<Parts>,
    greeting: Greeting,
    sentry: Mutex<Sentry>,
    has_news_of_peers: Notify,
    /// Each with when it ends, and the member that it is about.
    warnings: Mutex<BTreeMap<String, (Mono, Option<NodeId>)>>,
    /// Those of the warnings that tell of a quarantine, or of a stranger in a member's place.
    pub quarantines: watch::Sender<Vec<String>>,
    pub incidents: broadcast::Sender<Incident>,
    is_banished: AtomicBool,
}

impl Router {
    pub fn start(parts: Arc<Parts>, greeting: Greeting, sentry: Sentry) -> Arc<Router> {
        let (has_news_of_peers, warnings, quarantines, is_banished) = Default::default();
        let sentry = Mutex::new(sentry);
        let router = Arc::new(Router {
            parts,
            greeting,
            sentry,
            has_news_of_peers,
            warnings,
            quarantines,
            incidents: incident::channel(),
            is_banished,
        });
        router.parts.links.host.spawn(Lane::Background, router.clone().remember_peers());
        router.parts.links.host.spawn(Lane::Background, router.clone().leave_when_removed());
        router
    }

    pub fn mesh(&self) -> MeshId {
        self.greeting.mesh
    }

    pub fn warnings(&self) -> Vec<String> {
        let (now, roster) =
            (self.parts.links.host.clock.now(), self.parts.links.roster.borrow().clone());
        let mut warnings = self.warnings.lock();
        warnings.retain(|_, (ends, about)| {
            now < *ends && about.is_none_or(|id| roster.get(id).is_some())
        });
        self.quarantines.send_if_modified(|quarantines| {
            quarantines.extract_if(.., |text| !warnings.contains_key(text)).count() > 0
        });
        warnings.keys().cloned().collect()
    }

    /// Call it before the warning is given.
    fn report_if_new(&self, warning: &String, incident: impl FnOnce(String) -> Incident) {
        if !self.warnings().contains(warning) {
            let _ = self.incidents.send(incident(warning.clone()));
        }
    }

    fn quarantine(&self, node: NodeId, text: String) {
        self.report_if_new(&text, |text| Incident::Quarantined { node, text });
        self.warn_of_quarantine(text, QUARANTINE_SHOWN_FOR, node);
    }

    fn warn_of_quarantine(&self, text: String, shown_for: Duration, node: NodeId) {
        self.warn(text.clone(), shown_for, Some(node));
        if self.warnings().contains(&text) && !self.quarantines.borrow().contains(&text) {
            self.quarantines.send_modify(|quarantines| quarantines.push(text));
        }
    }

    fn warn(&self, text: String, shown_for: Duration, about: Option<NodeId>) {
        let known = self.warnings();
        let is_new = !known.contains(&text);
        // Strangers can fill the list, and must not crowd out what is said of members.
        if is_new && known.len() >= WARNINGS_MAX * if about.is_some() { 2 } else { 1 } {
            return;
        }
        if is_new {
            tracing::warn!("{text}");
        }
        self.warnings.lock().insert(text, (self.parts.links.host.clock.now() + shown_for, about));
    }

    async fn remember_peers(self: Arc<Self>) {
        loop {
            self.has_news_of_peers.notified().await;
            let roster = self.parts.links.roster.borrow().clone();
            {
                let mut sentry = self.sentry.lock();
                sentry.keep(|node| roster.get(node).is_some());
                self.parts.storage.put(PEERS_KEY, &sentry.known);
            }
            self.parts.links.host.clock.sleep(REMEMBER_AFTER).await;
        }
    }

    async fn leave_when_removed(self: Arc<Self>) {
        let (me, mut roster) = (self.parts.links.me, self.parts.links.roster.clone());
        if roster.wait_for(|roster| roster.has_lost(me)).await.is_ok() {
            self.banish("the quorum", Refusal::Removed);
        }
    }

    /// Stops taking part at once and for good, even with peers that would still let this node in.
    fn banish(&self, by: &str, refusal: Refusal) {
        if self.is_banished.swap(true, Ordering::SeqCst) {
            return;
        }
        let name = &self.parts.name;
        let text = match refusal {
            Refusal::Removed => format!(
                "this node has been removed from the mesh, says {by}; to use this machine again, \
                 join from an empty data directory"
            ),
            _ => format!(
                "this node is quarantined: {by} found that {refusal}. It could vote twice or reuse \
                 sequence numbers, so it must not run. Unless the real {name} is running, join \
                 from an empty data directory with `plantmesh join TOKEN --replace {name}`"
            ),
        };
        let (host, saved) =
            (self.parts.links.host.clone(), self.parts.storage.put(BANISHED_KEY, &text));
        self.parts.links.host.spawn(Lane::Control, async move {
            host.clock.timeout(Duration::from_secs(1), saved.wait()).await;
            host.fail(text);
        });
    }

    fn dispatch(&self, from: NodeId, message: Message) {
        let parts = &self.parts;
        match message {
            Message::Support(message) => parts.leases.receive(from, message),
            Message::Gossip(message) => parts.gossip.receive(from, message),
            Message::Changes(batch) => parts.documents.receive(from, batch),
            Message::ChangesUnderWay { bytes } => parts.documents.expect(from, bytes),
            Message::Request { body: Request::Quorum(request), .. }
                if !parts.quorum.is_well_formed(from, &request) =>
            {
                parts.links.drop_malformed(from, "a Raft request");
            }
            Message::Request { id, body: Request::Quorum(request) } => {
                let quorum = parts.quorum.clone();
                let work = async move { Response::Quorum(quorum.serve(request).await) };
                parts.links.serve(from, id, Lane::Control, work);
            }
            Message::Request { id, body: Request::Pull(summary) } => {
                let documents = parts.documents.clone();
                let work = async move { Response::Changes(documents.answer(from, &summary)) };
                parts.links.serve(from, id, Lane::Background, work);
            }
            Message::Request { id, body: Request::Roster } => {
                let roster = parts.links.roster.borrow().clone();
                parts.links.serve(from, id, Lane::Background, async { Response::Roster(roster) });
            }
            Message::Request { id, body: Request::Vitals } => {
                let work = crate::vitals::own(parts.clone());
                parts
                    .links
                    .serve(from, id, Lane::Background, async { Response::Vitals(work.await) });
            }
            Message::Response { id, body } => parts.links.responded(from, id, body),
        }
    }

    fn judge(&self, key: &PublicKey, greeting: &Greeting) -> Result<Caller, Refusal> {
        let (node, links) = (key.id(), &self.parts.links);
        let roster = links.roster.borrow().clone();
        if greeting.mesh != self.mesh() {
            return Err(Refusal::OtherMesh);
        } else if self.is_banished.load(Ordering::SeqCst) || node == links.me {
            return Err(Refusal::NotYet);
        } else if roster.has_lost(node) {
            return Err(Refusal::Removed);
        } else if roster.get(node).is_none_or(|member| member.key != *key) {
            return Err(Refusal::NotYet);
        }
        let recently = self.parts.timing.gossip() * 3 / 2;
        let caller =
            self.sentry.lock().judge(links.host.clock.now(), node, &greeting.lineage, recently)?;
        self.has_news_of_peers.notify_one();
        Ok(caller)
    }
}

impl Endpoint for Router {
    fn greeting(&self) -> Greeting {
        self.greeting.clone()
    }

    fn greet(
        &self,
        key: &PublicKey,
        address: &str,
        greeting: &Greeting,
    ) -> Result<Caller, Refusal> {
        let verdict = self.judge(key, greeting);
        let name = self.parts.links.roster.borrow().name(key.id());
        match verdict {
            Ok(_) | Err(Refusal::NotYet) => {}
            Err(refusal @ Refusal::WentBack) => {
                let text = format!(
                    "Node {name} at {address} is quarantined: {refusal}. Unless the real {name} is \
                     running, empty its data directory and `plantmesh join TOKEN --replace {name}`."
                );
                self.quarantine(key.id(), text);
            }
            Err(Refusal::SecondCopy) => {
                let text = format!(
                    "A second copy of node {name}, at {address}, is quarantined. Delete that data \
                     directory, and join its machine as a node of its own."
                );
                self.quarantine(key.id(), text);
            }
            Err(refusal) => {
                let text = format!("Refused a call from {address}: {refusal}.");
                self.report_if_new(&text, Incident::PeerRefused);
                self.warn(text, REFUSAL_SHOWN_FOR, None);
            }
        }
        verdict
    }

    fn turned_away(&self, by: &Member, refusal: Refusal) {
        let (name, address) = (&by.profile.name, &by.profile.address);
        if refusal.is_final() {
            self.banish(&format!("node {name}"), refusal);
        } else if refusal != Refusal::NotYet {
            let text = format!("Node {name} at {address} refused this one: {refusal}.");
            self.warn(text, REFUSAL_SHOWN_FOR, Some(by.id()));
        }
    }

    fn found_stranger(&self, instead_of: &Member, address: &str) {
        let name = &instead_of.profile.name;
        let roster = self.parts.links.roster.borrow().clone();
        let shares = |m: &&Member| {
            m.id() != instead_of.id() && m.profile.address == instead_of.profile.address
        };
        if let Some(Member { profile: other, .. }) = roster.members().find(shares) {
            let text = format!(
                "Nodes {name} and {} both advertise {}. Give one its own address, with `plantmesh \
                 config set advertise`, and restart it.",
                other.name, other.address
            );
            return self.warn_of_quarantine(text, REFUSAL_SHOWN_FOR, instead_of.id());
        }
        let text = format!(
            "Refused the node at {address}: it is not {name}, but belongs to another mesh or was \
             wiped and set up again. Give it an address of its own and start {name}, or empty its \
             data directory and `plantmesh join TOKEN --replace {name}`."
        );
        self.report_if_new(&text, Incident::PeerRefused);
        self.warn_of_quarantine(text, REFUSAL_SHOWN_FOR, instead_of.id());
    }

    fn receive(&self, from: Caller, message: &[u8]) -> bool {
        let links = &self.parts.links;
        if self.is_banished.load(Ordering::SeqCst) || links.roster.borrow().get(from.node).is_none()
        {
            return false;
        }
        match wire::decode::<(u64, Message)>(message) {
            Ok((commits, message)) => {
                let (is_first, heard) = {
                    let mut sentry = self.sentry.lock();
                    (sentry.awaits(from.node), sentry.hear(links.host.clock.now(), from, commits))
                };
                let Some(is_news) = heard else { return false };
                if is_first {
                    links.resend_to(from.node);
                }
                if is_news {
                    self.has_news_of_peers.notify_one();
                }
                self.dispatch(from.node, message);
            }
            Err(error) => links.drop_malformed(from.node, &error.to_string()),
        }
        true
    }

    fn receive_oversized(&self, from: Caller) {
        self.parts.links.drop_malformed(from.node, "it is too long");
    }

    fn admit(
        &self,
        key: PublicKey,
        mut request: JoinRequest,
    ) -> BoxFuture<'static, Result<Enrolment, JoinRefusal>> {
        request.newcomer.key = key;
        let (name, incidents) = (request.newcomer.profile.name.clone(), self.incidents.clone());
        Box::pin(admit(self.parts.clone(), self.mesh(), request).inspect_err(move |refusal| {
            let name = name.chars().take(NAME_CHARS_SHOWN).collect();
            let _ = incidents.send(Incident::JoinRefused { name, cause: refusal.to_string() });
        }))
    }
}

async fn admit(
    parts: Arc<Parts>,
    mesh: MeshId,
    request: JoinRequest,
) -> Result<Enrolment, JoinRefusal> {
    let Parts { links, quorum, .. } = &*parts;
    request.newcomer.profile.validate().map_err(JoinRefusal::Profile)?;
    let (me, name, is_replacement) =
        (request.newcomer.id(), request.newcomer.profile.name.clone(), request.is_replacement);
    let mut admission = Admission::new(request, (links.me, parts.boot), links.host.clock.now());
    quorum.catch_up(quorum.patience() * 2).await.map_err(|_| JoinRefusal::NoQuorum)?;
    // A stranger who guesses must not be able to make the mesh write.
    if !quorum.read(|state| state.invitations.knows(&admission)) {
        return Err(JoinRefusal::Unknown);
    }
    if is_replacement {
        let old = links.roster.borrow().named(&name).map(Member::id);
        let old = old.ok_or_else(|| JoinRefusal::NothingToReplace(name.clone()))?;
        if old != me {
            // Gossip takes a moment to miss a node that has only just stopped.
            let mut peers = parts.gossip.peers.clone();
            let is_dead = async { peers.wait_for(|peers| peers.is_dead(old)).await.is_ok() };
            let is_dead = links.host.clock.timeout(quorum.patience() * 2, is_dead).await;
            is_dead.ok_or_else(|| JoinRefusal::StillAlive(name.clone()))?;
            admission.replaced = Some((old, parts.documents.position(&Eventual::shelf(old))));
        }
    }
    match quorum.commit(MemberCommand::Admit(admission).into()).await {
        Ok(Reply::Admitted(result)) => (*result)?,
        _ => return Err(JoinRefusal::NoQuorum),
    }
    tracing::info!(node = %name, "a node joined");
    let roster = quorum.read(|state| state.roster.clone());
    // A stuck disk keeps this node from applying the admission. The newcomer may ask again.
    roster.get(me).ok_or(JoinRefusal::NoQuorum)?;
    Ok(Enrolment { mesh, me, roster })
}
