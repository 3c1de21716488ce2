//! A node that has missed something.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use plantmesh_mesh::documents::{Entries, Serial, Shelf};
use rand::rngs::StdRng;
use rand::{RngCore, SeedableRng};
use tokio::time::sleep;

use crate::node::{Node, PATIENCE, trio, until};

#[tokio::test(start_paused = true)]
async fn a_large_document_crosses_a_slow_link_once_whether_pushed_or_pulled() {
    const BYTES: usize = 1 << 20;
    let [a, b, c] = &trio().await;
    let copies = Arc::new(AtomicUsize::new(0));
    let counter = copies.clone();
    a.switch.set_speed(300_000);
    a.switch.set_tap(Some(Box::new(move |message| {
        counter.fetch_add(message.len() / BYTES, Ordering::Relaxed);
        Vec::new()
    })));
    let shelf = Shelf { name: "large".into(), keep: 2, durable: false, owner: None };
    let put = |number| {
        let mut value = vec![0; BYTES];
        StdRng::seed_from_u64(number).fill_bytes(&mut value);
        let entries = Entries::from([("value".into(), value.into())]);
        drop(a.documents().put(&shelf, Serial(number, 0), entries).unwrap());
    };
    let held = |node: &Node| node.documents().read(&shelf).len();

    put(1);
    until("both have the first", || held(b) == 1 && held(c) == 1).await;
    c.switch.cut(c.id());
    put(2);
    sleep(PATIENCE / 10).await;
    assert_eq!([held(b), held(c)], [2, 1]);
    c.switch.heal();
    until("c has the second", || held(c) == 2).await;
    sleep(PATIENCE / 10).await;
    assert_eq!(copies.load(Ordering::Relaxed), 4);
}

#[tokio::test(start_paused = true)]
async fn a_stragglers_conflict_on_a_system_key_is_not_shown() {
    let [a, _b, c] = &trio().await;
    let write = async |node: &Node, value: &'static str| {
        for key in ["system/hash", "line/speed"] {
            node.store().with_system_keys().put(key, value.into()).await.unwrap();
        }
    };
    c.switch.cut(c.id());
    write(c, "late").await;
    a.store().switch(|mode| mode.is_strong = true, true).await.unwrap();
    write(a, "since").await;
    c.switch.heal();
    until("c has handed in", || a.store().consistency().stragglers.is_empty()).await;

    assert_eq!(a.store().with_system_keys().conflicts_from(0).await.len(), 2);
    let shown = a.store().conflicts_from(0).await;
    assert_eq!(Vec::from_iter(shown.iter().map(|(_, conflict)| &conflict.key)), ["line/speed"]);
    assert_eq!(a.store().consistency().conflicts.len(), 1);
}
