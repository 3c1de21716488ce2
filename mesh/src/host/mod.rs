//! What a node needs from the machine it runs on.

mod clock;

pub use clock::{Clock, Mono};
