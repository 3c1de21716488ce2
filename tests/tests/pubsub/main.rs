//! PubSub through real processes: formats, redundancy modes, subscribers, security and keys.

mod plant_file;
