//! All of a plantmesh node's decisions, and no socket, file or system clock.

pub mod diagnostic;
pub mod plant;
pub mod ports;
pub mod report;
pub mod tags;
