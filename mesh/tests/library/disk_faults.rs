//! Each write, resize and sync of a short history goes wrong in turn.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;

use crate::disk::{Fault, MemoryDisk};
use crate::node::{Node, founded};

/// For each key, the last acknowledged value and any later ones whose fate is unknown.
type Allowed = BTreeMap<&'static str, Vec<Option<Bytes>>>;

/// Also returns the disk as it is when the last write has ended.
async fn live_through(disk: MemoryDisk) -> (Allowed, MemoryDisk) {
    let mut allowed = Allowed::new();
    let Ok(node) = Node::start(1, disk.clone(), Default::default()).await else {
        return (allowed, disk.image());
    };
    let large = Some(Bytes::from(vec![7; 60_000]));
    let history = [
        ("strong/a", Some("1".into())),
        ("line/a", Some("1".into())),
        ("line/b", large),
        ("strong/a", Some("2".into())),
        ("line/a", None),
    ];
    for (key, value) in history {
        let result = match value.clone() {
            Some(value) => node.store().put(key, value).await,
            None => node.store().delete(key).await,
        };
        let values = allowed.entry(key).or_insert_with(|| vec![None]);
        match result {
            Ok(()) => *values = vec![value],
            Err(error) => {
                assert!(disk.struck().is_some(), "{error}");
                values.extend(error.is_fate_unknown().then_some(value));
                break;
            }
        }
    }
    (allowed, disk.image())
}

async fn sweep(fault: Fault) {
    let (fresh, mut struck) = (founded().await, Vec::new());
    for operation in 0..1000 {
        let disk = fresh.image();
        disk.plan(operation, fault);
        let (allowed, image) = live_through(disk.clone()).await;
        let kind = disk.struck();
        let node = Node::alone(1, image).await;
        for (key, values) in &allowed {
            let found = node.store().get(key).await.unwrap();
            assert!(values.contains(&found), "{key} after {fault:?} at {kind:?} {operation}");
        }
        let Some(kind) = kind else {
            println!("{fault:?}: {operation} operations");
            return assert_eq!(BTreeSet::from_iter(struck), ["set_len", "sync", "write"].into());
        };
        struck.push(kind);
    }
    panic!("the history never ends");
}

#[tokio::test(start_paused = true)]
async fn a_failed_operation_loses_nothing_acknowledged() {
    sweep(Fault::Error).await;
}

#[tokio::test(start_paused = true)]
async fn a_torn_operation_loses_nothing_acknowledged() {
    sweep(Fault::Tear).await;
}

#[tokio::test(start_paused = true)]
async fn a_power_cut_loses_nothing_acknowledged() {
    sweep(Fault::LoseUnsynced).await;
}
