//! The library through its public API, a module for each topic.

mod group_writer;
mod json_forms;
mod json_properties;
mod properties;
mod reader;
mod redundancy;
mod sequence;
mod uadp_forms;
mod uadp_samples;
mod vectors;
