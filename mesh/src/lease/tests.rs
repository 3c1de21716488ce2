//! One test for each rule of the protocol. The model check explores how they combine.

use std::collections::BTreeSet;
use std::time::Duration;

use super::*;
use crate::NodeId;

const TTL: Duration = Duration::from_millis(160);
const A: NodeId = NodeId(1);
const B: NodeId = NodeId(2);
const C: NodeId = NodeId(3);
const D: NodeId = NodeId(4);

fn at(millis: u64) -> Mono {
    Mono(millis * 1_000_000)
}

fn table() -> LeaseTable {
    let mut table = LeaseTable::default();
    table.apply(LeaseCommand::SetVoters(BTreeSet::from([A, B, C])));
    table
}

fn support(holder: &mut Holder, now: u64, epoch: EpochId, voters: [NodeId; 2]) {
    voters.into_iter().for_each(|voter| holder.on_promise(at(now), voter, epoch, at(now)));
}

/// Gets the holder's next epoch supported and committed.
fn commit_epoch(holder: &mut Holder, table: &mut LeaseTable, now: u64) -> EpochId {
    holder.observe(at(now), table, true);
    let epoch = holder.epochs(at(now)).last().unwrap().id;
    assert_eq!(holder.proposal(at(now), table), None, "it has no majority yet");
    support(holder, now, epoch, [B, C]);
    table.apply(holder.proposal(at(now), table).unwrap());
    holder.observe(at(now), table, true);
    epoch
}

fn open(node: NodeId, table: &mut LeaseTable) -> (Holder, EpochId) {
    let mut holder = Holder::new(node, 7, TTL);
    let epoch = commit_epoch(&mut holder, table, 0);
    (holder, epoch)
}

fn want(key: &str, claim: &str) -> Want {
    Want { key: key.into(), claims: vec![Claim { name: claim.into(), block: 100 }] }
}

fn acquire(table: &mut LeaseTable, lapsed: &[EpochId], by: EpochId, want: Want) {
    table.apply(LeaseCommand::Acquire { lapsed: lapsed.to_vec(), by: Some(by), wants: vec![want] });
}

#[test]
fn support_counts_from_the_send_less_the_drift_margin() {
    let (mut holder, epoch) = open(A, &mut table());
    holder.on_promise(at(90), B, epoch, at(50));
    assert_eq!(holder.authority(at(90)).unwrap().until, at(150), "one voter is no majority");
    holder.on_promise(at(95), C, epoch, at(40));
    assert_eq!(holder.authority(at(95)).unwrap().until, at(190));
    assert_eq!(holder.authority(at(190)), None);
}

#[test]
fn rule_1_a_lapse_is_final_and_a_renewal_keeps_the_token() {
    let mut table = table();
    let (mut holder, old) = open(A, &mut table);
    acquire(&mut table, &[], old, want("k", "w"));
    support(&mut holder, 151, old, [B, C]);
    assert_eq!(holder.authority(at(151)), None);
    assert_eq!(holder.epochs(at(151)).count(), 0);

    let new = commit_epoch(&mut holder, &mut table, 152);
    assert_eq!(holder.authority(at(152)).unwrap().epoch, new);
    assert_eq!(table.lease("k").map(|lease| (lease.holder, lease.token)), Some((A, 1)));
}

#[test]
fn rule_2_a_pending_renewal_needs_both_epochs() {
    let mut table = table();
    let (mut holder, old) = open(A, &mut table);
    table.apply(LeaseCommand::SetVoters(BTreeSet::from([A, B, D])));
    holder.observe(at(10), &table, true);
    let new = holder.epochs(at(10)).last().unwrap().id;
    support(&mut holder, 10, new, [B, D]);
    assert!(matches!(holder.proposal(at(10), &table), Some(LeaseCommand::Renew { .. })));
    support(&mut holder, 100, old, [B, C]);
    assert_eq!(holder.authority(at(100)).unwrap().until, at(160));
    holder.observe(at(160), &table, true);
    assert_eq!(holder.authority(at(160)), None);
}

#[test]
fn rule_3_booting_and_forgetting_count_as_promising() {
    let epoch = |serial| EpochId { node: A, incarnation: 7, serial };
    let mut voter = Voter::new(at(1000));
    assert_eq!(voter.answer(at(1060), epoch(0), TTL), Promise::Live { left: at(100) - at(0) });
    (0..10).for_each(|serial| voter.promise(at(2000), epoch(serial)));
    assert_eq!(voter.answer(at(2060), epoch(0), TTL), Promise::Live { left: at(100) - at(0) });
}

#[test]
fn rule_4_only_promises_older_than_the_round_trip_prove_a_lapse() {
    let mut table = table();
    open(A, &mut table);
    let mut probe = Probe::new(table.current_epoch(A).unwrap().clone());
    let ran_out = |millis| Promise::RanOut { ago: Duration::from_millis(millis) };
    probe.ask(at(0));
    probe.on_answer(at(1), B, at(0), ran_out(5));
    probe.on_answer(at(32), C, at(0), ran_out(34));
    probe.ask(at(40));
    probe.on_answer(at(41), C, at(40), ran_out(43));
    assert!(!probe.has_lapsed(), "the two good answers are to different queries");
    probe.on_answer(at(42), B, at(40), ran_out(45));
    assert!(probe.has_lapsed());
}

#[test]
fn rule_5_a_takeover_spares_an_epoch_that_was_renewed() {
    let mut table = table();
    let (mut holder, old) = open(A, &mut table);
    let (_, standby) = open(B, &mut table);
    acquire(&mut table, &[], old, want("k", "w"));
    let new = commit_epoch(&mut holder, &mut table, 500);
    acquire(&mut table, &[old], standby, want("k", "w"));
    assert_eq!(table.lease("k").unwrap().holder, A);

    acquire(&mut table, &[new], standby, want("k", "w"));
    let lease = table.lease("k").unwrap();
    assert_eq!((lease.holder, lease.token, lease.origin), (B, 2, Origin::TakenFrom(A)));
    assert_eq!((lease.grants[0].first, lease.grants[0].skipped), (100, 100));
}

#[test]
fn claims_never_overlap_and_their_ceilings_outlive_leases() {
    let mut table = table();
    let ((_, a), (_, b)) = (open(A, &mut table), open(B, &mut table));
    acquire(&mut table, &[], a, want("old", "w"));
    acquire(&mut table, &[], b, want("new", "w"));
    assert_eq!(table.lease("new"), None);

    let usage = |next| Usage { key: "old".into(), token: 1, next: vec![next] };
    table.apply(LeaseCommand::Reserve(vec![usage(60)]));
    assert_eq!(table.ceiling("w"), 160);
    table.apply(LeaseCommand::Transfer(vec![Transfer { usage: usage(70), to: None }]));
    table.apply(LeaseCommand::Reserve(vec![usage(65)]));
    acquire(&mut table, &[], b, want("new", "w"));
    let grant = &table.lease("new").unwrap().grants[0];
    assert_eq!((grant.first, grant.skipped), (70, 0));
}

struct Stopped;

impl crate::host::Clock for Stopped {
    fn now(&self) -> Mono {
        at(0)
    }

    fn wall(&self) -> std::time::SystemTime {
        std::time::UNIX_EPOCH
    }

    fn sleep_until(&self, _: Mono) -> futures_util::future::BoxFuture<'static, ()> {
        Box::pin(std::future::pending())
    }
}

/// An open tenure with one claim for each block.
fn tenure(table: &mut LeaseTable, blocks: &[u64]) -> Tenure {
    let (_, epoch) = open(A, table);
    let claims = blocks.iter().enumerate().map(|(n, &block)| Claim { name: n.to_string(), block });
    acquire(table, &[], epoch, Want { key: "key".into(), claims: claims.collect() });
    let gate = tenure::Gate::new(table.lease("key").unwrap().clone());
    gate.follow(table);
    gate.open_until(at(1));
    Tenure { gate: gate.into(), clock: std::sync::Arc::new(Stopped), wake_keeper: <_>::default() }
}

#[test]
fn each_claim_counts_and_runs_out_by_itself() {
    let mut table = table();
    let mut tenure = tenure(&mut table, &[2, 100]);
    assert_ne!(tenure.grants()[0].serial, tenure.grants()[1].serial);
    assert_eq!([tenure.authorise(&[0]), tenure.authorise(&[0, 1])], [Ok(()); 2]);
    assert_eq!(tenure.authorise(&[1, 0]), Err(Denied::NumbersExhausted));
    assert_eq!(tenure.authorise(&[1]), Ok(()));
    assert_eq!(tenure.gate.usage("key").next, [2, 2], "a denied message uses no number");

    assert!(tenure.gate.needs_numbers());
    table.apply(LeaseCommand::Reserve(vec![tenure.gate.usage("key")]));
    tenure.gate.follow(&table);
    assert_eq!(tenure.authorise(&[0]), Ok(()));
    tenure.gate.open_until(at(0));
    assert_eq!(tenure.authorise(&[]), Err(Denied::NoSupport));
}

#[test]
fn a_tenure_ends_before_the_low_32_bits_of_a_number_repeat() {
    use futures_util::FutureExt;
    let mut tenure = tenure(&mut table(), &[1 << 40]);
    tenure.note_used(0, TENURE_NUMBERS_MAX / 2 - 1);
    assert_eq!(tenure.ended().now_or_never(), None);
    tenure.authorise(&[0]).unwrap();
    assert_eq!(tenure.ended().now_or_never(), Some(()));
    tenure.note_used(0, TENURE_NUMBERS_MAX);
    assert_eq!(tenure.authorise(&[0]), Err(Denied::NumbersExhausted));
}
