//! The first exchange on every connection: agree on a protocol version, and let a member in or
//! hear a stranger's invitation.

use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::time::Duration;

use quinn::{Connection, Incoming};
use serde::{Deserialize, Serialize};

use super::tls;
use crate::host::{Caller, Endpoint, Greeting, Refusal};
use crate::{Enrolment, JoinRefusal, JoinRequest, PublicKey, wire};

const VERSIONS: RangeInclusive<u16> = 1..=1;
const HELLO_BYTES_MAX: usize = 2048;
const ANSWER_BYTES_MAX: usize = 1 << 20;
const HELLO_PATIENCE: Duration = Duration::from_secs(3);

/// Follows the range of versions that the dialler speaks, which comes first in every version.
#[derive(Serialize, Deserialize)]
pub(super) enum Hello {
    Member(Greeting),
    Join(Box<JoinRequest>),
}

/// Follows the version that was chosen.
#[derive(Serialize, Deserialize)]
pub(super) enum Welcome {
    Member(Greeting),
    Join(Box<Result<Enrolment, JoinRefusal>>),
}

type Answer = Result<(u16, Welcome), Refusal>;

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

/// The addresses that `address` stands for now.
pub(super) async fn resolve(address: &crate::Address) -> std::io::Result<Vec<SocketAddr>> {
    let mut found = Vec::from_iter(tokio::net::lookup_host(address.as_str()).await?);
    found.sort_by_key(SocketAddr::is_ipv6);
    Ok(found)
}

pub(super) async fn dial(
    socket: &quinn::Endpoint,
    address: SocketAddr,
    key: PublicKey,
    hello: Hello,
) -> Result<(Connection, Welcome), DialError> {
    let connection = socket.connect(address, tls::PROTOCOL)?.await?;
    if tls::peer_key(&connection) != Some(key) {
        return Err(DialError::WrongKey);
    }
    let (mut request, mut answer) = connection.open_bi().await?;
    request.write_all(&wire::encode(&(VERSIONS, hello))).await?;
    request.finish()?;
    let answer: Answer = wire::decode(&answer.read_to_end(ANSWER_BYTES_MAX).await?)?;
    Ok((connection, answer.map_err(DialError::Refused)?.1))
}

/// The connection and the member at its other end, if it is one.
pub(super) async fn accept(
    incoming: Incoming,
    node: &dyn Endpoint,
) -> Option<(Connection, Caller)> {
    let heard = tokio::time::timeout(HELLO_PATIENCE, async {
        let connection = incoming.await.ok()?;
        let (reply, mut hello) = connection.accept_bi().await.ok()?;
        Some((connection, reply, hello.read_to_end(HELLO_BYTES_MAX).await.ok()?))
    });
    let (connection, mut reply, hello) = heard.await.ok()??;
    let key = tls::peer_key(&connection)?;
    let (versions, hello) = postcard::take_from_bytes::<RangeInclusive<u16>>(&hello).ok()?;
    let mut caller = None;
    let answer: Answer = match VERSIONS.rev().find(|version| versions.contains(version)) {
        None => Err(Refusal::Version),
        Some(version) => match wire::decode(hello).ok()? {
            Hello::Member(greeting) => {
                let verdict = node.greet(&key, &connection.remote_address().to_string(), &greeting);
                caller = verdict.ok();
                verdict.map(|_| (version, Welcome::Member(node.greeting())))
            }
            Hello::Join(request) => {
                Ok((version, Welcome::Join(Box::new(node.admit(key, *request).await))))
            }
        },
    };
    let answered = tokio::time::timeout(HELLO_PATIENCE, async {
        reply.write_all(&wire::encode(&answer)).await.ok()?;
        reply.finish().ok()?;
        if caller.is_none() {
            // Closing from this side could overtake the answer.
            connection.closed().await;
        }
        caller
    });
    let caller = answered.await.ok()??;
    Some((connection, caller))
}
