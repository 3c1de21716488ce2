//! PubSub through real processes: formats, redundancy modes, subscribers, security and keys.

mod decode;
mod keys;
mod metadata_versions;
mod multicast;
mod plant_file;
mod publishing;
mod reader_groups;
mod redundancy;
mod subscribe;
mod subscribers;
mod wire;
