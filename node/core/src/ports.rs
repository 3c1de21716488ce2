//! How the data path reaches PLCs and subscribers. The daemon uses sockets; a simulator need not.

use std::io;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;

use crate::plant::Source;
use crate::tags::SourceTags;

/// Opens a node's inputs and outputs.
pub trait Ports: Send + Sync + 'static {
    /// Keeps `tags` up to date from the source, reconnecting for ever, until the box is dropped.
    fn read_source(&self, source: &Source, tags: Arc<SourceTags>) -> Box<dyn Send + Sync>;

    /// May take as long as it takes to resolve a name, but must not block.
    fn open_output(&self, to: &Destination) -> BoxFuture<'static, io::Result<Box<dyn Output>>>;
}

/// Where one publisher's messages go.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Destination {
    pub url: String,
    /// The name or an address of the network card to send from. Without it, the routes decide.
    pub interface: Option<String>,
    pub multicast_ttl: Option<u8>,
}

/// An open way to a [`Destination`].
pub trait Output: Send + Sync {
    /// Never blocks: a message that cannot leave at once is dropped, with an error.
    fn send(&self, message: &[u8]) -> io::Result<()>;

    /// What subscribers send to ask for metadata, until the stream is dropped. A transport drops
    /// what is not taken in time, and one without probes has none.
    fn probes(&self) -> BoxStream<'static, Vec<u8>> {
        Box::pin(futures_util::stream::empty())
    }
}
