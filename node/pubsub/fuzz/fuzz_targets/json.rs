//! Reads the input as a JSON message, with and without metadata. What decodes must be written as
//! well-formed JSON in each edition, and that must decode again.

#![no_main]

use libfuzzer_sys::fuzz_target;
use plantmesh_pubsub::json::{Encoder, JsonError, Message, Version};
use plantmesh_pubsub::{BuiltInType, DataSetMetaData};
use serde_json::value::RawValue;

fuzz_target!(|input: &[u8]| {
    check(input, None);
    // The last byte chooses the type of bare values.
    if let Some((&type_id, text)) = input.split_last() {
        let of_type = BuiltInType::ALL[usize::from(type_id) % BuiltInType::ALL.len()];
        check(text, Some(&DataSetMetaData::of_types([of_type; 4])));
    }
});

fn check(text: &[u8], meta_data: Option<&DataSetMetaData>) {
    let Ok(mut message) = Message::decode_with(text, |_, _| meta_data) else { return };
    if let Message::Data(data) = &mut message {
        // In 1.04, a header with nothing but a status looks like a bare payload.
        data.data_sets.iter_mut().for_each(|data_set| data_set.header.writer_id = Some(1));
    }
    for version in [Version::V104, Version::V105] {
        let mut encoder = Encoder::new(version);
        let written = str::from_utf8(encoder.encode(&message)).unwrap();
        serde_json::from_str::<&RawValue>(written).expect(written);
        match Message::decode_with(written.as_bytes(), |_, _| meta_data) {
            // Headers and types add levels around a value that had none.
            Ok(_) | Err(JsonError::TooDeep) => {}
            Err(error) => panic!("{error}: {written}"),
        }
    }
}
