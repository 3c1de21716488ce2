//! node.toml: the settings that concern this PC alone.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use anyhow::{Result, bail, ensure};
use plantmesh_mesh::{Address, Profile};
use serde::{Deserialize, Serialize};

use crate::addresses::{self, Advertise};

/// The layout of the data directory that this version reads and writes.
pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {
    pub format: u32,
    pub listen: SocketAddr,
    /// Without it, the advertised address follows `listen`.
    pub advertise: Option<Advertise>,
    pub admin: SocketAddr,
    pub opcua: SocketAddr,
    /// Whether the OPC UA server also has an unsecured, anonymous endpoint.
    #[serde(default)]
    pub opcua_insecure: bool,
    /// Without it, the node stays in the cell that the mesh has for it.
    pub cell: Option<String>,
    /// A further address to try for a node, by its name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub peer: BTreeMap<String, Address>,
}

impl Settings {
    pub fn from_toml(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct AnyFormat {
            format: u32,
        }

        // A newer format may have keys that this version would report as mistakes.
        let AnyFormat { format } = toml::from_str(text)?;
        if format > FORMAT {
            bail!(
                "it has format {format}, written by a newer plantmesh, and this version reads \
                 only format {FORMAT}; upgrade plantmesh on this PC"
            );
        }
        let settings: Self = toml::from_str(text)?;
        settings.validate()?;
        Ok(settings)
    }

    pub fn to_toml(&self) -> Result<String> {
        Ok(format!(
            "# `plantmesh config set` changes this file, and `plantmesh run` reads it at start.\n{}",
            toml::to_string(self)?
        ))
    }

    /// Where other nodes reach this one.
    pub fn address(&self) -> Result<Address> {
        addresses::advertised(self.listen, self.advertise.as_ref())
    }

    pub fn validate(&self) -> Result<()> {
        let addresses = [("listen", self.listen), ("admin", self.admin), ("opcua", self.opcua)];
        for (name, address) in addresses {
            ensure!(
                address.port() != 0,
                "the {name} address has port 0, which nobody could find; choose a fixed port"
            );
        }
        ensure!(
            self.admin.ip().is_loopback(),
            "the admin address {} is not a loopback address, and TLS for the admin API is not \
             available in this version; use 127.0.0.1:{}, and an SSH tunnel from other PCs",
            self.admin,
            self.admin.port()
        );
        for name in self.cell.iter().chain(self.peer.keys()) {
            Profile::validate_name(name)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VALID: &str = "format = 1\nlisten = \"0.0.0.0:7400\"\nadmin = \"127.0.0.1:7480\"\n\
                         opcua = \"0.0.0.0:4840\"\n";

    fn refusal(text: &str) -> String {
        Settings::from_toml(text).unwrap_err().to_string()
    }

    #[test]
    fn survives_a_round_trip_through_a_windows_editor() {
        let settings = Settings::from_toml(VALID).unwrap();
        let saved = format!("\u{feff}{}", settings.to_toml().unwrap().replace('\n', "\r\n"));
        assert_eq!(Settings::from_toml(&saved).unwrap(), settings);
    }

    #[test]
    fn a_newer_format_is_named_before_its_unknown_keys() {
        assert!(refusal("format = 2\nfuture = true").contains("upgrade plantmesh"));
        assert!(refusal(&format!("{VALID}future = true")).contains("line 5"));
    }

    #[test]
    fn the_admin_address_stays_on_loopback() {
        assert!(refusal(&VALID.replace("127.0.0.1", "0.0.0.0")).contains("TLS"));
    }
}
