//! The subcommands, and the options that they share.

mod child;
pub mod draw;
mod files;
pub mod model;
mod options;
pub mod run;
pub mod screen;
mod shrink;
mod summary;
pub mod sweep;
mod tally;
