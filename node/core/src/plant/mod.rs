//! The plant file, and the artifact that it is composed into.

mod model;

pub use model::{DEFAULT_CELL, Field, Group, Plant, Publisher, Source, Tag, Writer};
