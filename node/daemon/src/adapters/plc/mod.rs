//! The OPC UA client that keeps one source's tags up to date.
//!
//! A tag that fails is asked for again by itself. After any other fault the session and its
//! subscriptions are built afresh, which also resolves the namespaces again and brings every value
//! anew.

mod browse;
mod connection;
pub mod convert;
mod dialer;
mod handshake;
mod items;
mod lockout;
mod offer;
mod orphans;
mod pace;
mod reader;
mod refusal;
mod subscription;
mod succession;
mod tcp;
#[cfg(test)]
mod tests;
mod types;

pub use browse::{Progress, browse};
pub use connection::{Connection, offered_modes};
pub use dialer::Dialer;
pub use orphans::Orphans;
pub use reader::Reader;
pub use succession::Readers;
