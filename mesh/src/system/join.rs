use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use super::handshake::{self, DialError, Hello, Welcome};
use super::{Identity, tls};
use crate::{Address, Enrolment, Invitation, Member, Profile};

/// Longer than the inviter waits for its quorum, so that its own answer comes first.
const PATIENCE: Duration = Duration::from_secs(40);

#[derive(Debug, thiserror::Error)]
pub enum JoinError {
    #[error("cannot open a UDP socket: {0}")]
    Socket(#[from] io::Error),
    #[error(
        "the inviting node at {address} does not answer ({cause}); check that it is running \
         and that no firewall blocks that UDP port"
    )]
    Silent { address: Address, cause: String },
    #[error(
        "the node at {0} is not the one that gave this invitation: it belongs to another mesh, \
         or was set up again; get a new one with `plantmesh invite`"
    )]
    WrongNode(Address),
    #[error("{0}")]
    Refused(String),
}

/// Presents an invitation to the node that gave it. Safe to repeat with the same identity.
///
/// With `is_replacement`, this node takes the place of the dead member that has its name.
pub async fn join(
    identity: &Identity,
    invitation: &Invitation,
    profile: Profile,
    is_replacement: bool,
) -> Result<Enrolment, JoinError> {
    let silent = |cause: &str| JoinError::Silent {
        address: invitation.address.clone(),
        cause: cause.to_owned(),
    };
    let found = handshake::resolve(&invitation.address)
        .await
        .map_err(|error| silent(&error.to_string()))?;
    let address = *found.first().ok_or_else(|| silent("its name has no address"))?;
    let socket = socket_towards(identity, address)?;
    let hello = Hello::Join(Box::new(invitation.request(identity.member(profile), is_replacement)));
    let dial = handshake::dial(&socket, address, invitation.key, hello);
    let answer = tokio::time::timeout(PATIENCE, dial).await.map_err(|_| silent("timed out"))?;
    socket.close(0u32.into(), b"");
    // Lets the goodbye leave before the caller's runtime stops.
    let _ = tokio::time::timeout(Duration::from_millis(20), socket.wait_idle()).await;
    match answer {
        Ok((_, Welcome::Join(answer))) => {
            answer.map_err(|refusal| JoinError::Refused(refusal.to_string()))
        }
        Ok((_, Welcome::Member(_))) => Err(silent("an answer to another question")),
        Err(DialError::Silent(cause)) => Err(silent(&cause)),
        Err(DialError::WrongKey) => Err(JoinError::WrongNode(invitation.address.clone())),
        Err(DialError::Refused(refusal)) => Err(JoinError::Refused(refusal.to_string())),
    }
}

/// Whether the member's own key answers at its address. Nothing is said to it.
pub async fn is_running(identity: &Identity, member: &Member) -> bool {
    let probe = async {
        let address = *handshake::resolve(&member.profile.address).await.ok()?.first()?;
        let socket = socket_towards(identity, address).ok()?;
        tls::peer_key(&socket.connect(address, tls::PROTOCOL).ok()?.await.ok()?)
    };
    tokio::time::timeout(Duration::from_secs(1), probe).await == Ok(Some(member.key))
}

fn socket_towards(identity: &Identity, address: SocketAddr) -> io::Result<quinn::Endpoint> {
    let local: IpAddr = match address.ip() {
        IpAddr::V4(ip) if ip.is_loopback() => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    tls::endpoint(identity, SocketAddr::new(local, 0), false)
}
