use super::*;

const OF_WRITER: ChunkOf = ChunkOf::DataSet(Some(1));

fn large(number: u16) -> DataSetMessage {
    let field = |index| Field { index, data: Value::UInt16(number ^ index).into() };
    let fields = (0..20).map(field).collect();
    DataSetMessage { fields, ..data_set(MessageKind::KeyFrame, number) }
}

fn piece(number: u16, offset: usize, bytes: usize, total_size: usize) -> Message {
    let (offset, total_size, data) = (offset as u32, total_size as u32, vec![1; bytes].into());
    let chunk = Chunk { of: OF_WRITER, sequence_number: number, offset, total_size, data };
    Message::new(network(), Content::Chunk(chunk))
}

proptest! {
    #![proptest_config(seeded(48))]

    /// Each piece arrives 0 to 2 times, each time late by up to 12 places. The numbers wrap.
    #[test]
    fn a_message_is_yielded_once_if_all_its_pieces_come_before_a_newer_one_is_whole(
        delays in prop::collection::vec(prop::collection::vec(0..12_usize, 0..3), 30 * 3),
        is_secured: bool,
    ) {
        let number = |place: usize| 65_520_u16.wrapping_add(place as u16);
        let sent = (0..30).flat_map(|place| {
            pieces(OF_WRITER, number(place), &large(number(place)).encode(None).unwrap(), 25)
        });
        let sent = Vec::from_iter(sent.zip(u32::MAX as u64 - 40..).map(|(piece, counter)| {
            if is_secured { sealed(1, 0, counter as u32, piece) } else { piece }
        }));
        prop_assert_eq!(sent.len(), delays.len());
        let mut arrivals = Vec::from_iter(delays.iter().enumerate().flat_map(|(place, delays)| {
            delays.iter().map(move |delay| (place + delay, place))
        }));
        arrivals.sort();

        let mut subscriber = if is_secured { Subscriber::secured() } else { Subscriber::of_everything() };
        let (mut arrived, mut whole, mut yielded) = ([false; 90], Vec::new(), Vec::new());
        for (_, place) in arrivals {
            arrived[place] = true;
            if arrived[place / 3 * 3..][..3] == [true; 3] && whole.last() < Some(&(place / 3)) {
                whole.push(place / 3);
            }
            yielded.extend(subscriber.hear(&sent[place]).into_iter().filter_map(|event| match event {
                Event::Accepted(accepted) => Some(accepted.message),
                _ => None,
            }));
        }
        prop_assert_eq!(yielded, Vec::from_iter(whole.iter().map(|&place| large(number(place)))));
        let skipped = whole.windows(2).map(|pair| pair[1] - pair[0] - 1).sum::<usize>();
        prop_assert_eq!(subscriber.group.counts().skipped, skipped as u64);
    }
}

#[test]
fn pieces_that_contradict_each_other_or_come_too_late_are_counted() {
    let mut subscriber = Subscriber::of_everything();
    assert_eq!(subscriber.hear(&piece(0, 10, 10, 30)), []);
    for (piece, cause) in [
        (piece(0, 10, 10, 30), DropCause::Duplicate),
        (piece(0, 5, 10, 30), DropCause::Malformed),
        (piece(0, 15, 10, 30), DropCause::Malformed),
        (piece(0, 0, 10, 40), DropCause::Malformed),
        (piece(0, 0, 0, 30), DropCause::Malformed),
        (piece(1, 0, 10, MESSAGE_BYTES_MAX + 1), DropCause::OverLimit),
    ] {
        assert_eq!(subscriber.verdict(&piece), Err(cause));
    }
    assert_eq!(subscriber.group.expire(REORDER_TIME_MAX / 2), []);
    let given_up = Event::Dropped(DropCause::Incomplete.into());
    assert_eq!(subscriber.group.expire(REORDER_TIME_MAX), [given_up]);
}

#[test]
fn a_flood_of_unfinished_messages_is_bounded_by_count_and_by_size() {
    for (bytes, held_max) in [(1, UNFINISHED_MAX), (60_000, UNFINISHED_BYTES_MAX / 60_000)] {
        let mut subscriber = Subscriber::of_everything();
        for number in 0..1500 {
            subscriber.hear(&piece(number, 0, bytes, MESSAGE_BYTES_MAX));
        }
        let pieces = pieces(OF_WRITER, 2000, &large(2000).encode(None).unwrap(), 25);
        pieces.iter().for_each(|piece| drop(subscriber.hear(piece)));
        assert_eq!(subscriber.group.counts().accepted, 1);
        let held = subscriber.group.expire(REORDER_TIME_MAX).len();
        assert!((held_max - 2..=held_max).contains(&held), "{held} of {held_max}");
        assert_eq!(subscriber.dropped(DropCause::OverLimit), 1500 - held as u64);
    }
}
