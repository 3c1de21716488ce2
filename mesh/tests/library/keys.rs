use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use plantmesh_mesh::store::{Change, Quota, QuotaExceeded, StoreError, Watch};
use tokio::time::{sleep, timeout};

use crate::node::{Node, founded, trio, until};

/// Every change until there has been none for a while.
async fn drain(watch: &mut Watch) -> Vec<String> {
    let mut changes = Vec::new();
    while let Ok(Change { key, value }) = timeout(Duration::from_secs(1), watch.next()).await {
        let value = value.map_or("gone".into(), |value| String::from_utf8(value.into()).unwrap());
        changes.push(format!("{key}={value}"));
    }
    changes
}

#[tokio::test(start_paused = true)]
async fn a_watch_gives_the_keys_and_then_each_change_in_either_mode() {
    let [a, b, c] = &trio().await;
    for key in ["line/old", "strong/old", "other/old"] {
        c.put(key, "0").await;
    }
    let (mut line, mut strong) = (c.store().watch("line/"), c.store().watch("strong/"));
    assert_eq!(drain(&mut line).await, ["line/old=0"]);
    a.put("strong/new", "1").await;
    b.store().delete("strong/old").await.unwrap();
    assert_eq!(drain(&mut strong).await, ["strong/old=0", "strong/new=1", "strong/old=gone"]);

    for is_strong in [false, true, false, true] {
        b.store().switch(|mode| mode.is_strong = is_strong, false).await.unwrap();
        assert_eq!(drain(&mut line).await, [""; 0], "a switch changes no key");
        for key in ["line/speed", "other/speed"] {
            a.put(key, "1").await;
        }
        assert_eq!(drain(&mut line).await, ["line/speed=1"]);
        b.store().delete("line/speed").await.unwrap();
        assert_eq!(drain(&mut line).await, ["line/speed=gone"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_watcher_that_lags_skips_to_the_latest() {
    let node = Node::alone(1, founded().await).await;
    node.put("line/doomed", "0").await;
    let mut watch = node.store().watch("line/");
    assert_eq!(drain(&mut watch).await, ["line/doomed=0"]);
    node.store().delete("line/doomed").await.unwrap();
    let values = Vec::from_iter((1..=3000).map(|count| count.to_string()));
    join_all(values.iter().map(|value| node.put("line/count", value))).await;
    node.put("line/count", "last").await;
    assert_eq!(drain(&mut watch).await, ["line/doomed=gone", "line/count=last"]);
}

#[tokio::test(start_paused = true)]
async fn a_quota_refuses_growth_and_nothing_else() {
    let node = Node::alone(1, founded().await).await;
    let (store, quota) = (node.store(), Quota { keys: 2, bytes: 100 });
    for prefix in ["loosey/", "strong/"] {
        let key = |name| format!("{prefix}{name}");
        let refusal = Err(QuotaExceeded { prefix: Some(prefix.into()), quota }.into());
        store.set_quota(prefix, quota).await.unwrap();
        node.put(&key("a"), "1").await;
        node.put(&key("b"), "1").await;
        assert_eq!(store.put(&key("c"), "1".into()).await, refusal);
        assert_eq!(store.put(&key("a"), vec![0; 84].into()).await, refusal);
        store.put(&key("a"), vec![0; 83].into()).await.unwrap();
        assert_eq!(store.quotas()[prefix], (quota, quota));
        node.put("elsewhere/c", prefix).await;
        store.delete(&key("a")).await.unwrap();
        node.put(&key("c"), "1").await;
        assert_eq!(
            Vec::from_iter(store.list(prefix).await.unwrap().into_keys()),
            ["b", "c"].map(key)
        );
    }
    assert_eq!(store.set_quota("a/b/", quota).await, Err(StoreError::QuotaPrefix));
}

#[tokio::test(start_paused = true)]
async fn deleting_makes_room_after_a_switch_back_to_eventual() {
    let node = Node::alone(1, founded().await).await;
    let store = node.store();
    store.set_quota("line/", Quota { keys: 2, bytes: 100 }).await.unwrap();
    store.switch(|mode| mode.is_strong = true, false).await.unwrap();
    node.put("line/a", "1").await;
    node.put("line/b", "1").await;
    store.switch(|mode| mode.is_strong = false, false).await.unwrap();
    let is_refused =
        async |key| matches!(store.put(key, "1".into()).await, Err(StoreError::Quota(_)));
    assert!(is_refused("line/c").await);
    node.put("line/b", "2").await;
    store.delete("line/a").await.unwrap();
    node.put("line/c", "1").await;
    assert!(is_refused("line/a").await);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_changes_nothing_leaves_no_trace() {
    let nodes = trio().await;
    let keys = BTreeMap::from([("line/a".into(), "1".into()), ("strong/a".into(), "1".into())]);
    nodes[0].put("line/a", "1").await;
    nodes[0].put("strong/a", "1").await;
    until("all have both", || nodes.iter().all(|node| node.store().list_local("") == keys)).await;
    let footprints = async || {
        sleep(Duration::from_secs(3)).await;
        nodes.each_ref().map(|node| node.footprint())
    };
    let before = footprints().await;
    for node in &nodes {
        for prefix in ["line/", "strong/"] {
            node.put(&format!("{prefix}a"), "1").await;
            node.store().delete(&format!("{prefix}absent")).await.unwrap();
        }
    }
    assert_eq!(footprints().await, before);
    nodes[1].put("line/a", "2").await;
    nodes[1].put("strong/a", "2").await;
    let after = footprints().await[0];
    assert_eq!(after.log_entries, before[0].log_entries + 1);
    assert_ne!(after.document_bytes, before[0].document_bytes);
}
