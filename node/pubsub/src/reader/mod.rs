//! The receiving side: from datagrams to the DataSetMessages that may be acted on.
//!
//! A [`GroupReader`] takes each datagram through these steps, and counts what fails one by its
//! [`DropCause`]:
//!
//! 1. It reads the headers. A datagram for none of its readers ends here, uncounted.
//! 2. With a security group it enforces the mode, verifies, decrypts and checks for a replay.
//!    Whatever fails here changes nothing but a count.
//! 3. It puts chunks together and learns from announcements.
//! 4. Each reader that takes the writer checks the sequence number and the metadata.
//!
//! Times are monotonic, from any fixed start.

mod aged;
mod chunks;
mod config;
mod data_set_reader;
mod event;
mod group;
mod guard;
mod probe;
mod reading;
mod replay;
mod stream;

pub use chunks::{MESSAGE_BYTES_MAX, UNFINISHED_BYTES_MAX, UNFINISHED_MAX};
pub use config::{GroupReaderConfig, PublisherFilter, ReaderConfig, ReaderSecurity};
pub use data_set_reader::STREAMS_MAX;
pub use event::{Accepted, Counts, DropCause, Dropped, Event};
pub use group::{Checkpoint, GroupReader, METADATA_BYTES_MAX, REORDER_TIME_MAX};
pub use guard::PUBLISHERS_MAX;
pub use replay::{FINGERPRINTS_MAX, LASTING_FINGERPRINTS_MAX, REORDER_WINDOW};
