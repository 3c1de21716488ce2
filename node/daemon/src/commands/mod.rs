//! The commands that set up, run and operate a node.

pub mod audit;
pub mod backup;
pub mod browse;
pub mod config;
pub mod consistency;
pub mod deploy;
pub mod deployments;
pub mod diff;
pub mod doctor;
pub mod draft;
pub mod duty;
pub mod enrol;
pub mod export;
pub mod import;
pub mod invite;
pub mod keys;
pub mod kv;
pub mod recover;
pub mod rollback;
pub mod run;
pub mod secret;
pub mod status;
pub mod token;
pub mod trust;
pub mod user;
pub mod validate;
