//! The UADP codec on generated messages and on damaged bytes.

use plantmesh_pubsub::uadp::*;
use plantmesh_pubsub::*;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use crate::uadp_samples::{keys, network_message, raw_field, signed_message, unsigned_message};

fn cases(cases: u32) -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(14);
    ProptestConfig { cases, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

/// Whatever is accepted must have a stable encoding. Bytes are compared, as NaN differs from itself.
fn check_any_bytes(bytes: &[u8], layouts: &[Layout]) {
    let recode = |bytes: &[u8]| {
        Message::decode(bytes, &[], layouts).map(|message| message.encode(&[], layouts).unwrap())
    };
    if let Ok(encoded) = recode(bytes) {
        assert_eq!(recode(&encoded), Ok(encoded));
    }
}

fn raw_key_frame(fields: Vec<(Value, FieldMetaData)>) -> (DataSetMessage, DataSetMetaData) {
    let (values, fields): (Vec<_>, _) = fields.into_iter().unzip();
    let numbered = (0..).zip(values).map(|(index, value)| Field { index, data: value.into() });
    let header = DataSetHeader { encoding: FieldEncoding::RawData, ..Default::default() };
    let message = DataSetMessage { header, fields: numbered.collect(), ..Default::default() };
    (message, DataSetMetaData { fields, ..Default::default() })
}

proptest! {
    #![proptest_config(cases(256))]

    #[test]
    fn a_message_survives_the_wire(message in prop_oneof![unsigned_message(), signed_message()]) {
        let keys = keys();
        prop_assert_eq!(Message::decode(&message.encode(&keys, &[])?, &keys, &[])?, message);
    }

    #[test]
    fn a_reused_message_keeps_nothing_of_the_last(messages in vec(network_message(), 3)) {
        let mut reused = NetworkMessage::default();
        for message in messages {
            reused.decode_from(&message.encode()?, &[])?;
            prop_assert_eq!(&reused, &message);
        }
    }

    #[test]
    fn raw_fields_survive_the_wire_in_any_layout(
        writers in vec((vec(raw_field(), 1..4), prop_oneof![Just(0), Just(3000)]), 1..4),
        has_payload_header: bool,
    ) {
        let (fields, sizes): (Vec<_>, Vec<u16>) = writers.into_iter().unzip();
        let (mut data_sets, described): (Vec<_>, Vec<_>) = fields.into_iter().map(raw_key_frame).unzip();
        let mut layouts = Vec::new();
        for (place, data_set) in data_sets.iter_mut().enumerate() {
            let writer_id = has_payload_header.then_some(10 + place as u16);
            data_set.writer_id = writer_id;
            layouts.push(Layout { writer_id, meta_data: &described[place], configured_size: sizes[place] });
        }
        let message = Message::new(NetworkHeader::default(), Content::DataSets(data_sets));
        let bytes = message.encode(&[], &layouts)?;
        if has_payload_header {
            layouts.reverse();
        }
        prop_assert_eq!(Message::decode(&bytes, &[], &layouts)?, message);
    }

    #[test]
    fn the_encoders_in_steps_write_what_one_call_writes(message in network_message()) {
        let mut fields = DataSetEncoder::default();
        let mut places = Vec::new();
        for data_set in &message.data_sets {
            fields.begin(&data_set.header);
            for field in &data_set.fields {
                if data_set.header.kind == MessageKind::DeltaFrame {
                    fields.push_index(field.index);
                }
                match data_set.header.encoding {
                    FieldEncoding::DataValue => fields.push_data_value(&field.data),
                    _ => fields.push_variant(&field.data),
                }
            }
            places.push(fields.finish(0)?);
        }
        let writer_ids = Vec::from_iter(message.data_sets.iter().filter_map(|set| set.writer_id));
        let mut encoder = DatagramEncoder::default();
        let overhead = encoder.data_sets_overhead(&message.header, writer_ids.len(), false)?;
        let data_sets = places.into_iter().map(|place| &fields.bytes()[place]);
        let datagram = encoder.data_sets(&message.header, &writer_ids, data_sets, None)?;
        prop_assert_eq!(datagram, message.encode()?);
        prop_assert_eq!(datagram.len(), overhead + fields.bytes().len());
    }

    #[test]
    fn a_cut_message_is_never_taken_for_the_whole(message in unsigned_message()) {
        let bytes = message.encode(&[], &[])?;
        for length in 0..bytes.len() {
            prop_assert!(Message::decode(&bytes[..length], &[], &[]).ok().as_ref() != Some(&message));
        }
    }

    #[test]
    fn damage_causes_no_panic(message in unsigned_message(), damage in any::<[(Index, u8); 16]>()) {
        let intact = message.encode(&[], &[])?;
        for (place, byte) in damage {
            let mut bytes = intact.clone();
            *place.get_mut(&mut bytes) = byte;
            check_any_bytes(&bytes, &[]);
        }
    }

    #[test]
    fn noise_causes_no_panic(noise in vec(prop_oneof![0..3_u8, any::<u8>()], 0..64), field in raw_field()) {
        let meta_data = raw_key_frame(vec![field]).1;
        // Headers that have the noise read as a Variant, as a raw field and as metadata.
        for headers in [&[][..], &[1, 1, 1, 0], &[1, 3], &[0x81, 0x80, 8, 2, 0, 0, 0, 0]] {
            check_any_bytes(&[headers, &noise].concat(), &[(&meta_data).into()]);
        }
    }
}

proptest! {
    #![proptest_config(cases(16))]

    #[test]
    fn a_signed_message_is_refused_with_any_bit_altered_or_any_end_cut(message in signed_message()) {
        let keys = keys();
        let key = &keys[message.security.unwrap().token_id as usize - 1];
        let opens = |bytes: &[u8]| {
            Envelope::read(bytes).is_ok_and(|envelope| envelope.open(key, &mut Vec::new()).is_ok())
        };
        let mut bytes = message.encode(&keys, &[])?;
        prop_assert!(opens(&bytes) && !opens(&[&bytes[..], &[0]].concat()));
        for place in 0..bytes.len() {
            prop_assert!(!opens(&bytes[..place]));
            for bit in 0..8 {
                bytes[place] ^= 1 << bit;
                prop_assert!(!opens(&bytes), "bit {bit} of byte {place}");
                bytes[place] ^= 1 << bit;
            }
        }
    }
}

#[test]
fn nesting_and_claimed_lengths_are_bounded() {
    const ARRAY_OF_ONE_VARIANT: &[u8] = &[0x98, 1, 0, 0, 0];
    const DATA_VALUE: &[u8] = &[23, 1];
    for level in [ARRAY_OF_ONE_VARIANT, DATA_VALUE] {
        let nested = |depth| Value::decode(&[level.repeat(depth), vec![0]].concat());
        assert!(nested(NESTING_MAX).is_ok());
        assert_eq!(nested(NESTING_MAX + 1), Err(DecodeError::TooDeep));
    }
    let diagnostics = [vec![25], vec![0x40; 60_000]].concat();
    assert_eq!(Value::decode(&diagnostics), Err(DecodeError::TooDeep));
    assert_eq!(Value::decode(&[0x86, 0xFF, 0xFF, 0xFF, 0x7F]), Err(DecodeError::Truncated));
}
