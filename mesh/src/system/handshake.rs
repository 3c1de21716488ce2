//! The first exchange on every connection: agree on a protocol version, and let a member in or
//! hear a stranger's invitation.

use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::time::Duration;

use quinn::{Connection, Incoming};
use serde::{Deserialize, Serialize};

use super::tls;
use crate::host::Endpoint;
use crate::{Enrolment, JoinRefusal, JoinRequest, MeshId, NodeId, PublicKey, wire};

const VERSIONS: RangeInclusive<u16> = 1..=1;
const HELLO_BYTES_MAX: usize = 1024;
const ANSWER_BYTES_MAX: usize = 1 << 20;
const HELLO_PATIENCE: Duration = Duration::from_secs(3);

/// Follows the range of versions that the dialler speaks, which comes first in every version.
#[derive(Serialize, Deserialize)]
pub(super) enum Purpose {
    Member(MeshId),
    Join(JoinRequest),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Welcome {
    version: u16,
    pub enrolment: Option<Enrolment>,
}

#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
pub(super) enum Refusal {
    /// Stays the first variant, so that every version can read it.
    #[error("the two nodes share no protocol version; upgrade the older one")]
    Version,
    #[error("the two nodes belong to different meshes; check the addresses that they were given")]
    OtherMesh,
    #[error("the caller is not known as a member; if it has just joined, this will pass")]
    NotMember,
    #[error(transparent)]
    Join(JoinRefusal),
}

pub(super) enum DialError {
    Silent(String),
    /// Another node answers at that address.
    WrongKey,
    Refused(Refusal),
}

impl<E: std::error::Error> From<E> for DialError {
    fn from(error: E) -> DialError {
        DialError::Silent(error.to_string())
    }
}

pub(super) async fn dial(
    socket: &quinn::Endpoint,
    address: SocketAddr,
    key: PublicKey,
    purpose: Purpose,
) -> Result<(Connection, Welcome), DialError> {
    let connection = socket.connect(address, tls::PROTOCOL)?.await?;
    if tls::peer_key(&connection) != Some(key) {
        return Err(DialError::WrongKey);
    }
    let (mut hello, mut answer) = connection.open_bi().await?;
    hello.write_all(&wire::encode(&(VERSIONS, purpose))).await?;
    hello.finish()?;
    let answer: Result<Welcome, Refusal> =
        wire::decode(&answer.read_to_end(ANSWER_BYTES_MAX).await?)?;
    Ok((connection, answer.map_err(DialError::Refused)?))
}

/// The connection and the member at its other end, if it is one.
pub(super) async fn accept(
    incoming: Incoming,
    node: &dyn Endpoint,
) -> Option<(Connection, NodeId)> {
    let heard = tokio::time::timeout(HELLO_PATIENCE, async {
        let connection = incoming.await.ok()?;
        let (reply, mut hello) = connection.accept_bi().await.ok()?;
        Some((connection, reply, hello.read_to_end(HELLO_BYTES_MAX).await.ok()?))
    });
    let (connection, mut reply, hello) = heard.await.ok()??;
    let key = tls::peer_key(&connection)?;
    let (versions, purpose) = postcard::take_from_bytes::<RangeInclusive<u16>>(&hello).ok()?;
    let mut member = None;
    let answer = match VERSIONS.rev().find(|version| versions.contains(version)) {
        None => Err(Refusal::Version),
        Some(version) => match wire::decode(purpose).ok()? {
            Purpose::Member(mesh) if mesh != node.mesh() => Err(Refusal::OtherMesh),
            Purpose::Member(_) => {
                member = node.member_with_key(&key);
                member.map(|_| Welcome { version, enrolment: None }).ok_or(Refusal::NotMember)
            }
            Purpose::Join(request) => {
                let enrolment = node.admit(key, request).await.map_err(Refusal::Join);
                enrolment.map(|enrolment| Welcome { version, enrolment: Some(enrolment) })
            }
        },
    };
    // A newcomer often calls a moment before the news of it arrives, and a joiner is told itself.
    if let Err(refusal @ (Refusal::Version | Refusal::OtherMesh)) = &answer {
        let address = connection.remote_address();
        node.refused(address, format!("Refused a call from {address}: {refusal}."));
    }
    let answered = tokio::time::timeout(HELLO_PATIENCE, async {
        reply.write_all(&wire::encode(&answer)).await.ok()?;
        reply.finish().ok()?;
        if member.is_none() {
            // Closing from this side could overtake the answer.
            connection.closed().await;
        }
        member
    });
    let member = answered.await.ok()??;
    Some((connection, member))
}
