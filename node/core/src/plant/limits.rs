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

/// Part 14 keeps 0 for "none" and the upper half for ids that a publisher assigns itself.
pub const WIRE_IDS: RangeInclusive<u16> = 1..=0x7FFF;
pub const DURATIONS: RangeInclusive<Duration> = Duration::from_millis(1)..=Duration::from_hours(24);
pub const QUEUE_SIZES: RangeInclusive<u32> = 1..=10_000;

pub const NAME_CHARS_MAX: usize = 64;
pub const TAG_NAME_CHARS_MAX: usize = 256;
/// For a node id or a URL.
pub const ADDRESS_BYTES_MAX: usize = 4096;
