//! The judges. Those that also judge real nodes are in `plantmesh-judges`.

pub(crate) mod agreement;
pub(crate) mod bounds;
pub(crate) mod continuity;
pub(crate) mod eventual;
pub(crate) mod secrets;
pub(crate) mod store;

pub use plantmesh_judges::{Counter, Findings, Heard, StreamJudge, resume_bound};
