//! What a run is given: the mesh, its surroundings, and what happens when.

mod model;

pub use model::*;
