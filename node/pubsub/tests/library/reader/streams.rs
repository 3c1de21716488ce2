use MessageKind::{DeltaFrame, Heartbeat, KeepAlive, KeyFrame};
use plantmesh_pubsub::redundancy::PubSubState::{Error, Operational, PreOperational};

use super::*;

#[test]
fn each_reader_takes_its_own_and_the_rest_is_not_counted() {
    let exact = PublisherFilter::Exact(PublisherId::Byte(7));
    let mut subscriber = Subscriber::new(
        vec![
            writer(1),
            ReaderConfig { publisher: exact, ..writer(1) },
            ReaderConfig { group_id: Some(101), ..writer(1) },
            writer(2),
        ],
        None,
    );
    let mut takers = |message: Message| {
        Vec::from_iter(subscriber.hear(&message).into_iter().map(|event| match event {
            Event::Accepted(accepted) => accepted.reader,
            other => panic!("{other:?}"),
        }))
    };
    assert_eq!(takers(key_frame(0)), [0]);
    assert_eq!(takers(from_publisher(PublisherId::Byte(7), key_frame(0))), [0, 1]);
    let of = |id| DataSetMessage { writer_id: Some(id), ..data_set(KeyFrame, 1) };
    let several = Content::DataSets(vec![of(9), of(2), of(1)]);
    assert_eq!(takers(Message::new(network(), several)), [3, 0]);
    for stranger in [
        from_publisher(PublisherId::String("7".into()), key_frame(5)),
        from_publisher(PublisherId::UInt64(8), key_frame(5)),
        sealed(9, 0, 1, message(of(9))),
        announce(9, DataSetMetaData::default()),
        Message::new(network(), Content::Probe(Probe::MetaData(vec![1]))),
    ] {
        assert_eq!(takers(stranger), [0; 0]);
    }
    assert_eq!(subscriber.group.counts().dropped_total(), 0);
    assert_eq!(subscriber.group.reader_counts(0).accepted, 3);
}

#[test]
fn messages_without_a_payload_header_share_the_fate_of_the_first() {
    let nameless = DataSetMessage { writer_id: None, ..data_set(KeyFrame, 3) };
    let both = Message::new(network(), Content::DataSets(vec![nameless; 2]));
    let mut subscriber = Subscriber::of_everything();
    assert!(matches!(subscriber.hear(&both)[..], [Event::Accepted(_), Event::Accepted(_)]));
    assert_eq!(subscriber.verdict(&both), Err(DropCause::Duplicate));
}

#[test]
fn takeovers_are_followed_inside_and_outside_the_reset_time() {
    let mut subscriber = Subscriber::of_everything();
    let mut after = |ms, number| {
        subscriber.wait_ms(ms);
        subscriber.verdict(&key_frame(number))
    };
    assert_eq!(after(0, 65_000), Ok(Verdict::First));
    // Three quick takeovers, of which only the last is heard.
    assert_eq!(after(900, 65_001_u16.wrapping_add(3 * 4096)), Ok(Verdict::Gap(3 * 4096)));
    // Jumps that add up to the limit, and a restart at 0, must wait for the reset.
    assert_eq!(after(900, 65_002_u16.wrapping_add(7 * 4096)), Err(DropCause::Invalid));
    assert_eq!(after(1099, 0), Err(DropCause::Old));
    assert_eq!(after(1, 1), Ok(Verdict::Reset));
    let Counts { accepted, gaps, skipped, resets, .. } = *subscriber.group.counts();
    assert_eq!([accepted, gaps, skipped, resets], [3, 1, 3 * 4096, 1]);
}

#[test]
fn deltas_and_keep_alives_are_passed_on_and_say_when_values_are_in_doubt() {
    let mut subscriber = Subscriber::of_everything();
    for (ms, kind, number, verdict, is_in_step) in [
        (0, DeltaFrame, 1, Verdict::First, false),
        (0, KeyFrame, 2, Verdict::Next, true),
        (900, KeepAlive, 3, Verdict::Next, true),
        (1900, KeepAlive, 3, Verdict::Next, true),
        (1900, DeltaFrame, 3, Verdict::Next, true),
        (0, Heartbeat, 4, Verdict::Next, true),
        (0, KeepAlive, 6, Verdict::Gap(1), false),
        (0, DeltaFrame, 6, Verdict::Next, false),
        (0, KeyFrame, 9, Verdict::Gap(2), true),
        (2000, DeltaFrame, 10, Verdict::Reset, false),
        (0, MessageKind::Event, 11, Verdict::Next, true),
    ] {
        subscriber.wait_ms(ms);
        let sent = data_set(kind, number);
        let got = subscriber.outcome(&message(sent.clone())).unwrap();
        assert_eq!((got.message, got.verdict, got.is_in_step), (sent, verdict, is_in_step));
    }
}

#[test]
fn a_reader_is_in_error_from_its_receive_timeout_until_it_accepts_again() {
    let impatient = ReaderConfig { receive_timeout: Some(KEEP_ALIVE), ..writer(2) };
    let mut subscriber = Subscriber::new(vec![writer(1), impatient], None);
    for (ms, heard, states) in [
        (0, Some((DeltaFrame, 0)), [PreOperational, PreOperational]),
        (1000, Some((KeyFrame, 1)), [Operational, Error]),
        (1000, Some((KeepAlive, 2)), [Operational, Error]),
        (1000, Some((KeyFrame, 1)), [Operational, Error]),
        (1999, None, [Operational, Error]),
        (1, None, [Error, Error]),
        (0, Some((KeyFrame, 0)), [Operational, Error]),
    ] {
        subscriber.wait_ms(ms);
        heard.map(|(kind, number)| subscriber.hear(&message(data_set(kind, number))));
        assert_eq!([0, 1].map(|reader| subscriber.group.state(reader, subscriber.now)), states);
    }
}

#[test]
fn a_flood_of_publishers_is_bounded_and_displaces_no_live_stream() {
    let mut subscriber = Subscriber::of_everything();
    let of = |id: usize| from_publisher(PublisherId::UInt64(id as u64), key_frame(0));
    for id in 0..2 * STREAMS_MAX {
        let expected = if id < STREAMS_MAX { Verdict::First } else { Verdict::Unchecked };
        assert_eq!(subscriber.verdict(&of(id)), Ok(expected));
    }
    assert_eq!(subscriber.verdict(&of(0)), Err(DropCause::Duplicate));
    let long = PublisherId::String("x".repeat(PublisherFilter::TEXT_BYTES_MAX + 1));
    assert_eq!(subscriber.hear(&from_publisher(long, key_frame(0))), []);
    subscriber.wait_ms(2000);
    assert_eq!(subscriber.verdict(&of(STREAMS_MAX)), Ok(Verdict::First));
}
