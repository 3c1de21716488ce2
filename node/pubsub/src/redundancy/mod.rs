//! The traits through which an application decides who is active, and where numbers, state and keys
//! come from.

mod permit;
mod state;

pub use permit::{Counter, Denied, Permit};
pub use state::{Checkpoint, LocalStateStore, PubSubState, RuntimeStateStore};
