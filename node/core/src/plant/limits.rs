//! The bounds of a plant. docs/plant-file.md states them.

use std::ops::RangeInclusive;
use std::time::Duration;

const MIB: usize = 1 << 20;

/// Parsed TOML takes many times the memory of its text; larger tag lists belong in tags files.
pub const PLANT_FILE_BYTES_MAX: usize = 16 * MIB;
/// For all tags files of a plant together.
pub const TAGS_FILES_BYTES_MAX: usize = 32 * MIB;
pub const ARTIFACT_BYTES_MAX: usize = 48 * MIB;

pub const TAGS_MAX: usize = 250_000;
/// Bounds what `source/*` can expand to, over all writers.
pub const FIELDS_MAX: usize = 1_000_000;
/// The payload header counts its DataSetMessages in one byte.
pub const GROUP_WRITERS_MAX: usize = 255;
/// A DataSetMessage counts its fields in 16 bits.
pub const DATA_SET_FIELDS_MAX: usize = 65_535;
pub use plantmesh_pubsub::DATA_SET_BYTES_MAX;
/// Each datagram uses a sequence number, and one reservation must last for several intervals.
pub const INTERVAL_DATAGRAMS_MAX: usize = 1024;
pub const MESSAGE_SIZES: RangeInclusive<usize> = 256..=plantmesh_pubsub::DATAGRAM_BYTES_MAX;
pub const KEY_FRAME_COUNTS: RangeInclusive<u32> = 0..=1_000_000;

pub const SECURITY_GROUPS_MAX: usize = 256;
pub const KEY_LIFETIMES: RangeInclusive<Duration> =
    Duration::from_secs(1)..=Duration::from_hours(30 * 24);
/// Past and future keys together.
pub const SPARE_KEYS_MAX: u32 = 64;
/// For the callers of a security group, and for its roles.
pub const ALLOWED_MAX: usize = 1000;

/// Part 14 keeps 0 for "none" and the upper half for ids that a publisher assigns itself.
pub const WIRE_IDS: RangeInclusive<u16> = 1..=0x7FFF;
/// Other publishers use the upper half too.
pub const READ_WIRE_IDS: RangeInclusive<u16> = 1..=u16::MAX;
pub const DURATIONS: RangeInclusive<Duration> = Duration::from_millis(1)..=Duration::from_hours(24);
pub const QUEUE_SIZES: RangeInclusive<u32> = 1..=10_000;

pub const NAME_CHARS_MAX: usize = 64;
pub const TAG_NAME_CHARS_MAX: usize = 256;
/// For a node id or a URL.
pub const ADDRESS_BYTES_MAX: usize = 4096;

/// Each search for a near name reads all names, so only the first few errors get one.
pub const SUGGESTIONS_MAX: usize = 10;
