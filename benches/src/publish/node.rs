//! A real node in this process, whose tags hold Doubles and whose sends are timed.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use plantmesh_core::Node;
use plantmesh_core::plant::{KeyService, SecurityGroup, Source};
use plantmesh_core::ports::{Destination, Dispatch, Input, Output, Ports};
use plantmesh_core::security_groups::Grant;
use plantmesh_core::tags::{Granted, SourceTags};
use plantmesh_mesh::system::{FileDisk, Quic, Threads};
use plantmesh_mesh::{Identity, Mesh, NodeOptions, Profile, Storage, Timing, found};
use plantmesh_pubsub::Value;
use plantmesh_tests::Scratch;

use super::udp::UdpOutput;
use crate::allocations;

/// The moment after one send.
#[derive(Clone, Copy)]
pub struct Mark {
    pub at: Instant,
    /// Of the sending thread, so far.
    pub allocations: u64,
}

/// It takes marks only up to its capacity, so that it never allocates.
pub type Marks = Arc<Mutex<Vec<Mark>>>;

pub async fn start(threads: &Threads, scratch: &Scratch, marks: Marks) -> Node {
    let (host, identity) = (threads.host(), Identity::generate().unwrap());
    let network = Quic::bind(threads, &identity, ([127, 0, 0, 1], 0).into()).unwrap();
    let disk = FileDisk::new(scratch.path().join("node")).unwrap();
    let storage = Storage::open(&host, Arc::new(disk)).await.unwrap();
    let address = network.local_address().unwrap().to_string().parse().unwrap();
    let profile = Profile { name: "a".into(), address, cell: "default".into(), is_witness: false };
    found(&host, &storage, identity.member(profile), Timing::Relaxed).await.unwrap();
    let options = NodeOptions { sealing: identity.sealing_key(), address: None, cell: None };
    let mesh = Mesh::start(host, storage, network, options).await.unwrap();
    mesh.catch_up(Duration::from_secs(60)).await.unwrap();
    Node::start(mesh, Arc::new(TimedPorts(marks))).await.unwrap()
}

struct TimedPorts(Marks);

impl Ports for TimedPorts {
    fn read_source(&self, source: &Source, tags: Arc<SourceTags>) -> Box<dyn Send + Sync> {
        tags.connected(Granted { keep_alive: Duration::from_hours(1), ..Granted::default() });
        tags.update((0..source.tags.len()).map(|tag| (tag, Value::Double(tag as f64).into())));
        Box::new(())
    }

    fn open_output(&self, to: &Destination) -> BoxFuture<'static, io::Result<Box<dyn Output>>> {
        let (output, marks) = (UdpOutput::open(to), self.0.clone());
        Box::pin(async { Ok(Box::new(TimedOutput(output?, marks)) as _) })
    }

    fn open_input(
        &self,
        _: &str,
        _: Option<&str>,
    ) -> BoxFuture<'static, io::Result<Box<dyn Input>>> {
        unreachable!("the plant has no subscriber")
    }

    fn open_dispatch(&self, _: &str) -> Box<dyn Dispatch> {
        unreachable!("the plant has no subscriber")
    }

    fn pull_keys(
        &self,
        _: &SecurityGroup,
        _: &KeyService,
    ) -> BoxFuture<'static, Result<Grant, String>> {
        unreachable!("the plant has no outside key service")
    }
}

struct TimedOutput(UdpOutput, Marks);

impl Output for TimedOutput {
    fn send(&self, message: &[u8]) -> io::Result<()> {
        self.0.send(message)?;
        mark(&self.1);
        Ok(())
    }

    fn probes(&self) -> BoxStream<'static, Vec<u8>> {
        self.0.probes()
    }
}

pub fn mark(marks: &Marks) {
    let mut marks = marks.lock().unwrap();
    if marks.len() < marks.capacity() {
        marks.push(Mark { at: Instant::now(), allocations: allocations::count() });
    }
}
