//! The mesh's quorum as a [`LeaseStore`]. Replicas go by their nodes' names.

mod solo;

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use plantmesh_mesh::Mesh;
use plantmesh_mesh::lease::{self, Tenure};
use plantmesh_pubsub::redundancy::{Candidacy, Claim, Denied, Lease, LeaseStore, Origin, Wait};
use sha2::{Digest, Sha256};
pub(super) use solo::{Rivals, SoloLeases};

pub(super) struct QuorumLeases(pub Mesh);

impl LeaseStore for QuorumLeases {
    fn acquire(&self, key: &str, claims: &[Claim]) -> Box<dyn Candidacy> {
        let claims =
            claims.iter().map(|it| lease::Claim { name: it.name.clone(), block: it.block });
        let candidacy = self.0.leases().request(key.to_owned(), claims.collect());
        Box::new(Request { mesh: self.0.clone(), candidacy })
    }

    fn acting_token(&self, key: &str) -> Option<u64> {
        self.0.leases().acting_token(key)
    }
}

struct Request {
    mesh: Mesh,
    candidacy: lease::Candidacy,
}

impl Candidacy for Request {
    fn won(&self) -> Wait<'_, Box<dyn Lease>> {
        Box::pin(async { Box::new(Held::new(&self.mesh, self.candidacy.won().await)) as _ })
    }
}

/// A wait that is kept from one interval to the next.
type Kept<T> = Pin<Box<dyn Future<Output = T> + Send + Sync>>;

struct Held {
    mesh: Mesh,
    tenure: Tenure,
    prefix_offset: u32,
    /// `None` once the tenure has ended.
    ending: Option<Kept<()>>,
}

impl Held {
    fn new(mesh: &Mesh, tenure: Tenure) -> Held {
        // Two meshes, or two generations of one, may get the same keys from an outside service.
        let hash =
            Sha256::new_with_prefix(mesh.id().0).chain_update(tenure.generation().to_le_bytes());
        let [a, b, c, d, ..]: [u8; 32] = hash.finalize().into();
        let ending = Some(Box::pin(tenure.ended()) as _);
        Held { mesh: mesh.clone(), tenure, ending, prefix_offset: u32::from_le_bytes([a, b, c, d]) }
    }
}

impl Lease for Held {
    fn token(&self) -> u64 {
        self.tenure.token()
    }

    fn origin(&self) -> Origin {
        let name = |node| self.mesh.roster().borrow().name(node);
        match self.tenure.origin() {
            lease::Origin::Free => Origin::Free,
            lease::Origin::TakenFrom(node) => Origin::TakenFrom(name(node)),
            lease::Origin::HandedOverBy(node) if node == self.mesh.me().id() => Origin::Kept,
            lease::Origin::HandedOverBy(node) => Origin::HandedOverBy(name(node)),
        }
    }

    /// A holder in mode none that did not say how far it came may have gone past its ceiling.
    fn skipped(&self, claim: usize) -> u64 {
        let lease::Grant { claim, skipped, .. } = &self.tenure.grants()[claim];
        let table = self.mesh.leases().table();
        let follows_solo =
            table.borrow().former_claimant(&claim.name).and_then(solo::parse).is_some();
        if follows_solo && *skipped > 0 { u64::MAX } else { *skipped }
    }

    fn next(&self, claim: usize) -> u64 {
        self.tenure.next(claim)
    }

    /// The token would not do: publishers under one lease may share a key, but not a counter.
    fn nonce_prefix(&self, claim: usize) -> [u8; 4] {
        (self.tenure.grants()[claim].serial as u32).wrapping_add(self.prefix_offset).to_le_bytes()
    }

    fn reserve(&mut self, claims: &[usize]) -> Result<(), Denied> {
        self.tenure.authorise(claims).map_err(|denied| match denied {
            lease::Denied::NoSupport => Denied::NoSupport,
            lease::Denied::NumbersExhausted => Denied::NumbersExhausted,
        })
    }

    fn remaining(&self) -> Option<Duration> {
        self.tenure.valid_until().map(|until| until - self.mesh.host().clock.now())
    }

    fn poll_ended(&mut self, context: &mut Context) -> Poll<()> {
        if let Some(ending) = &mut self.ending {
            ready!(ending.as_mut().poll(context));
            self.ending = None;
        }
        Poll::Ready(())
    }

    fn release(self: Box<Self>, successor: Option<&str>) {
        let roster = self.mesh.roster().borrow().clone();
        if let Some(successor) = successor.and_then(|name| roster.named(name)) {
            self.tenure.hand_over(successor.id());
        }
    }
}
