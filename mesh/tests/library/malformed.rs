//! Damaged copies of a busy mesh's own messages, each delivered just ahead of its original so that
//! it meets the state that the original was meant for.
//!
//! `MUTATION_SEEDS=0..200` runs more meshes than the usual few. A seed fixes the mutations but not
//! the traffic, since gossip and Raft draw random numbers of their own.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tokio::time::{sleep, timeout};

use crate::node::{Node, trio};

const ALLOCATION_MAX: usize = 16 << 20;
/// Of each kind of message, so that the frequent ones do not crowd out the rest.
const MUTANTS_PER_KIND: usize = 80;

thread_local! {
    static LARGEST_ALLOCATION: Cell<usize> = const { Cell::new(0) };
    static PANICS: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

struct Measuring;

#[global_allocator]
static ALLOCATOR: Measuring = Measuring;

// SAFETY: every call goes to the system's allocator unchanged.
#[allow(unsafe_code)]
unsafe impl GlobalAlloc for Measuring {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.size() > ALLOCATION_MAX {
            LARGEST_ALLOCATION.set(layout.size());
        }
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe { System.dealloc(pointer, layout) }
    }
}

fn mutate(random: &mut StdRng, message: &[u8]) -> Vec<u8> {
    let (mut bytes, at) = (message.to_vec(), random.random_range(0..message.len()));
    match random.random_range(0..7) {
        0 => bytes.truncate(at),
        1 | 2 => bytes[at] ^= 1 << random.random_range(0..8),
        3 => {
            let huge = [u64::MAX, u64::MAX - 1, 1 << 61, u32::MAX.into(), 1 << 28];
            let huge = postcard::to_stdvec(&huge[random.random_range(0..huge.len())]).unwrap();
            bytes.splice(at..=at, huge);
        }
        4 => bytes[at..].iter_mut().take(8).for_each(|byte| *byte = 0xff),
        5 => bytes[at] = random.random_range(0..4),
        _ => random.fill(&mut bytes[at..]),
    }
    bytes
}

/// The variants at the head of a message and, for a request or response, its order of size.
fn kind_of(message: &[u8]) -> [u8; 4] {
    let ((_, variant), rest) = postcard::take_from_bytes::<(u64, u8)>(message).unwrap();
    match variant {
        0 => [0, rest[0], 0, 0],
        1 | 2 => [variant, 0, 0, rest.len().ilog2() as u8],
        _ => {
            let ((_, body), rest) = postcard::take_from_bytes::<(u64, u8)>(rest).unwrap();
            let inner = if body == 0 { rest[0] } else { 0 };
            [variant, body, inner, u8::from(rest.len() > 64)]
        }
    }
}

/// Results are ignored, since a well-formed lie may disturb any of this.
async fn keep_busy(nodes: &[Node; 3], with_snapshot: bool) {
    let [a, b, c] = nodes;
    let _elections = nodes.each_ref().map(|node| node.leases().elect("scheduler".into()));
    let write = async |round: u64| {
        let writes = nodes.iter().flat_map(|node| {
            let value = format!("{round} {}", node.id());
            ["line/a", "strong/a"].map(|key| node.store().put(key, value.clone().into()))
        });
        join_all(writes).await;
    };
    write(0).await;
    let _ = b.secrets().set("press", b"hunter2").await;
    let _ = c.set_maintenance("n2", true).await;
    let _ = c.store().switch(|mode| mode.is_strong = true, true).await;
    let _ = b.store().switch(|mode| mode.is_strong = false, true).await;
    // A new leader, and a node with something to catch up on.
    a.switch.cut(a.id());
    write(1).await;
    if with_snapshot {
        let keys = Vec::from_iter((0..1300).map(|count| format!("strong/{}", count % 4)));
        let writes = keys.iter().enumerate();
        join_all(writes.map(|(n, key)| b.store().put(key, n.to_string().into()))).await;
    }
    a.switch.heal();
    sleep(Duration::from_secs(1)).await;
    join_all(nodes.iter().map(|node| node.step_down())).await;
    write(2).await;
    sleep(Duration::from_secs(1)).await;
}

/// Returns how many mutants of each kind were sent, and what went wrong.
async fn disturb_a_mesh(seed: u64) -> (BTreeMap<[u8; 4], usize>, Vec<String>) {
    let (nodes, mut random) = (trio().await, StdRng::seed_from_u64(seed));
    let sent = Arc::new(Mutex::new(BTreeMap::new()));
    let counts = sent.clone();
    nodes[0].switch.set_tap(Some(Box::new(move |message| {
        let mut counts = counts.lock();
        let count = counts.entry(kind_of(message)).or_insert(0);
        // Only the first answer to a request is read, so some originals must go alone.
        let copies = if random.random_ratio(1, 3) { 8.min(MUTANTS_PER_KIND - *count) } else { 0 };
        *count += copies;
        (0..copies).map(|_| mutate(&mut random, message)).collect()
    })));
    let _ = timeout(Duration::from_secs(20), keep_busy(&nodes, seed % 4 == 3)).await;
    assert!(nodes.iter().all(|node| node.malformed_messages() > 0));

    let failures = nodes.iter().filter_map(|node| node.failed().now_or_never());
    let failures = failures.filter(|cause| !cause.contains("has been removed from the mesh"));
    // automerge's panics are caught at the call, and cost only the change that caused them.
    let panics = PANICS.take().into_iter().filter(|panic| !panic.contains("/automerge-"));
    let allocation = Some(LARGEST_ALLOCATION.take()).filter(|bytes| *bytes > 0);
    let allocation = allocation.map(|bytes| format!("an allocation of {bytes} bytes"));
    let sent = sent.lock().clone();
    (sent, panics.chain(failures).chain(allocation).collect())
}

#[tokio::test(start_paused = true)]
async fn no_honest_message_is_taken_for_malformed() {
    let nodes = trio().await;
    keep_busy(&nodes, true).await;
    assert_eq!(nodes.each_ref().map(|node| node.malformed_messages()), [0; 3]);
}

#[test]
fn damaged_messages_are_counted_and_stop_nothing() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        PANICS.with_borrow_mut(|panics| panics.push(panic.to_string()));
        report(panic);
    }));
    let seeds = std::env::var("MUTATION_SEEDS").unwrap_or("0..4".into());
    let (first, end) = seeds.split_once("..").unwrap();
    let (mut total, mut problems) = (BTreeMap::<_, usize>::new(), Vec::new());
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_time().start_paused(true).build().unwrap();
        let (sent, found) = runtime.block_on(disturb_a_mesh(seed));
        drop(runtime);
        PANICS.take();
        println!("seed {seed}: {} mutants, {:?}", sent.values().sum::<usize>(), found.first());
        sent.into_iter().for_each(|(kind, count)| *total.entry(kind).or_default() += count);
        problems.extend(found.first().map(|problem| format!("seed {seed}: {problem}")));
    }
    println!("{} mutants, by kind: {total:?}", total.values().sum::<usize>());
    assert!(problems.is_empty(), "{problems:#?}");
    // Leases, gossip, document changes, appends, proposals, and answers to the last two.
    for head in [&[0][..], &[1], &[2], &[3, 0, 0], &[3, 0, 5], &[4, 0, 0], &[4, 0, 6]] {
        assert!(total.iter().any(|(kind, sent)| kind.starts_with(head) && *sent > 0), "{head:?}");
    }
}
