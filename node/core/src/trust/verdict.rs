//! Who shows a certificate, what operators have decided about it, and what follows.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::{Certificate, Date};
use crate::diagnostic::printable;

/// What a certificate is trusted as. One never implies the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// A server that nodes connect to.
    Plc,
    /// A client of the nodes' servers.
    Client,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Kind::Plc { "PLC" } else { "client" })
    }
}

/// Who shows a certificate.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Peer {
    /// One that is only browsed has no source.
    Plc {
        source: Option<String>,
        url: String,
    },
    Client {
        address: IpAddr,
    },
}

impl Peer {
    pub fn kind(&self) -> Kind {
        match self {
            Peer::Plc { .. } => Kind::Plc,
            Peer::Client { .. } => Kind::Client,
        }
    }

    pub(super) fn is_source(&self, name: &str) -> bool {
        matches!(self, Peer::Plc { source: Some(source), .. } if source == name)
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Peer::Plc { source: Some(source), url } => {
                write!(f, "source {source} at {}", printable(url))
            }
            Peer::Plc { source: None, url } => write!(f, "the PLC at {}", printable(url)),
            Peer::Client { address } => write!(f, "the client at {address}"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    /// It was offered and refused, and no operator has decided.
    Pending,
    Trusted,
    Rejected,
}

/// One certificate on the trust list.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub kind: Kind,
    pub state: State,
    /// Its dates are not checked.
    pub allow_expired: bool,
    #[serde(flatten)]
    pub certificate: Certificate,
    pub offered_by: BTreeSet<Peer>,
    pub decided_by: Option<String>,
    /// When it was decided, or first offered.
    pub since: Date,
}

/// Why a certificate is refused. Its text names the cure.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Distrust {
    pub reason: Reason,
    pub peer: Peer,
    pub certificate: Box<Certificate>,
    pub now: Date,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    Unknown,
    Rejected,
    /// It is trusted, but has expired or is not valid yet.
    Dates,
}

pub(super) fn refusal(decided: Option<&Entry>, shown: &Certificate, now: Date) -> Option<Reason> {
    // The whole certificate is pinned, since two can be made to share a SHA-1 thumbprint.
    match decided.filter(|entry| entry.certificate.der == shown.der) {
        Some(entry @ Entry { state: State::Trusted, .. }) => {
            (!entry.allow_expired && !shown.is_valid_at(now)).then_some(Reason::Dates)
        }
        Some(Entry { state: State::Rejected, .. }) => Some(Reason::Rejected),
        _ => Some(Reason::Unknown),
    }
}

impl fmt::Display for Distrust {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Distrust { reason, peer, certificate, now } = self;
        let accept = format!("plantmesh trust accept {}", certificate.short_thumbprint());
        write!(f, "{peer} shows the certificate {certificate}, which ")?;
        match reason {
            Reason::Rejected => write!(f, "an operator has rejected; `{accept}` undoes that"),
            Reason::Unknown if certificate.is_valid_at(*now) => {
                write!(f, "is not trusted yet; check the thumbprint, then run `{accept}`")
            }
            Reason::Unknown | Reason::Dates => write!(
                f,
                "{}{}; correct the clock, renew the certificate, or run `{accept} --allow-expired`",
                if *reason == Reason::Unknown { "is not trusted yet, and " } else { "" },
                certificate.explain_dates(*now)
            ),
        }
    }
}
