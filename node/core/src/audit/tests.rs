use std::collections::BTreeMap;

use plantmesh_mesh::documents::Serial;
use plantmesh_mesh::host::Mono;
use plantmesh_mesh::store::Conflict;
use plantmesh_mesh::system::{FileDisk, Quic, Threads};
use plantmesh_mesh::{Identity, NodeOptions, Profile, Storage, Timing, found};

use super::gate::{PACE, WINDOW};
use super::queue::{BATCH_DELAY_MAX, BATCH_EVENTS_MAX, QUEUED_MAX, REFUSALS_BURST, WRITES_BURST};
use super::series::{SEGMENT_CHANGES_MAX, SEGMENT_EVENTS_MAX, Segments};
use super::*;

const YEAR_MS: u64 = 365 * 24 * 3_600_000;

fn at(span: Duration) -> Now {
    Now { mono: Mono(0) + span, wall_ms: 57 * YEAR_MS + span.as_millis() as u64 }
}

fn start() -> Now {
    at(Duration::ZERO)
}

fn action(name: &str, detail: impl ToString) -> Action {
    Action::new("ada", name, detail.to_string())
}

fn taken(queue: &mut Queue) -> Vec<Action> {
    queue.take(0, start()).into_values().flatten().map(|line| line.action).collect()
}

/// One node's copy of a series. Returns how many batches were added.
fn write(copy: &mut Segments, node: &str, queue: &mut Queue) -> usize {
    let lines = queue.take(series::newest_stamp(copy), start()).into_values().flatten().collect();
    let batches: usize = copy.iter().map(|(_, entries)| entries.len()).sum();
    let added = series::append(copy, 0, node, lines, (batches as u64) << 32);
    let count = added.values().map(BTreeMap::len).sum();
    for (serial, entries) in added {
        match copy.last_mut().filter(|(newest, _)| *newest == serial) {
            Some((_, known)) => Arc::make_mut(known).extend(entries),
            None => copy.push((serial, Arc::new(entries))),
        }
    }
    count
}

fn details(copy: &Segments, filter: &Filter) -> Vec<String> {
    let events = query::events(std::slice::from_ref(copy), filter);
    events.into_iter().map(|event| event.detail).collect()
}

#[test]
fn a_batch_is_due_at_500_events_or_5_seconds() {
    let mut queue = Queue::new(0);
    assert_eq!(queue.next_wake(), None);
    queue.note(None, action("drain", 0), start());
    let almost = at(BATCH_DELAY_MAX - Duration::from_millis(1));
    (2..BATCH_EVENTS_MAX).for_each(|n| queue.note(None, action("drain", n), almost));
    assert!(!queue.is_due(almost.mono) && queue.is_due(at(BATCH_DELAY_MAX).mono));
    queue.note(None, action("drain", 0), almost);
    assert!(queue.is_due(almost.mono));
    assert_eq!(write(&mut Segments::new(), "a", &mut queue), 1);
    assert_eq!(queue.next_wake(), None);
}

#[test]
fn a_full_queue_counts_what_it_drops_and_keeps_room_for_other_kinds() {
    let mut queue = Queue::new(0);
    (0..QUEUED_MAX + 7).for_each(|n| queue.note(None, action("takeover", n), start()));
    queue.note(None, action("drain", "a"), start());
    let actions = taken(&mut queue);
    assert_eq!((actions.len(), &actions[0]), (QUEUED_MAX + 2, &action("drain", "a")));
    assert!(actions.last().unwrap().detail.starts_with("7 events"));
}

#[test]
fn a_flood_of_refusals_is_counted() {
    let mut queue = Queue::new(0);
    (0..REFUSALS_BURST + 90).for_each(|n| queue.note_refusal(action("refused", n), start()));
    queue.summarise(at(WINDOW), false);
    queue.note_refusal(action("refused", "later"), at(WINDOW));
    let actions = taken(&mut queue);
    let [summary, later] = &actions[REFUSALS_BURST as usize..] else { panic!("{actions:?}") };
    assert!(summary.detail.starts_with("90 more refusals") && later.detail == "later");
}

#[test]
fn after_a_burst_one_write_a_second_is_listed_and_the_rest_counted_by_actor() {
    let mut queue = Queue::new(0);
    let admitted = (0..WRITES_BURST + 3).filter(|_| queue.admit_write("mes", start())).count();
    assert_eq!(admitted as u32, WRITES_BURST);
    assert_eq!(
        [PACE, PACE, PACE * 2].map(|t| queue.admit_write("ada", at(t))),
        [true, false, true]
    );
    queue.summarise(at(WINDOW), false);
    let counts = taken(&mut queue).into_iter().map(|a| format!("{} {}", a.actor, &a.detail[..2]));
    assert_eq!(Vec::from_iter(counts), ["ada 1 ", "mes 3 "]);
}

#[test]
fn an_event_that_several_nodes_derive_is_shown_once() {
    let derive = |copy: &mut Segments, node: &str| {
        let mut queue = Queue::new(0);
        for _ in 0..2 {
            queue.note(Some(batch::once_key("lease/7")), action("takeover", node), start());
        }
        write(copy, node, &mut queue)
    };
    let (mut here, mut cut_off) = (Segments::new(), vec![(Serial(1, 0), Arc::default())]);
    assert_eq!(
        [derive(&mut here, "a"), derive(&mut here, "b"), derive(&mut cut_off, "c")],
        [1, 0, 1]
    );
    assert_eq!(details(&[here, cut_off].concat(), &Filter::default()), ["a"]);
}

#[test]
fn an_effect_follows_its_cause_whatever_the_clocks_say() {
    let mut copy = Segments::new();
    let years = [2027, 1970, 2099, 1970, 2027];
    for year in years {
        let mut queue = Queue::new(0);
        let now = Now { wall_ms: (year - 1970) * YEAR_MS, ..start() };
        queue.note(None, action("drain", year), now);
        write(&mut copy, "a", &mut queue);
    }
    assert_eq!(details(&copy, &Filter::default()), years.map(|year| year.to_string()));
}

#[test]
fn pages_join_up_where_the_batches_of_two_nodes_interleave() {
    let (mut copy, mut queues) = (Segments::new(), [Queue::new(0), Queue::new(0)]);
    for n in 0..2400 {
        queues[n % 2].note(None, action("drain", n), at(Duration::from_millis(n as u64)));
    }
    for queue in &mut queues {
        queue.stamp(0);
        write(&mut copy, "a", queue);
    }
    let (mut filter, mut paged) = (Filter { limit: Some(333), ..Filter::default() }, Vec::new());
    while let page @ [first, ..] = &query::events(std::slice::from_ref(&copy), &filter)[..] {
        filter.before = Some(first.id.parse().unwrap());
        paged.splice(..0, page.iter().map(|event| event.detail.clone()));
    }
    assert_eq!(paged, Vec::from_iter((0..2400).map(|n| n.to_string())));
}

#[test]
fn long_text_is_cut_but_a_lost_value_is_kept_whole() {
    let cut = action("drain", "ö".repeat(DETAIL_BYTES_MAX)).within_limits().detail;
    assert!(cut.len() <= DETAIL_BYTES_MAX && cut.ends_with("ö…"));
    let value = "€".repeat(20_000);
    let conflict =
        Conflict { node: "c".into(), key: "k".repeat(512), value: Some(value.clone().into()) };
    let parts = chronicle::describe(&conflict);
    assert!(parts.iter().all(|part| part.len() <= DETAIL_BYTES_MAX));
    assert_eq!(String::from_iter(parts.iter().map(|p| p.split_once(": ").unwrap().1)), value);
}

#[test]
fn damaged_batches_hide_nothing_else() {
    let (mut copy, mut queue) = (Segments::new(), Queue::new(0));
    queue.note(None, action("drain", "x".repeat(600)), start());
    write(&mut copy, "a", &mut queue);
    let entries = Arc::make_mut(&mut copy[0].1);
    let whole = entries.values().next().unwrap().clone();
    entries.extend((0..whole.len() / 2).map(|length| (length.to_string(), whole.slice(..length))));
    assert_eq!(details(&copy, &Filter::default()).len(), 1);
}

#[tokio::test]
async fn a_noisy_kind_pushes_out_only_its_own_oldest() {
    let folder = tempfile::tempdir().unwrap();
    let (threads, identity) = (Threads::start().unwrap(), Identity::generate().unwrap());
    let network = Quic::bind(&threads, &identity, "127.0.0.1:0".parse().unwrap()).unwrap();
    let disk = Arc::new(FileDisk::new(folder.path().join("state")).unwrap());
    let storage = Storage::open(&threads.host(), disk).await.unwrap();
    let address = network.local_address().unwrap().to_string().parse().unwrap();
    let profile = Profile { name: "a".into(), address, cell: "line".into(), is_witness: false };
    found(&threads.host(), &storage, identity.member(profile), Timing::Relaxed).await.unwrap();
    let options = NodeOptions { sealing: identity.sealing_key(), address: None, cell: None };
    let audit =
        Audit::start(&Mesh::start(threads.host(), storage, network, options).await.unwrap());

    for n in 0..=SEGMENT_CHANGES_MAX {
        audit.record(action("drain", n)).await.unwrap();
    }
    assert_eq!(Series::Actions.read(&audit.0.documents).len(), 2);
    let kept = usize::from(Series::Nodes.shelf().keep) * SEGMENT_EVENTS_MAX;
    for round in 0..2 * kept / BATCH_EVENTS_MAX {
        audit.0.enqueue(|queue, now| {
            let numbers = round * BATCH_EVENTS_MAX..(round + 1) * BATCH_EVENTS_MAX;
            numbers.for_each(|n| queue.note(None, action("takeover", n), now));
        });
        audit.flush().await.unwrap();
    }
    let numbers = audit.events(&Filter::default()).into_iter().map(|e| e.detail.parse().unwrap());
    assert!((0..=SEGMENT_CHANGES_MAX).chain(kept..2 * kept).eq(numbers.collect::<Vec<usize>>()));
}
