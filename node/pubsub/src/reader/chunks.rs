//! Puts chunks together, in any order.

use std::collections::BTreeMap;
use std::time::Duration;

use super::DropCause;
use super::aged::AgedMap;
use crate::PublisherId;
use crate::uadp::{Chunk, ChunkOf};

/// The largest DataSetMessage or announcement that is put together.
pub const MESSAGE_BYTES_MAX: usize = 16 << 20;
/// How much a group holds of unfinished messages. Beyond it, the stalest is given up.
pub const UNFINISHED_BYTES_MAX: usize = 2 * MESSAGE_BYTES_MAX;
/// How many unfinished messages a group holds. Beyond it, the stalest is given up.
pub const UNFINISHED_MAX: usize = 1024;

/// What a piece costs beside its data, so that tiny pieces cannot outgrow the bound.
const PIECE_OVERHEAD_BYTES: usize = 96;

#[derive(Debug, Default)]
pub(super) struct Chunks {
    unfinished: AgedMap<(Option<PublisherId>, ChunkOf, u16), Series>,
}

#[derive(Debug, Default)]
struct Series {
    total_size: usize,
    /// By offset. Memory follows what has arrived, not what the sender claims.
    pieces: BTreeMap<usize, Box<[u8]>>,
    bytes: usize,
    heard_at: Duration,
}

impl Chunks {
    /// Returns the whole message once this piece completes it.
    pub fn add(
        &mut self,
        publisher_id: &Option<PublisherId>,
        chunk: &Chunk,
        now: Duration,
    ) -> Result<Option<Vec<u8>>, DropCause> {
        let (offset, total_size) = (chunk.offset as usize, chunk.total_size as usize);
        if total_size > MESSAGE_BYTES_MAX {
            return Err(DropCause::OverLimit);
        }
        if chunk.data.is_empty() {
            return Err(DropCause::Malformed);
        }
        let key = (publisher_id.clone(), chunk.of, chunk.sequence_number);
        if let Some(series) = self.unfinished.get(&key) {
            series.check(offset, &chunk.data, total_size)?;
        }
        let mut series =
            self.unfinished.remove(&key).unwrap_or(Series { total_size, ..Series::default() });
        series.pieces.insert(offset, (*chunk.data).into());
        series.bytes += chunk.data.len();
        series.heard_at = now;
        if series.bytes == total_size {
            return Ok(Some(series.pieces.into_values().collect::<Vec<_>>().concat()));
        }
        let weight = series.bytes + series.pieces.len() * PIECE_OVERHEAD_BYTES;
        self.unfinished.insert(key, series, weight);
        Ok(None)
    }

    /// Gives up one message that has had no piece for `patience`, or that takes too much room.
    pub fn give_up_one(&mut self, patience: Duration, now: Duration) -> Option<DropCause> {
        let is_overdue = |series: &Series| now.saturating_sub(series.heard_at) >= patience;
        let overdue = self.unfinished.pop_oldest_if(is_overdue).map(|_| DropCause::Incomplete);
        overdue.or_else(|| {
            let excess = self.unfinished.pop_excess(UNFINISHED_MAX, UNFINISHED_BYTES_MAX);
            excess.map(|_| DropCause::OverLimit)
        })
    }
}

impl Series {
    /// Pieces may not overlap, so they are complete when their lengths add up.
    fn check(&self, offset: usize, data: &[u8], total_size: usize) -> Result<(), DropCause> {
        match self.pieces.range(..offset + data.len()).next_back() {
            _ if total_size != self.total_size => Err(DropCause::Malformed),
            Some((&start, piece)) if start == offset && **piece == *data => {
                Err(DropCause::Duplicate)
            }
            Some((&start, piece)) if start + piece.len() > offset => Err(DropCause::Malformed),
            _ => Ok(()),
        }
    }
}
