//! How the data path reaches PLCs and subscribers. The daemon uses sockets; a simulator need not.

use std::io;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use crate::plant::Source;
use crate::tags::SourceTags;

/// Opens a node's inputs and outputs.
pub trait Ports: Send + Sync + 'static {
    /// Keeps `tags` up to date from the source, reconnecting for ever, until the box is dropped.
    fn read_source(&self, source: &Source, tags: Arc<SourceTags>) -> Box<dyn Send + Sync>;

    /// May take as long as it takes to resolve a name, but must not block.
    fn open_output(&self, url: &str) -> BoxFuture<'static, io::Result<Box<dyn Output>>>;
}

/// Where one publisher's messages go.
pub trait Output: Send + Sync {
    /// Never blocks: a message that cannot leave at once is dropped, with an error.
    fn send(&self, message: &[u8]) -> io::Result<()>;
}
