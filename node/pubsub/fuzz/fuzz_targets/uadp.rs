//! Reads the input as a datagram in several ways. What decodes must encode, and decode to the same.

#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use plantmesh_pubsub::security::{Key, Policy};
use plantmesh_pubsub::uadp::*;
use plantmesh_pubsub::{BuiltInType, DataSetMetaData, EncodeError, FieldMetaData};

static KEY_DATA: LazyLock<Vec<u8>> = LazyLock::new(|| (0..68).collect());

fuzz_target!(|input: &[u8]| {
    check(input, &[], &[]);
    check_with_types(input);
    check_secured(input);
    // As if put together from chunks.
    if let Ok(announcement) = Announcement::decode(input) {
        let again = Announcement::decode(&announcement.encode().unwrap()).unwrap();
        assert_same(&again, &announcement);
    }
});

fn check(datagram: &[u8], keys: &[Key], layouts: &[Layout]) {
    let Ok(message) = Message::decode(datagram, keys, layouts) else { return };
    if let Content::Chunk(chunk) = &message.content {
        let _ = DataSetMessage::decode(None, &chunk.data, layouts.first().copied());
    }
    let encoded = match message.encode(keys, layouts) {
        Err(EncodeError::ExceedsConfiguredSize { .. }) => return,
        Err(EncodeError::Inconsistent(why)) if why.contains("padded heartbeat") => return,
        encoded => encoded.unwrap(),
    };
    assert_same(&Message::decode(&encoded, keys, layouts).unwrap(), &message);
}

/// NaN differs from itself, and its text does not.
fn assert_same<T: PartialEq + std::fmt::Debug>(left: &T, right: &T) {
    if left != right {
        assert_eq!(format!("{left:?}"), format!("{right:?}"));
    }
}

/// The end of the input describes raw fields, in four bytes each, and gives their number last.
fn check_with_types(input: &[u8]) -> Option<()> {
    let (rest, &[size, count]) = input.split_last_chunk()?;
    let (datagram, types) = rest.split_at(rest.len().checked_sub(4 * usize::from(count % 4 + 1))?);
    let field = |&[type_id, rank, limit, string_limit]: &[u8; 4]| FieldMetaData {
        value_rank: i32::from(rank % 6) - 2,
        array_dimensions: vec![u32::from(limit % 4); usize::from(limit / 4 % 4)],
        max_string_length: (string_limit % 8).into(),
        ..FieldMetaData::new("", BuiltInType::ALL[usize::from(type_id) % BuiltInType::ALL.len()])
    };
    let fields = types.as_chunks().0.iter().map(field).collect();
    let meta_data = DataSetMetaData { fields, ..Default::default() };
    let layout = Layout { configured_size: size.saturating_sub(192).into(), ..(&meta_data).into() };
    check(datagram, &[], &[layout; 3]);
    Some(())
}

/// No fuzzer finds a signature, so the input's payload is sealed here as its header asks.
fn check_secured(input: &[u8]) -> Option<()> {
    let envelope = Envelope::read(input).ok()?;
    let SecurityHeader { mode, token_id, nonce, .. } = envelope.security?;
    let policy = Policy::ALL[token_id as usize % 2];
    let key = Key::new(policy, token_id, &KEY_DATA[..policy.key_data_bytes()]).unwrap();
    let mut sealed = input.to_vec();
    let (message, signature) = sealed.split_last_chunk_mut().unwrap();
    *signature = key.seal(mode, nonce, message, envelope.payload_offset());
    key.verify(&sealed).unwrap();
    check(&sealed, &[key], &[]);
    Some(())
}
