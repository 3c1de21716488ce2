//! Nodes on the test's own runtime, whose clock is paused.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use plantmesh_mesh::host::{Clock, Entropy, Lane, Mono, Tasks};
use plantmesh_mesh::{
    Host, Member, Mesh, NodeId, NodeOptions, Profile, PublicKey, SealingKey, StartError, Storage,
    Timing, found,
};
use rand::rngs::StdRng;
use rand::{RngCore, SeedableRng};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use crate::disk::MemoryDisk;
use crate::network::Switch;

pub const PATIENCE: Duration = Duration::from_secs(60);
pub const TTL: Duration = Timing::Standard.ttl();

struct Parts {
    began: Instant,
    tasks: Mutex<Option<JoinSet<()>>>,
    random: Mutex<StdRng>,
}

impl Clock for Parts {
    fn now(&self) -> Mono {
        Mono(0) + self.began.elapsed()
    }

    fn wall(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + self.began.elapsed()
    }

    fn sleep_until(&self, deadline: Mono) -> BoxFuture<'static, ()> {
        Box::pin(sleep(deadline - self.now()))
    }
}

impl Tasks for Parts {
    fn spawn(&self, _: Lane, task: BoxFuture<'static, ()>) {
        self.tasks.lock().iter_mut().zip([task]).for_each(|(tasks, task)| _ = tasks.spawn(task));
    }
}

impl Entropy for Parts {
    fn fill(&self, bytes: &mut [u8]) {
        self.random.lock().fill_bytes(bytes);
    }
}

/// Dropping it ends the host's tasks.
pub struct Machine {
    pub host: Host,
    parts: Arc<Parts>,
}

impl Machine {
    pub fn new(seed: u64) -> Machine {
        let (tasks, random) = (Some(JoinSet::new()).into(), StdRng::seed_from_u64(seed).into());
        let parts = Arc::new(Parts { began: Instant::now(), tasks, random });
        Machine { host: Host::new(parts.clone(), parts.clone(), parts.clone()), parts }
    }

    pub async fn open(&self, disk: &MemoryDisk) -> Storage {
        Storage::open(&self.host, Arc::new(disk.clone())).await.unwrap()
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.parts.tasks.lock().take();
    }
}

pub struct Node {
    mesh: Mesh,
    pub disk: MemoryDisk,
    pub switch: Switch,
    _machine: Machine,
}

impl std::ops::Deref for Node {
    type Target = Mesh;

    fn deref(&self) -> &Mesh {
        &self.mesh
    }
}

pub fn member(number: u8) -> Member {
    let address = format!("127.0.0.{number}:7400").parse().unwrap();
    let profile =
        Profile { name: format!("n{number}"), address, cell: "line".into(), is_witness: false };
    Member::new(PublicKey([number; 32]), SealingKey::from_bytes([number; 32]).public_key(), profile)
}

/// The disk of node 1, which has founded a mesh and never run.
pub async fn founded() -> MemoryDisk {
    let (machine, disk) = (Machine::new(0), MemoryDisk::default());
    found(&machine.host, &machine.open(&disk).await, member(1), Timing::Standard).await.unwrap();
    disk.image()
}

impl Node {
    pub async fn start(number: u8, disk: MemoryDisk, switch: Switch) -> Result<Node, StartError> {
        let machine = Machine::new(number.into());
        let storage = Storage::open(&machine.host, Arc::new(disk.clone())).await?;
        let sealing = SealingKey::from_bytes([number; 32]);
        let options = NodeOptions { sealing, address: None, cell: None };
        let network = switch.port(member(number).key);
        let mesh = Mesh::start(machine.host.clone(), storage, network, options).await?;
        Ok(Node { mesh, disk, switch, _machine: machine })
    }

    /// The only member of its mesh.
    pub async fn alone(number: u8, disk: MemoryDisk) -> Node {
        let node = Node::start(number, disk, Switch::default()).await.unwrap();
        node.catch_up(PATIENCE).await.unwrap();
        node
    }

    pub async fn bring_in(&self, number: u8) -> Node {
        let request = self.invite(PATIENCE).await.unwrap().request(member(number), false);
        let admitted = self.switch.endpoint(self.id()).unwrap().admit(member(number).key, request);
        let (machine, disk) = (Machine::new(0), MemoryDisk::default());
        admitted.await.unwrap().save(&machine.open(&disk).await).await.unwrap();
        let node = Node::start(number, disk.image(), self.switch.clone()).await.unwrap();
        node.catch_up(PATIENCE).await.unwrap();
        node
    }

    pub fn id(&self) -> NodeId {
        self.me().id()
    }

    pub async fn put(&self, key: &str, value: &str) {
        self.store().put(key, Bytes::copy_from_slice(value.as_bytes())).await.unwrap();
    }

    /// From this node's own copy.
    pub fn shows(&self, key: &str) -> Option<Bytes> {
        self.store().list_local(key).remove(key)
    }
}

/// Three voters, of which the first leads the quorum.
pub async fn trio() -> [Node; 3] {
    let a = Node::alone(1, founded().await).await;
    let (b, c) = (a.bring_in(2).await, a.bring_in(3).await);
    let nodes = [a, b, c];
    until("all vote", || nodes.iter().all(|node| node.quorum().voters.len() == 3)).await;
    nodes[0].catch_up(PATIENCE).await.unwrap();
    nodes
}

pub async fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let polling = async {
        while !holds() {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(PATIENCE, polling).await.unwrap_or_else(|_| panic!("never true: {what}"));
}
