use std::fmt;
use std::net::SocketAddr;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

const HOST_BYTES_MAX: usize = 253;

/// Where a node is reached: an IP address or a DNS name, and a port. A name is looked up again for
/// each new connection.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Address(String);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "other nodes cannot reach {0:?}; give this machine's own IP address or DNS name, and a port, \
     as in 192.168.0.11:7400 or gateway-a.plant:7400"
)]
pub struct AddressError(String);

impl Address {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Address {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Address, AddressError> {
        let refusal = || AddressError(text.chars().take(2 * HOST_BYTES_MAX).collect());
        if let Ok(address) = text.parse::<SocketAddr>() {
            let ip = address.ip();
            let is_reachable = !ip.is_unspecified() && !ip.is_multicast() && address.port() != 0;
            return is_reachable.then(|| Address(address.to_string())).ok_or_else(refusal);
        }
        let (host, port) = text.rsplit_once(':').ok_or_else(refusal)?;
        let port = port.parse::<u16>().ok().filter(|port| *port != 0).ok_or_else(refusal)?;
        let is_name = host.len() <= HOST_BYTES_MAX
            && host.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
            // A mistyped IP address is not a name.
            && host.contains(|c: char| c.is_ascii_alphabetic());
        is_name
            .then(|| Address(format!("{}:{port}", host.to_ascii_lowercase())))
            .ok_or_else(refusal)
    }
}

impl TryFrom<String> for Address {
    type Error = AddressError;

    fn try_from(text: String) -> Result<Address, AddressError> {
        text.parse()
    }
}

impl From<Address> for String {
    fn from(address: Address) -> String {
        address.0
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
