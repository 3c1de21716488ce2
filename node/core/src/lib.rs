//! All of a plantmesh node's decisions, and no socket, file or system clock.

pub mod audit;
pub mod catalog;
mod date;
mod deployment;
pub mod diagnostic;
pub mod doctor;
pub mod draft;
pub mod endpoints;
pub mod events;
mod fleet;
mod handover;
pub mod import;
mod node;
pub mod plant;
pub mod ports;
mod primary;
pub mod publishing;
pub mod report;
mod running;
pub mod security_groups;
mod server_set;
mod service_level;
mod shortfall;
mod status;
pub mod tags;
pub mod tokens;
pub mod trust;
pub mod types;
mod warnings;

pub use date::Date;
pub use deployment::{DeployError, HistoryError};
pub use fleet::is_unread_by_a_peer;
pub use handover::DutyError;
pub use node::Node;
pub use server_set::ServerAddress;
pub use service_level::{HEALTHY_MIN, MAINTENANCE};
