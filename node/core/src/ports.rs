//! How the data path reaches the plant. The daemon uses sockets; a simulator need not.

use std::io;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;

use crate::plant::{KeyService, SecurityGroup, Source};
use crate::security_groups::Grant;
use crate::tags::SourceTags;

/// Opens a node's inputs and outputs.
pub trait Ports: Send + Sync + 'static {
    /// Keeps `tags` up to date from the source, reconnecting for ever, until the box is dropped.
    fn read_source(&self, source: &Source, tags: Arc<SourceTags>) -> Box<dyn Send + Sync>;

    /// May take as long as it takes to resolve a name, but must not block.
    fn open_output(&self, to: &Destination) -> BoxFuture<'static, io::Result<Box<dyn Output>>>;

    /// As [`open_output`](Ports::open_output). `interface` is where to join a multicast group.
    fn open_input(
        &self,
        url: &str,
        interface: Option<&str>,
    ) -> BoxFuture<'static, io::Result<Box<dyn Input>>>;

    /// Calls GetSecurityKeys for the current key and the future ones. It must end by itself, with
    /// an error that gives the cause and the cure.
    fn pull_keys(
        &self,
        group: &SecurityGroup,
        service: &KeyService,
    ) -> BoxFuture<'static, Result<Grant, String>>;

    /// Connects only when there is something to post.
    fn open_dispatch(&self, url: &str) -> Box<dyn Dispatch>;
}

/// Where one subscriber's messages come from.
pub trait Input: Send {
    /// Waits for the next NetworkMessage. Safe to cancel. After an error the input is opened anew.
    fn receive(&mut self) -> BoxFuture<'_, io::Result<&[u8]>>;
}

/// The application's receiver, which one reader group posts to, one request at a time.
pub trait Dispatch: Send + Sync {
    /// The receiver's HTTP status. It must end by itself, with an error if no answer comes.
    fn post(&self, post: Post) -> BoxFuture<'static, io::Result<u16>>;
}

pub struct Post {
    /// A JSON NetworkMessage.
    pub body: Vec<u8>,
    /// The key of the lease that it is sent under, and the fencing token. Mode none has neither.
    pub lease: Option<(String, u64)>,
    /// The lease check, for a port that has had to wait, as for a connection. Unless it passes,
    /// the body must not leave.
    pub may_send: Box<dyn Fn() -> bool + Send>,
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
