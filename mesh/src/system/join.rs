use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use super::handshake::{self, DialError, Purpose, Welcome};
use super::{Identity, tls};
use crate::{Enrolment, Invitation, Profile};

/// Longer than the inviter waits for its quorum, so that its own answer comes first.
const PATIENCE: Duration = Duration::from_secs(15);

#[derive(Debug, thiserror::Error)]
pub enum JoinError {
    #[error("cannot open a UDP socket: {0}")]
    Socket(#[from] io::Error),
    #[error(
        "the inviting node at {address} does not answer ({cause}); check that it is running \
         and that no firewall blocks that UDP port"
    )]
    Silent { address: SocketAddr, cause: String },
    #[error(
        "the node at {0} is not the one that gave this invitation: it belongs to another mesh, \
         or was set up again; get a new one with `plantmesh invite`"
    )]
    WrongNode(SocketAddr),
    #[error("{0}")]
    Refused(String),
}

/// Presents an invitation to the node that gave it. Safe to repeat with the same identity.
pub async fn join(
    identity: &Identity,
    invitation: &Invitation,
    profile: Profile,
) -> Result<Enrolment, JoinError> {
    let address = invitation.address;
    let local: IpAddr = match address.ip() {
        IpAddr::V4(ip) if ip.is_loopback() => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let socket = tls::endpoint(identity, SocketAddr::new(local, 0), false)?;
    let purpose = Purpose::Join(invitation.request(profile));
    let dial = handshake::dial(&socket, address, invitation.key, purpose);
    let silent = |cause: &str| JoinError::Silent { address, cause: cause.to_owned() };
    let answer = tokio::time::timeout(PATIENCE, dial).await.map_err(|_| silent("timed out"))?;
    socket.close(0u32.into(), b"");
    // Lets the goodbye leave before the caller's runtime stops.
    let _ = tokio::time::timeout(Duration::from_millis(20), socket.wait_idle()).await;
    match answer {
        Ok((_, Welcome { enrolment, .. })) => enrolment.ok_or_else(|| silent("an empty answer")),
        Err(DialError::Silent(cause)) => Err(silent(&cause)),
        Err(DialError::WrongKey) => Err(JoinError::WrongNode(address)),
        Err(DialError::Refused(refusal)) => Err(JoinError::Refused(refusal.to_string())),
    }
}
