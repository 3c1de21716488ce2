//! What a run is given: the mesh, its surroundings, and what happens when.

mod model;
mod read;
mod words;
mod write;

pub use model::*;
pub use read::{FILE_BYTES_MAX, read};
pub use write::write;
