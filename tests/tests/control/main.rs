//! The control plane, through the binary and the admin API.

mod audit;
mod cells;
mod composer;
mod draft;
mod fleet;
mod history;
mod outcomes;
mod plant_parts;
mod tokens;
