use std::sync::Weak;

use bytes::Bytes;
use futures_util::future::BoxFuture;

use super::{Greeting, Refusal};
use crate::{Enrolment, JoinRefusal, JoinRequest, Member, NodeId, PublicKey};

/// A longer message is neither sent nor read.
pub const MESSAGE_BYTES_MAX: usize = 96 << 20;

/// How hard the network should try.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    /// Fits one packet, and is worthless once late: never sent twice.
    Datagram,
    /// Sent again when lost, ahead of bulk.
    Urgent,
    /// Sent again when lost.
    Bulk,
}

/// Carries messages between members. Any message may be lost, late, repeated or out of order,
/// but it is never altered and never comes from anyone but its stated sender.
pub trait Network: Send + Sync + 'static {
    /// Names the receiver of everything that arrives. Called once; what is sent before may be lost.
    fn attach(&self, endpoint: Weak<dyn Endpoint>);

    /// Never blocks, and never calls the endpoint before it returns. A full queue drops the message.
    fn send(&self, to: &Member, delivery: Delivery, message: Bytes);
}

/// One run of a member, which has been let in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Caller {
    pub node: NodeId,
    pub(crate) run: u64,
}

/// The node, as its network sees it. Every method but `admit` is quick, and none blocks.
pub trait Endpoint: Send + Sync + 'static {
    /// What this node says of itself on each new connection.
    fn greeting(&self) -> Greeting;

    /// Judges the other side of a new connection, who has proved that it owns `key`.
    fn greet(&self, key: &PublicKey, address: &str, greeting: &Greeting)
    -> Result<Caller, Refusal>;

    /// A member has refused this node's greeting.
    fn turned_away(&self, by: &Member, refusal: Refusal);

    /// Another key answers at a member's address.
    fn found_stranger(&self, instead_of: &Member, address: &str);

    /// Returns whether the caller is still welcome. If not, its connection must be closed.
    fn receive(&self, from: Caller, message: &[u8]) -> bool;

    /// A message was longer than [`MESSAGE_BYTES_MAX`], and was not read.
    fn receive_oversized(&self, from: Caller);

    /// A stranger, who has proved that it owns `key`, presents an invitation.
    fn admit(
        &self,
        key: PublicKey,
        request: JoinRequest,
    ) -> BoxFuture<'static, Result<Enrolment, JoinRefusal>>;
}
