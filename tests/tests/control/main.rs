//! The control plane, through the binary and the admin API.

mod cells;
mod composer;
mod fleet;
mod outcomes;
mod plant_parts;
mod audit;
