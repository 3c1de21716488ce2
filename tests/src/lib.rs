//! Runs real `plantmesh` processes and outside peers, for tests and benchmarks.
//!
//! Whatever goes wrong panics. The logs of a failure are printed, and its directory is kept.

mod api;
mod audit;
pub mod chaos;
mod client;
mod cluster;
mod line;
mod machine;
mod mock_plc;
mod mounts;
mod network;
mod node;
mod plc;
mod port;
mod process;
mod receiver;
mod scratch;
pub mod search;
pub mod stream;
mod subscriber;
mod wait;

pub use api::{Api, Reply};
pub use client::{Client, Login, Reading, tag_id};
pub use cluster::Cluster;
pub use line::{GROUP_ID, INTERVAL, KEEP_ALIVE, Line, PUBLISHER_ID, WRITER_IDS};
pub use machine::Machine;
pub use mock_plc::MockPlc;
pub use mounts::Mounts;
pub use network::{Cut, MULTICAST_GROUP, Network};
pub use node::Node;
pub use plc::{Plc, Subscriptions};
pub use port::Port;
pub use process::{Output, Process};
pub use receiver::{Post, Receiver};
pub use rustix::process::Signal;
pub use scratch::{Scratch, binary, repository};
pub use subscriber::{DataSet, Field, Message, Subscriber};
pub use wait::{wait_for, wait_until};
