//! What a node holds does not grow with the mesh's age.

use futures_util::FutureExt;
use futures_util::future::join_all;

use crate::node::{Node, PATIENCE, founded, trio, until};

#[tokio::test(start_paused = true)]
async fn overwrites_do_not_grow_a_document_past_one_generation() {
    let a = Node::alone(1, founded().await).await;
    let b = a.bring_in(2).await;
    let mut sizes = Vec::new();
    for count in 0..300 {
        a.put(&format!("line/{}", count % 4), &format!("{count:01000}")).await;
        sizes.push(a.footprint().document_bytes);
    }
    let (early, late) = (sizes[..100].iter().max().unwrap(), sizes[100..].iter().max().unwrap());
    assert!(*late <= early + early / 10 && *late < 100_000, "{early} bytes, then {late}");
    until("the peer has the same", || b.store().list_local("") == a.store().list_local("")).await;
    assert_eq!(b.footprint().document_bytes, a.footprint().document_bytes);
    let restarted = Node::start(1, a.disk.image(), Default::default()).await.unwrap();
    assert_eq!(restarted.shows("line/3"), Some(format!("{:01000}", 299).into()));
}

#[tokio::test(start_paused = true)]
async fn deletions_are_forgotten_and_a_node_that_was_away_brings_nothing_back() {
    let nodes @ [a, b, c] = &trio().await;
    let versions = |node: &Node| node.footprint().eventual_versions;
    a.put("line/by-a", "1").await;
    c.put("line/by-c", "1").await;
    until("all have both", || nodes.iter().all(|node| versions(node) == 2)).await;
    c.switch.cut(c.id());
    for key in ["line/by-a", "line/by-c"] {
        b.store().delete(key).await.unwrap();
    }
    // The deletion of c's write must stay for as long as c may offer that write.
    until("a has dropped its write", || a.store().list_local("").is_empty() && versions(a) == 2)
        .await;
    let mut watches = [a, b].map(|node| node.store().watch(""));
    c.switch.heal();
    until("all is forgotten", || nodes.iter().all(|node| versions(node) == 0)).await;
    assert_eq!(watches.each_mut().map(|watch| watch.next().now_or_never()), [None, None]);
    let restarted = Node::start(3, c.disk.image(), Default::default()).await.unwrap();
    assert_eq!(versions(&restarted), 0);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_saw_a_deletion_and_was_away_while_it_was_forgotten_never_sees_the_key_again() {
    let [a, b, c] = &trio().await;
    for (writer, deleter) in [(a, b), (b, a)] {
        writer.put("line/a", "1").await;
        until("all have it", || [deleter, c].iter().all(|n| n.shows("line/a").is_some())).await;
        deleter.store().delete("line/a").await.unwrap();
        until("it is gone", || c.shows("line/a").is_none()).await;
        c.switch.cut(c.id());
        let mut watch = c.store().watch("");
        until("it is forgotten", || deleter.footprint().eventual_versions == 0).await;
        assert_eq!(c.footprint().eventual_versions, 2);
        c.switch.heal();
        until("c has forgotten too", || c.footprint().eventual_versions == 0).await;
        assert_eq!(watch.next().now_or_never(), None);
    }
}

#[tokio::test(start_paused = true)]
async fn the_log_is_purged_and_a_late_joiner_gets_a_snapshot() {
    let a = Node::alone(1, founded().await).await;
    a.put("strong/first", "kept").await;
    a.secrets().set("press", b"hunter2").await.unwrap();
    let keys = Vec::from_iter((0..100).map(|key| format!("strong/{key}")));
    for round in 0..32 {
        let value = round.to_string();
        join_all(keys.iter().map(|key| a.put(key, &value))).await;
        assert!(a.footprint().log_entries <= 1400, "{:?}", a.footprint());
    }
    let all = a.store().list("").await.unwrap();
    assert_eq!((all.len(), &all["strong/first"][..]), (101, &b"kept"[..]));
    let b = a.bring_in(2).await;
    assert_eq!(b.store().list("").await.unwrap(), all);
    assert!(b.footprint().log_entries <= 1400);
    until("it has the ring", || b.secrets().get("press").is_ok()).await;
    let restarted = Node::start(1, a.disk.image(), Default::default()).await.unwrap();
    restarted.catch_up(PATIENCE).await.unwrap();
    assert_eq!(restarted.store().list_local(""), all);
}

#[tokio::test(start_paused = true)]
async fn a_purge_that_a_silent_peer_held_up_is_finished_after_a_restart() {
    let a = Node::alone(1, founded().await).await;
    let b = a.bring_in(2).await;
    a.switch.cut(b.id());
    let keys = Vec::from_iter((0..100).map(|key| format!("strong/{key}")));
    for round in 0..19 {
        let value = round.to_string();
        join_all(keys.iter().map(|key| a.put(key, &value))).await;
    }
    assert!(a.footprint().log_entries > 1900, "the purge was held up: {:?}", a.footprint());
    let restarted = Node::alone(1, a.disk.image()).await;
    until("the log is purged", || restarted.footprint().log_entries < 1200).await;
    assert_eq!(restarted.shows("strong/99"), Some("18".into()));
}
