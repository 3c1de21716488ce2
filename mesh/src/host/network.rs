use std::net::SocketAddr;
use std::sync::Weak;

use bytes::Bytes;
use futures_util::future::BoxFuture;

use crate::{Enrolment, JoinRefusal, JoinRequest, Member, MeshId, NodeId, PublicKey};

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

/// The node, as its network sees it.
pub trait Endpoint: Send + Sync + 'static {
    fn mesh(&self) -> MeshId;

    fn member_with_key(&self, key: &PublicKey) -> Option<NodeId>;

    /// Quick, and never blocks.
    fn receive(&self, from: NodeId, message: &[u8]);

    /// A stranger, who has proved that it owns `key`, presents an invitation.
    fn admit(
        &self,
        key: PublicKey,
        request: JoinRequest,
    ) -> BoxFuture<'static, Result<Enrolment, JoinRefusal>>;

    /// A connection to or from `address` was refused, for a reason that the operator should see.
    fn refused(&self, address: SocketAddr, reason: String);
}
