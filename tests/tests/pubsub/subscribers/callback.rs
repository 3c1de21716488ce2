//! A program that embeds a node, and takes its messages through the callback.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::BoxFuture;
use plantmesh_core::plant::{KeyService, SecurityGroup, Source, compose};
use plantmesh_core::ports::{Destination, Dispatch, Input, Output, Ports};
use plantmesh_core::security_groups::Grant;
use plantmesh_core::subscribing::Dispatched;
use plantmesh_core::tags::SourceTags;
use plantmesh_mesh::system::{FileDisk, Quic, Threads};
use plantmesh_mesh::{Identity, Mesh, NodeOptions, Profile, Storage, Timing, found};
use plantmesh_pubsub::Value;
use plantmesh_tests::{Scratch, wait_until};

use super::counted;

const PLANT: &str = r#"
    [[subscriber]]
    name = "upstream"
    url = "opc.udp://127.0.0.1:4840"
    [[subscriber.group]]
    name = "ovens"
    reader = [{ name = "oven", publisher-id = 7, writer-id = 1, fields = ["Count"] }]
"#;

/// An input with a burst of messages, of which one comes twice. It opens no socket.
struct Burst(std::vec::IntoIter<u32>, Vec<u8>);

impl Input for Burst {
    fn receive(&mut self) -> BoxFuture<'_, io::Result<&[u8]>> {
        Box::pin(async {
            let Some(count) = self.0.next() else { return std::future::pending().await };
            self.1 = counted(count);
            Ok(&self.1[..])
        })
    }
}

struct BurstOnly;

impl Ports for BurstOnly {
    fn open_input(
        &self,
        _: &str,
        _: Option<&str>,
    ) -> BoxFuture<'static, io::Result<Box<dyn Input>>> {
        let counts = Vec::from_iter((65_000..66_000).chain(65_999..67_000));
        Box::pin(async { Ok(Box::new(Burst(counts.into_iter(), Vec::new())) as Box<dyn Input>) })
    }

    fn read_source(&self, _: &Source, _: Arc<SourceTags>) -> Box<dyn Send + Sync> {
        unreachable!("the plant has no source")
    }

    fn open_output(&self, _: &Destination) -> BoxFuture<'static, io::Result<Box<dyn Output>>> {
        unreachable!("the plant has no publisher")
    }

    fn pull_keys(
        &self,
        _: &SecurityGroup,
        _: &KeyService,
    ) -> BoxFuture<'static, Result<Grant, String>> {
        unreachable!("the plant has no key service")
    }

    fn open_dispatch(&self, _: &str) -> Box<dyn Dispatch> {
        unreachable!("the plant has no dispatch-url")
    }
}

#[tokio::test]
async fn the_callback_gets_each_message_once_in_order_and_again_after_an_error() {
    let (scratch, threads) = (Scratch::create(), Threads::start().unwrap());
    let (host, identity) = (threads.host(), Identity::generate().unwrap());
    let network = Quic::bind(&threads, &identity, "127.0.0.1:0".parse().unwrap()).unwrap();
    let disk = Arc::new(FileDisk::new(scratch.path().join("state")).unwrap());
    let storage = Storage::open(&host, disk).await.unwrap();
    let address = network.local_address().unwrap().to_string().parse().unwrap();
    let profile = Profile { name: "a".into(), address, cell: "default".into(), is_witness: false };
    found(&host, &storage, identity.member(profile), Timing::Relaxed).await.unwrap();
    let options = NodeOptions { sealing: identity.sealing_key(), address: None, cell: None };
    let mesh = Mesh::start(host, storage, network, options).await.unwrap();
    let node = plantmesh_core::Node::start(mesh, Arc::new(BurstOnly)).await.unwrap();

    let (calls, values) = (Arc::new(Mutex::new(Vec::new())), Arc::new(Mutex::new(Vec::new())));
    let (calls_noted, values_noted) = (calls.clone(), values.clone());
    let is_set = node.dispatch_to(move |Dispatched { group, token, messages }| {
        let calls = &mut *calls_noted.lock().unwrap();
        calls.push((group.to_owned(), token));
        if calls.len() == 1 {
            return Err("the database is starting".into());
        }
        let fields = messages.iter().flat_map(|message| message.fields());
        values_noted.lock().unwrap().extend(fields.map(|(n, it)| (n.to_owned(), it.value.clone())));
        Ok(())
    });
    assert!(is_set && !node.dispatch_to(|_| Ok(())));
    let artifact = compose(PLANT, |_| unreachable!()).unwrap();
    node.deploy(artifact, "test".into(), Duration::from_secs(60)).await.unwrap();

    wait_until("every message", || values.lock().unwrap().len() >= 2000);
    let expected = (65_000..67_000).map(|count| ("Count".to_owned(), Value::UInt32(count)));
    assert_eq!(*values.lock().unwrap(), Vec::from_iter(expected));
    let token = node.mesh().leases().acting_token("lease/pubsub/upstream/ovens").unwrap();
    assert!(
        calls.lock().unwrap().iter().all(|call| *call == ("upstream/ovens".into(), Some(token)))
    );
}
