//! The process-local defaults of the four traits.

#[path = "../../examples/standalone.rs"]
#[expect(dead_code, reason = "its main function")]
mod standalone;

use std::collections::BTreeSet;
use std::task::{Context, Poll, Waker};

use plantmesh_pubsub::redundancy::*;
use plantmesh_pubsub::security::{Key, Policy};
use plantmesh_pubsub::uadp::Content;
use plantmesh_pubsub::{PublisherId, Value};

fn poll<T>(wait: &mut Wait<T>) -> Poll<T> {
    wait.as_mut().poll(&mut Context::from_waker(Waker::noop()))
}

#[test]
fn the_example_publishes_without_a_mesh_and_two_runs_share_no_nonce() {
    let runs = [(); 2].map(|()| standalone::run(&[7; 68], &[1.5, 2.5]).unwrap());
    for messages in &runs {
        let data = messages.iter().filter_map(|message| match &message.content {
            Content::DataSets(sets) => {
                Some((sets[0].header.sequence_number?, sets[0].fields[0].data.value.clone()))
            }
            _ => None,
        });
        assert_eq!(Vec::from_iter(data), [(0, Value::Double(1.5)), (1, Value::Double(2.5))]);
    }
    let nonces =
        Vec::from_iter(runs.iter().flatten().map(|it| it.security.unwrap().nonce.to_bytes()));
    assert_eq!(BTreeSet::from_iter(&nonces).len(), nonces.len());
}

#[test]
fn a_claim_has_one_holder_and_its_counter_outlives_the_lease() {
    let (store, claims) =
        (LocalLeaseStore::new([0; 8]), [Claim::writer(&PublisherId::Byte(1), 1, 16)]);
    let mut first = store.try_acquire("first", &claims).unwrap();
    first.reserve(&[0]).unwrap();
    let candidacy = store.acquire("second", &claims);
    let mut won = candidacy.won();
    assert!(poll(&mut won).is_pending());
    assert_eq!(["first", "second"].map(|key| store.acting_token(key)), [Some(UNFENCED), None]);

    first.release(None);
    let Poll::Ready(second) = poll(&mut won) else { panic!("the claim is free") };
    assert_eq!(second.next(0), 1);
}

#[test]
fn groups_share_a_nonce_counter_only_with_their_publisher_and_no_nonce_repeats_at_a_wrap() {
    let mut claims = Claims::default();
    let groups = [(1, 1), (1, 2), (2, 1)].map(|(publisher, id)| {
        let publisher = PublisherId::Byte(publisher);
        claims
            .add_group(&[Claim::group(&publisher, id, 16)], Some(Claim::nonce(&publisher, "line")))
    });
    let store = LocalLeaseStore::new(u64::from(u32::MAX).to_le_bytes());
    let mut lease = store.try_acquire("all", claims.list()).unwrap();
    let nonces = groups.each_ref().map(|group| {
        let mut permit = group.permit(&mut *lease);
        let nonce = (permit.nonce_prefix(), permit.next(Counter::Nonce) as u32);
        assert_eq!(permit.authorise(&[Counter::Writer(0)]), Err(Denied::NumbersExhausted));
        permit.authorise(&[Counter::Group, Counter::Nonce]).unwrap();
        nonce
    });
    assert_eq!(nonces.map(|(_, counter)| counter), [u32::MAX, 0, u32::MAX]);
    assert_eq!(BTreeSet::from(nonces.map(|(prefix, _)| prefix)).len(), 3);
}

#[test]
fn a_deposed_writer_changes_no_state_and_no_checkpoint() {
    let store = LocalStateStore::default();
    for (token, state) in [(2, PubSubState::Operational), (1, PubSubState::Error)] {
        store.set_state("live/fast", token, state);
        store.set_checkpoint("live/fast", Checkpoint { token, data: Vec::new() });
    }
    assert_eq!(store.state("live/fast"), Some(PubSubState::Operational));
    assert_eq!(store.checkpoint("live/fast").unwrap().token, 2);
    store.remove("live/fast");
    assert_eq!((store.state("live/fast"), store.checkpoint("live/fast")), (None, None));
}

#[test]
fn keys_are_found_by_token_until_they_are_removed() {
    let (store, key) =
        (LocalKeyStore::default(), |id| Key::new(Policy::Aes128Ctr, id, &[1; 52]).unwrap());
    store.set("line", key(2), [key(1)]);
    assert_eq!(store.current("line").unwrap().token_id(), 2);
    let found = [1, 3].map(|id| store.key("line", id).map(|key| key.token_id()));
    assert_eq!(found, [Ok(1), Err(KeyError::UnknownToken)]);
    store.remove("line");
    assert_eq!(store.current("line").err(), Some(KeyError::NoKeys));
}

#[test]
fn a_lone_process_becomes_active_at_once_and_stays_so() {
    let active = Activation::Active { token: UNFENCED };
    assert_eq!(
        poll(&mut AlwaysActive.role_changed("live", Activation::Standby)),
        Poll::Ready(active)
    );
    assert!(poll(&mut AlwaysActive.role_changed("live", active)).is_pending());
}
