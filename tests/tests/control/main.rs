//! The control plane, through the binary and the admin API.

mod cells;
mod composer;
mod outcomes;
mod plant_parts;
