use BuiltInType::{Int16, UInt16, UInt64, Variant};

use super::*;

fn described(major: u32, types: &[BuiltInType]) -> DataSetMetaData {
    let version = ConfigurationVersion { major, minor: major };
    DataSetMetaData { version, ..DataSetMetaData::of_types(types.iter().copied()) }
}

fn of_version(major: u32, mut data_set: DataSetMessage) -> Message {
    data_set.header.major_version = Some(major);
    message(data_set)
}

/// Its body is two bytes of all ones.
fn raw(major: u32, number: u16) -> Message {
    let mut raw = data_set(MessageKind::KeyFrame, number);
    (raw.header.encoding, raw.undecoded) = (FieldEncoding::RawData, Some(vec![0xff; 2]));
    of_version(major, raw)
}

fn expecting(metadata: DataSetMetaData) -> Subscriber {
    Subscriber::new(vec![ReaderConfig { metadata: Some(metadata.into()), ..writer(1) }], None)
}

fn first_value(accepted: Accepted) -> Value {
    accepted.message.fields[0].data.value.clone()
}

#[test]
fn raw_fields_are_read_by_the_announcement_of_their_major_version() {
    let mut subscriber = Subscriber::of_everything();
    assert_eq!(subscriber.verdict(&raw(1, 0)), Err(DropCause::NoMetadata));
    let news = announce(1, described(1, &[UInt16]));
    assert!(matches!(subscriber.hear(&news)[..], [Event::MetaData(..)]));
    assert_eq!(subscriber.hear(&news), []);
    assert_eq!(subscriber.outcome(&raw(1, 1)).map(first_value), Ok(Value::UInt16(65_535)));

    assert_eq!(subscriber.verdict(&raw(2, 2)), Err(DropCause::NoMetadata));
    let whole = announcement(1, described(2, &[Int16])).encode().unwrap();
    for piece in pieces(ChunkOf::Announcement, 0, &whole, 20).iter().rev() {
        subscriber.hear(piece);
    }
    let accepted = subscriber.outcome(&raw(2, 3)).unwrap();
    assert!(accepted.is_new_major_version);
    assert_eq!(accepted.metadata.as_deref(), Some(&described(2, &[Int16])));
    assert_eq!(first_value(accepted), Value::Int16(-1));
}

#[test]
fn what_does_not_fit_the_configured_fields_is_dropped() {
    let variant = of_version(1, data_set(MessageKind::KeyFrame, 9));
    for (expected, heard, outcome) in [
        (described(0, &[Int16]), &raw(1, 0), Ok(Value::Int16(-1))),
        (described(0, &[UInt64]), &raw(1, 0), Err(DropCause::Mismatch)),
        (described(0, &[Variant]), &raw(1, 0), Err(DropCause::NoMetadata)),
        (described(1, &[Variant]), &variant, Ok(Value::UInt16(9))),
        (described(2, &[Variant]), &variant, Err(DropCause::Mismatch)),
        (described(0, &[Variant, Variant]), &variant, Err(DropCause::Mismatch)),
    ] {
        let mut subscriber = expecting(expected);
        assert_eq!(subscriber.outcome(heard).map(first_value), outcome);
        assert_eq!(subscriber.group.reader_counts(0).dropped_total(), u64::from(outcome.is_err()));
    }
}

#[test]
fn a_delta_of_a_new_major_version_is_out_of_step_and_has_no_names() {
    let mut subscriber = Subscriber::of_everything();
    subscriber.hear(&announce(1, described(1, &[UInt16])));
    let mut hear = |major, kind, number| {
        let got = subscriber.outcome(&of_version(major, data_set(kind, number))).unwrap();
        [got.is_new_major_version, got.is_in_step, got.metadata.is_some()]
    };
    assert_eq!(hear(1, MessageKind::KeyFrame, 0), [false, true, true]);
    assert_eq!(hear(2, MessageKind::DeltaFrame, 1), [true, false, false]);
}

#[test]
fn probes_wait_at_random_back_off_and_end_with_the_answer() {
    for (random, first_ms) in [(0, 100), (400, 500)] {
        let mut subscriber = Subscriber::of_everything();
        let mut sent_at = Vec::new();
        for step in 0..200 {
            subscriber.hear(&key_frame(step));
            if step == 60 {
                subscriber.hear(&announce(1, described(1, &[UInt16])));
            }
            for probe in subscriber.group.due_probes(subscriber.now, || random) {
                assert_eq!(probe, (PublisherId::UInt16(7), vec![1]));
                sent_at.push(subscriber.now.as_millis() - first_ms);
            }
            subscriber.wait_ms(100);
        }
        assert_eq!(sent_at, [0, 500, 1500, 3500]);
    }
}

#[test]
fn a_flood_of_announcements_displaces_the_oldest() {
    let mut subscriber = Subscriber::of_everything();
    let mut is_news = |writer_id: usize, name_bytes| {
        let metadata = DataSetMetaData { name: "x".repeat(name_bytes), ..Default::default() };
        !subscriber.hear(&announce(writer_id as u16, metadata)).is_empty()
    };
    for (count, name_bytes) in [(STREAMS_MAX + 1, 0), (METADATA_BYTES_MAX / 60_000 + 1, 60_000)] {
        assert!((0..count).all(|writer_id| is_news(writer_id, name_bytes)));
        assert_eq!([is_news(count - 1, name_bytes), is_news(0, name_bytes)], [false, true]);
    }
}
