//! PubSub through real processes: formats, redundancy modes, subscribers, security and keys.

mod multicast;
mod plant_file;
mod subscribe;
mod wire;
