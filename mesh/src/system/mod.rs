//! The [host](crate::host) traits on a real machine. No other part of this crate does any I/O.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

mod disk;
mod handshake;
mod identity;
mod join;
mod link;
mod quic;
#[cfg(test)]
mod tests;
mod threads;
mod tls;

pub use disk::{FileDisk, free_bytes};
pub use identity::{Identity, IdentityError};
pub use join::{JoinError, is_running, join};
pub use quic::Quic;
pub use threads::Threads;
