use DropCause::*;

use super::*;

const LONG_SILENCE_MS: u64 = 3_600_000;

/// From a publisher that follows the specification.
fn counted(token_id: u32, counter: u32) -> Message {
    sealed(token_id, 0, counter, key_frame(counter as u16))
}

fn at_ms(ms: u32, mut message: Message) -> Message {
    message.header.timestamp = Some(DateTime(134_000_000_000_000_000 + i64::from(ms) * 10_000));
    message
}

/// As open62541 secures it: the counter is always 1, and the other four bytes are fresh.
fn stuck(place: u32, message: Message) -> Message {
    sealed(1, place.wrapping_mul(0x9e37_79b9), 1, message)
}

#[test]
fn weaker_input_is_refused_and_teaches_nothing() {
    let mut signed = counted(1, 1);
    signed.security.as_mut().unwrap().mode = SecurityMode::Sign;
    let mut subscriber = Subscriber::secured();
    assert_eq!(subscriber.verdict(&key_frame(1)), Err(Unsigned));
    assert_eq!(subscriber.verdict(&announce(1, DataSetMetaData::default())), Err(Unsigned));
    assert_eq!(subscriber.verdict(&signed), Err(Unencrypted));
    for token_id in 5..1000 {
        assert_eq!(subscriber.verdict(&counted(token_id, 1)), Err(UnknownKey));
    }
    assert_eq!(subscriber.group.checkpoint(), Checkpoint::default());

    let mut lenient = Subscriber::new(vec![writer(1)], Some(SecurityMode::Sign));
    assert!(lenient.verdict(&signed).is_ok() && lenient.verdict(&counted(1, 2)).is_ok());
    assert_eq!(lenient.hear(&announce(2, DataSetMetaData::default())), []);
    assert_eq!(Subscriber::of_everything().verdict(&signed), Err(Secured));
}

proptest! {
    #![proptest_config(seeded(24))]

    /// As when a publisher without a lease store draws its first nonce at each start.
    #[test]
    fn counters_that_start_anywhere_never_make_an_old_message_new(starts: [u32; 12]) {
        let (mut subscriber, mut sent) = (Subscriber::secured(), Vec::new());
        for (run, start) in (1..).zip(starts) {
            let fresh = at_ms(run, counted(1, start));
            prop_assert!(subscriber.verdict(&fresh).is_ok());
            sent.push(fresh);
            // Fingerprints would hide a fault of the floor, and a successor has none.
            let checkpoint = subscriber.group.checkpoint();
            subscriber = Subscriber::secured();
            subscriber.group.restore(&checkpoint, subscriber.now);
            subscriber.wait_ms(LONG_SILENCE_MS);
            for old in &sent {
                prop_assert_eq!(subscriber.verdict(old), Err(Replayed));
            }
        }
    }

    #[test]
    fn every_cut_and_every_altered_byte_is_counted_and_changes_nothing_else(
        counter: u32,
        flipped in 1..=u8::MAX,
        mode in prop::sample::select(&[SecurityMode::Sign, SecurityMode::SignAndEncrypt][..]),
        content in 0..3_usize,
    ) {
        let whole = data_set(MessageKind::KeyFrame, 1).encode(None).unwrap();
        let contents = [
            key_frame(1),
            pieces(ChunkOf::DataSet(Some(1)), 1, &whole, 100).remove(0),
            announce(1, DataSetMetaData::default()),
        ];
        let mut genuine = sealed(1, 0, counter.wrapping_add(1), contents[content].clone());
        genuine.security.as_mut().unwrap().mode = mode;
        let genuine = bytes(&genuine);
        let mut subscriber = Subscriber::new(vec![ReaderConfig::default()], Some(mode));
        prop_assert!(subscriber.verdict(&sealed(1, 0, counter, key_frame(0))).is_ok());
        let before = (subscriber.group.checkpoint(), subscriber.group.timeout_at(0));

        subscriber.wait_ms(100);
        for place in 0..genuine.len() {
            let mut altered = genuine.clone();
            altered[place] ^= flipped;
            for datagram in [&genuine[..place], &altered] {
                match &subscriber.receive(datagram)[..] {
                    [Event::Dropped(Dropped { message: None, stream: None, .. })] => {}
                    // What now looks like an unsigned probe is for no subscriber.
                    [] => prop_assert!(Envelope::read(datagram).unwrap().is_discovery()),
                    events => prop_assert!(false, "{events:?}"),
                }
            }
        }
        prop_assert!(subscriber.dropped(Truncated) > 0 && subscriber.dropped(BadSignature) >= 32);
        prop_assert_eq!((subscriber.group.checkpoint(), subscriber.group.timeout_at(0)), before);
        let events = subscriber.receive(&genuine);
        prop_assert!(matches!(events[..], [Event::Accepted(_) | Event::MetaData(..)]), "{events:?}");
    }
}

proptest! {
    #![proptest_config(seeded(3))]

    /// Every kind of publisher, for longer than fingerprints last, with silences and takeovers.
    #[test]
    fn every_fresh_message_is_accepted_and_no_replay_ever(
        first: u32,
        steps in prop::collection::vec((0..200_u8, any::<prop::sample::Index>()), FINGERPRINTS_MAX + 200),
    ) {
        for (is_stuck, has_time) in [(false, false), (false, true), (true, false), (true, true)] {
            let mut subscriber = Subscriber::secured();
            let (mut sent, mut counter, mut tenure) = (Vec::new(), first, 0);
            for (place, (fate, replayed)) in (0_u32..).zip(&steps) {
                subscriber.wait_ms(if *fate == 0 { LONG_SILENCE_MS } else { 1 });
                tenure += u32::from(*fate == 1);
                counter = counter.wrapping_add(if *fate == 1 { 1 << 20 } else { 1 });
                let mut fresh = key_frame(65_000_u16.wrapping_add(place as u16));
                if has_time {
                    // A successor's wall clock may be behind.
                    let lag = if is_stuck { 0 } else { 5000 * tenure };
                    fresh = at_ms(1_000_000 + place - lag, fresh);
                }
                let fresh = if is_stuck { stuck(place, fresh) } else { sealed(1, tenure, counter, fresh) };
                if !sent.is_empty() {
                    prop_assert_eq!(subscriber.verdict(replayed.get(&sent)), Err(Replayed));
                }
                prop_assert!(subscriber.verdict(&fresh).is_ok(), "{place}");
                sent.push(fresh);
            }
            subscriber.wait_ms(LONG_SILENCE_MS);
            for old in &sent[..200] {
                prop_assert_eq!(subscriber.verdict(old), Err(Replayed));
            }
        }
    }
}

#[test]
fn a_datagram_may_be_overtaken_only_within_the_window() {
    let window = REORDER_WINDOW as u32;
    // Each has a writer of its own, so that sequence numbers have no say.
    let own = |counter: u32| {
        let writer_id = Some(counter as u16);
        let data_set = DataSetMessage { writer_id, ..data_set(MessageKind::KeyFrame, 0) };
        sealed(1, 0, counter, message(data_set))
    };
    let mut subscriber = Subscriber::secured();
    for counter in (1001..1001 + 2 * window).step_by(2) {
        assert!(subscriber.verdict(&own(counter)).is_ok());
    }
    assert_eq!(subscriber.verdict(&own(1)), Err(Replayed));
    assert!(subscriber.verdict(&own(1000)).is_ok());
    assert_eq!(subscriber.verdict(&own(998)), Err(Replayed));
    assert!(subscriber.verdict(&own(1100)).is_ok());
    subscriber.now += REORDER_TIME_MAX;
    assert_eq!(subscriber.verdict(&own(1102)), Err(Replayed));
}

#[test]
fn a_stuck_counter_with_timestamps_survives_a_restart_and_the_return_of_its_numbers() {
    let mut subscriber = Subscriber::secured();
    let frame = |place: u32, number| stuck(place, at_ms(place, key_frame(number)));
    for place in 0..2 * FINGERPRINTS_MAX as u32 {
        assert!(subscriber.verdict(&frame(place, (place * 30) as u16)).is_ok());
    }
    subscriber.wait_ms(LONG_SILENCE_MS);
    assert_eq!(subscriber.verdict(&frame(0, 0)), Err(Replayed));
    assert_eq!(subscriber.verdict(&frame(9000, 50_000)), Ok(Verdict::Reset));
}

#[test]
fn a_stuck_counter_with_neither_time_nor_number_is_guarded_by_fingerprints() {
    let mut bare = data_set(MessageKind::KeyFrame, 0);
    bare.header.sequence_number = None;
    let frame = |place: usize| stuck(place as u32, message(bare.clone()));
    let mut subscriber = Subscriber::secured();
    for place in 0..2 * FINGERPRINTS_MAX {
        assert_eq!(subscriber.verdict(&frame(place)), Ok(Verdict::Unchecked));
        subscriber.wait_ms(LONG_SILENCE_MS);
        assert_eq!(subscriber.verdict(&frame(0)), Err(Replayed));
    }
    // The next key frees the fingerprints, and the old messages stay out even if that key goes.
    for prefix in 0..2 {
        assert!(subscriber.verdict(&sealed(2, prefix, 1, message(bare.clone()))).is_ok());
        subscriber.wait_ms(LONG_SILENCE_MS);
    }
    assert_eq!(subscriber.verdict(&frame(0)), Err(PastKey));
    subscriber.keys.set("line", key(1), []);
    assert_eq!(subscriber.verdict(&frame(0)), Err(Replayed));
}

#[test]
fn a_stuck_counter_without_a_running_clock_survives_the_return_of_its_numbers() {
    let clocks: [fn(Message) -> Message; 2] = [|message| message, |message| at_ms(0, message)];
    for stamp in clocks {
        let mut subscriber = Subscriber::secured();
        let frame = |place: u32| stuck(place, stamp(key_frame((place * 30) as u16)));
        assert!((0..2100).all(|place| subscriber.verdict(&frame(place)).is_ok()));
        subscriber.wait_ms(LONG_SILENCE_MS);
        for place in 0..2100 {
            assert_eq!(subscriber.verdict(&frame(place)), Err(Replayed), "{place}");
        }
        assert!(subscriber.verdict(&frame(2100)).is_ok());
    }
}

#[test]
fn a_restart_at_counter_one_needs_a_later_timestamp_or_the_next_key() {
    let mut subscriber = Subscriber::secured();
    let before = Vec::from_iter((1..1500).map(|counter| at_ms(counter, counted(1, counter))));
    assert!(before.iter().all(|message| subscriber.verdict(message).is_ok()));
    subscriber.wait_ms(5000);
    assert_eq!(subscriber.verdict(&sealed(1, 9, 1, key_frame(0))), Err(Replayed));
    let restarted =
        |counter| at_ms(7000 + counter, sealed(1, 9, counter, key_frame(counter as u16)));
    assert!((1..10).all(|counter| subscriber.verdict(&restarted(counter)).is_ok()));
    subscriber.wait_ms(5000);
    for replay in [&restarted(1), &before[20], &before[1498]] {
        assert_eq!(subscriber.verdict(replay), Err(Replayed));
    }
    assert!(subscriber.verdict(&counted(2, 1)).is_ok());
}

#[test]
fn a_past_key_serves_only_stragglers_and_provably_later_messages() {
    let mut subscriber = Subscriber::secured();
    let frame = |token_id, counter| at_ms(counter, counted(token_id, counter));
    assert!(subscriber.verdict(&frame(1, 1)).is_ok());
    assert!(subscriber.verdict(&frame(2, 4)).is_ok());
    assert_eq!(subscriber.verdict(&frame(1, 1)), Err(Replayed));
    // It passes the replay check, and only its sequence number is against it.
    assert_eq!(subscriber.verdict(&frame(1, 2)), Err(Old));
    subscriber.wait_ms(LONG_SILENCE_MS);
    assert_eq!(subscriber.verdict(&frame(1, 3)), Err(PastKey));
    assert!(subscriber.verdict(&frame(1, 5)).is_ok());
    assert!(subscriber.verdict(&frame(3, 6)).is_ok());
    assert_eq!(subscriber.verdict(&frame(1, 5)), Err(PastKey));
}

#[test]
fn a_key_service_may_begin_its_token_ids_again() {
    for token_id in [1, 3] {
        let mut subscriber = Subscriber::secured();
        assert!(subscriber.verdict(&counted(3, 5000)).is_ok());
        let new = Key::new(Policy::Aes128Ctr, token_id, &[99; 52]).unwrap();
        subscriber.keys.set("line", new.clone(), []);
        subscriber.wait_ms(2000);
        let datagram = counted(token_id, 1).encode(&[new], &[]).unwrap();
        assert!(matches!(subscriber.receive(&datagram)[..], [Event::Accepted(_)]));
        subscriber.receive(&datagram);
        assert_eq!(subscriber.dropped(Replayed), 1);
    }
}

#[test]
fn a_flood_of_publishers_or_tokens_is_bounded_and_makes_nobody_forgotten() {
    let mut subscriber = Subscriber::secured();
    let of = |id, token_id| from_publisher(PublisherId::UInt32(id), counted(token_id, 1));
    (0..1000).for_each(|id| drop(subscriber.hear(&of(id, 1))));
    assert_eq!(subscriber.group.counts().accepted, PUBLISHERS_MAX as u64 + 4);
    subscriber.wait_ms(LONG_SILENCE_MS);
    assert_eq!(subscriber.verdict(&of(2000, 1)), Err(OverLimit));
    assert_eq!(subscriber.verdict(&of(0, 1)), Err(Replayed));

    subscriber.keys.set("line", key(1000), (1001..2000).map(key));
    let mut size_after = |token_ids: std::ops::Range<u32>| {
        for token_id in token_ids {
            subscriber.wait_ms(2000);
            assert!(subscriber.verdict(&of(2000, token_id)).is_ok());
        }
        serde_json::to_vec(&subscriber.group.checkpoint()).unwrap().len()
    };
    assert!(2 * size_after(1000..1002) > size_after(1002..2000));
}

#[test]
fn a_successor_drops_what_its_predecessor_had_accepted() {
    let kinds: [fn(u32) -> Message; 4] = [
        key_frame_of,
        |place| counted(1, place),
        |place| stuck(place, key_frame_of(place)),
        |place| stuck(place, at_ms(place, key_frame_of(place))),
    ];
    fn key_frame_of(place: u32) -> Message {
        key_frame(place as u16)
    }
    for frame in kinds {
        let is_secured = frame(0).security.is_some();
        let new = if is_secured { Subscriber::secured } else { Subscriber::of_everything };
        let (mut predecessor, cold, mut warm) = (new(), new(), new());
        assert!((1..=10).all(|place| predecessor.verdict(&frame(place)).is_ok()));
        assert!(warm.verdict(&frame(1)).is_ok());
        let stored = serde_json::to_vec(&predecessor.group.checkpoint()).unwrap();
        for mut successor in [cold, warm] {
            successor.group.restore(&serde_json::from_slice(&stored).unwrap(), successor.now);
            let cause = if is_secured { Replayed } else { Duplicate };
            assert_eq!(successor.verdict(&frame(10)), Err(cause));
            assert!(successor.verdict(&frame(5)).is_err());
            assert_eq!(successor.verdict(&frame(13)), Ok(Verdict::Gap(2)));
            // An older checkpoint takes nothing back.
            successor.group.restore(&serde_json::from_slice(&stored).unwrap(), successor.now);
            assert_eq!(successor.verdict(&frame(13)), Err(cause));
        }
    }
}
