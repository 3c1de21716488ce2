//! The commands that set up, run and operate a node.

pub mod deploy;
pub mod enrol;
pub mod invite;
pub mod run;
pub mod status;
pub mod validate;
